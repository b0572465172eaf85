"""The rules that need only nodes and pods, in the order in which they are blamed."""

from shim.core.placement.rule import Rule

BEFORE_FIT: tuple[type[Rule], ...] = ()
AFTER_FIT: tuple[type[Rule], ...] = ()
