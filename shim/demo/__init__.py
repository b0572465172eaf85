"""`ykshim demo`: stories played in a sandbox, showing only what is read back from it."""
