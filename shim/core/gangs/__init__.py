"""Gangs: pod groups that start together or not at all, and are kept whole while they run."""
