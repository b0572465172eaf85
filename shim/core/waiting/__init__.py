"""Lanes that were refused: what they wait for, and which of them a change wakes."""
