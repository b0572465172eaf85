"""Changes that could help a waiting pod. A refusal names the hints it waits on; whoever changes one announces it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from shim.core.state.nodes import Node

Hint = Hashable

NODE_OPENED: Hint = "node opened"  # every pod that no node suits waits on this
NODE_REMOVED: Hint = "node removed"
NODE_TAINTS: Hint = "node taints"
NODE_SCHEDULABILITY: Hint = "node cordon or readiness"
ROOM: Hint = "room"  # wakes only the pods that now fit one of the nodes which gained room
ANY_CHANGE: Hint = "any change"


def room_on(node: Node) -> Hint:
    return ("room on", node)


def node_label(key: str) -> Hint:
    """Some node gained, lost or changed this label."""
    return ("node label", key)


class Announced(NamedTuple):
    hints: dict[Hint, None]
    roomier: dict[Node, None]


class RequeueHints:
    def __init__(self) -> None:
        self._announced = Announced({}, {})

    def announce(self, hint: Hint) -> None:
        self._announced.hints[hint] = None

    def announce_room(self, node: Node) -> None:
        """The node has more room, or its room may be open to more pods."""
        self._announced.roomier[node] = None

    def __bool__(self) -> bool:
        return any(self._announced)

    def take(self) -> Announced:
        taken, self._announced = self._announced, Announced({}, {})
        return taken

    def put_back(self, earlier: Announced) -> None:
        earlier.hints.update(self._announced.hints)
        earlier.roomier.update(self._announced.roomier)
        self._announced = earlier
