"""The gRPC edge of the core, where the clock and all I/O are."""
