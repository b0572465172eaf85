"""Devices as a placement rule."""

from shim.core.placement.rule import Rule


class Devices(Rule):
    name = "devices"
