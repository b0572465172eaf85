"""The scheduler core: messages and time in, decisions out. Only `shim.core.server` does I/O."""
