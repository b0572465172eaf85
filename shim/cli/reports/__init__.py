"""Explanations and plans as text."""
