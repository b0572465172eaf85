"""Gangs: applications whose pods start together or not at all."""
