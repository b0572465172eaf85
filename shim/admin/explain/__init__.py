"""The shim's part of an explanation, and the route that joins it with the core's."""
