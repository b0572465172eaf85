"""What the parts of the cache have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shim.cache.machines import Observer
from shim.util.timers import Timers


@dataclass
class Shared:
    timers: Timers
    changed: Callable[[], None]  # there is something to tell the core
    observers: list[Observer] = field(default_factory=list)
    registration: str = ""
    # The core decides only between batches, so a decision has seen whatever was stamped with this, or has seen none.
    next_sequence: int = 1
