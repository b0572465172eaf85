"""A stand-in for Gardener's machine-controller-manager, whose machines are the sandbox's fake nodes."""

from shim.sandbox.mcm.stand_in import StandIn

__all__ = ["StandIn"]
