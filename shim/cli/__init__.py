"""The `ykshim` command."""
