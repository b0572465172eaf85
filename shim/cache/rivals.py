"""Other schedulers' pods that want devices. While there are any, a device that looks free may be about to be taken."""

from collections.abc import Callable
from math import inf

from shim.kube.objects import Pod

# One rival is seldom the last, and its claim may reach us later than the news that it is bound.
MEMORY_SECONDS = 60.0


class Rivals:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._waiting: set[str] = set()
        self._last_left = -inf

    @property
    def around(self) -> bool:
        return bool(self._waiting) or self.quiet_for < MEMORY_SECONDS

    @property
    def quiet_for(self) -> float:
        """The seconds since one of them last stopped waiting."""
        return self._clock() - self._last_left

    def watched(self, key: str, foreign: Pod | None) -> None:
        if foreign and foreign.spec.resource_claims and not foreign.spec.node_name:
            self._waiting.add(key)
        elif key in self._waiting:
            self._waiting.remove(key)
            self._last_left = self._clock()
