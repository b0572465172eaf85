"""What Kubernetes says, what the core has been told, and the difference. No I/O."""
