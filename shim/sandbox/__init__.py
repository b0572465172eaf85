"""A local control plane with fake nodes, for users to play in and for the demo, the tests and the benchmark."""

from shim.sandbox.control_plane import Sandbox

__all__ = ["Sandbox"]
