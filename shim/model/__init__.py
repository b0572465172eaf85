"""Values that the shim and the core share. No I/O and no state."""
