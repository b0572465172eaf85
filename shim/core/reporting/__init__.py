"""What the core reports to its client about the pods that wait."""
