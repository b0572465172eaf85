"""The planner. Only `live.py` does I/O or reads a clock, so the rest also runs in virtual time."""
