"""Gangs: read from whatever defines them, and followed from one run to the next."""
