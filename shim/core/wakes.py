"""Changes that could help a waiting pod. A refusal names the topics it waits on; whoever changes one announces it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from shim.core.nodes import Node

Topic = Hashable

NODE_OPENED: Topic = "node opened"  # every pod that no node suits waits on this
NODE_REMOVED: Topic = "node removed"
NODE_TAINTS: Topic = "node taints"
NODE_STANDING: Topic = "node cordon or readiness"
ROOM: Topic = "room"  # wakes only the pods that now fit one of the nodes which gained room
ANY_CHANGE: Topic = "any change"


def room_on(node: Node) -> Topic:
    return ("room on", node)


def node_label(key: str) -> Topic:
    """Some node gained, lost or changed this label."""
    return ("node label", key)


class Announced(NamedTuple):
    topics: dict[Topic, None]
    roomier: dict[Node, None]


class Wakes:
    def __init__(self) -> None:
        self._announced = Announced({}, {})

    def announce(self, topic: Topic) -> None:
        self._announced.topics[topic] = None

    def announce_room(self, node: Node) -> None:
        """The node has more room, or its room may be open to more pods."""
        self._announced.roomier[node] = None

    def __bool__(self) -> bool:
        return any(self._announced)

    def take(self) -> Announced:
        taken, self._announced = self._announced, Announced({}, {})
        return taken

    def put_back(self, earlier: Announced) -> None:
        earlier.topics.update(self._announced.topics)
        earlier.roomier.update(self._announced.roomier)
        self._announced = earlier
