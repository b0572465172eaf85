"""Deadlines on a clock that only `advance` moves."""

from collections.abc import Callable, Hashable

from shim.util.ranking import Ranking


class Timers:
    def __init__(self, now: float) -> None:
        self.now = now
        self._due: Ranking[Hashable] = Ranking()
        self._actions: dict[Hashable, tuple[float, Callable[[], object]]] = {}

    def set(self, name: Hashable, delay: float, action: Callable[[], object]) -> None:
        """Replaces any timer of that name."""
        self._actions[name] = (self.now + delay, action)
        self._due.set(name, (self.now + delay,))

    def cancel(self, name: Hashable) -> None:
        if self._actions.pop(name, None):
            self._due.discard(name)

    def __contains__(self, name: Hashable) -> bool:
        return name in self._actions

    @property
    def next_deadline(self) -> float | None:
        return self._due.first_rank()[0] if self._actions else None

    def advance(self, now: float) -> None:
        self.now = max(self.now, now)
        while self._actions and self._due.first_rank()[0] <= self.now:
            name = self._due.first()
            _, action = self._actions.pop(name)
            self._due.discard(name)
            action()
