"""Node groups: what provides them, and what grows and shrinks them."""
