"""What the state announces, and the bus that carries it. This is how a lower layer reaches a higher one."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

if TYPE_CHECKING:
    from shim.core.state.applications import Application
    from shim.core.state.asks import Ask
    from shim.core.state.nodes import Node
    from shim.core.state.pod_groups import Gang, PodGroup
    from shim.core.state.reservations import Reservation
    from shim.model.resources import Resources

E = TypeVar("E")


class EventBus:
    """Handlers run at once, in the order of subscription. A dry run has its own, so the live ones never hear of it."""

    def __init__(self) -> None:
        self._handlers: dict[type, list[Callable[[Any], object]]] = {}

    def on(self, kind: type[E], handler: Callable[[E], object]) -> None:
        self._handlers.setdefault(kind, []).append(handler)

    def emit(self, event: object) -> None:
        for handler in self._handlers.get(type(event), ()):
            handler(event)


class _Event(msgspec.Struct, frozen=True, gc=False):
    """Each pod causes a dozen, and a NamedTuple takes several times as long to make."""


class AskAdded(_Event, frozen=True):
    """It is known, waiting or bound. It may be the next revision of one that has just left."""

    ask: Ask


class AskLeaving(_Event, frozen=True):
    """It is about to be removed, perhaps only to come back as its next revision."""

    ask: Ask


class AskGone(_Event, frozen=True):
    """It has been removed for good, or it no longer waits because someone else bound it."""

    ask: Ask
    node: Node | None  # where it ran


class PodEnded(_Event, frozen=True):
    """One of ours that ran has gone."""

    ask: Ask
    size: Resources  # all that it was charged


class AppEnded(_Event, frozen=True):
    app: Application


class Allocated(_Event, frozen=True):
    """One of our asks has begun to count on its node, by our decision or because it arrived bound."""

    ask: Ask


class Scheduled(_Event, frozen=True):
    """The cycle has placed a pod group. `Allocated` has been announced for each of the asks."""

    group: PodGroup
    asks: list[Ask]
    replaced: list[Ask]  # its gang's placeholders that made way, and are off their nodes


class Preempted(_Event, frozen=True):
    """Capacity is reserved for a preemptor. There are no victims if pods that are leaving anyway free enough."""

    victims: list[Ask]
    reservation: Reservation
    grounds: str


class VictimStays(_Event, frozen=True):
    """Its eviction was refused, or was never carried out."""

    key: str
    refused: bool


class UsageChanging(_Event, frozen=True):
    """What it is charged is about to change."""

    app: Application


class SignatureChanged(_Event, frozen=True):
    """The ask may now belong in another equivalence class."""

    ask: Ask


class GangChanged(_Event, frozen=True):
    """Its state has changed, or who counts as its members."""

    gang: Gang


class ReservationChanged(_Event, frozen=True):
    """It has become ready, or has been closed."""

    reservation: Reservation
    served: bool = False  # it was closed because its holder is placed


class CapacityFreed(_Event, frozen=True):
    nodes: Collection[Node]


class NodeLeaving(_Event, frozen=True):
    node: Node


class Configured(_Event, frozen=True):
    """Another queue configuration is in force."""


class Synced(_Event, frozen=True):
    """The core knows the whole cluster, and may decide from now on."""
