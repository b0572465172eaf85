"""Plumbing that knows nothing about scheduling."""
