"""What the core tells its client about the pods that wait."""
