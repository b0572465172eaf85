"""The scheduler core: messages and time in, decisions out. Only `shim.core.rpc` does I/O."""
