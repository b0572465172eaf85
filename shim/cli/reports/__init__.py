"""Explanations, histories and plans as text."""
