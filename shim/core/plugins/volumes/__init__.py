"""Persistent volumes: where a pod's claims can be served, and by what."""
