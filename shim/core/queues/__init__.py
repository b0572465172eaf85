"""The queue tree: who may run where, how much, and in which order."""
