"""What must be written, and awaited, between a decision and its binding."""

import asyncio
from collections.abc import Callable, Hashable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Protocol

from shim.kube.objects import Pod
from shim.util.index import Index


class BindFailure(Exception):
    """The decision cannot be carried out. The message is shown on the pod."""


class StaleDecision(BindFailure):
    """The cluster changed under the decision. Nothing is wrong with the pod, so it is decided again at once."""


@dataclass(frozen=True)
class Binding:
    pod: Pod
    node: str
    # Call in `settle` before a long wait, so that the pod gives up its write slot. From then on the wait is cancelled
    # if the pod goes, the decision is revoked or the scheduler stops.
    step_aside: Callable[[], None]
    devices_are_contested: Callable[[], bool] = lambda: False  # by another scheduler


class Waiters:
    """Lets a step wait until one of some objects has changed."""

    def __init__(self) -> None:
        self._events: Index[Hashable, asyncio.Event] = Index()

    @contextmanager
    def watching(self, keys: Set[Hashable]) -> Iterator[asyncio.Event]:
        changed = asyncio.Event()
        for key in keys:
            self._events.add(key, changed)
        try:
            yield changed
        finally:
            for key in keys:
                self._events.remove(key, changed)

    def notify(self, key: Hashable) -> None:
        for changed in self._events[key]:
            changed.set()


class Step(Protocol):
    """Carries out the grants of one of the core's plugins. The core holds what it granted until the binding has ended.

    Whatever a step writes or reads back, it shows to the cache's mirror, so that the core never learns that the pod
    let go before it learns what became of the object.
    """

    name: ClassVar[str]

    async def prepare(self, binding: Binding, grant: bytes) -> None:
        """Write the grant. Raises BindFailure or KubeError."""

    async def settle(self, binding: Binding, grant: bytes) -> None:
        """After every step has prepared: wait until the pod may be bound. Raises BindFailure."""

    async def undo(self, binding: Binding, grant: bytes) -> None:
        """Take back whatever `prepare` may have written. Called again after a transient KubeError."""
