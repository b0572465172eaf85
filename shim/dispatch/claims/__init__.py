"""Writes the core's device decisions to ResourceClaims, and takes them back when a binding fails."""

from shim.dispatch.claims.step import ClaimStep

__all__ = ["ClaimStep"]
