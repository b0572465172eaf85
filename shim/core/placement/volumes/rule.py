"""Volumes as a placement rule."""

from shim.core.placement.rule import Rule


class Volumes(Rule):
    name = "volumes"
