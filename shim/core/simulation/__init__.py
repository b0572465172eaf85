"""Dry runs: what the core would decide if something were different. They leave it as it was."""
