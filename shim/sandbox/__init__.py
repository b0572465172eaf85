"""A real control plane on loopback with fake nodes, for the demo and the tests."""
