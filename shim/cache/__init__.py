"""What Kubernetes says, what has been sent to the core, and the difference. No I/O."""
