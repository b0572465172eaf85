"""Dry runs for the planner of node groups: on nodes that do not exist yet, and without nodes that do."""
