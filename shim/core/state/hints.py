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
CAPACITY_FREED: Hint = "capacity freed"  # requeues only the pods that now fit one of the nodes which gained some
ANY_CHANGE: Hint = "any change"


def capacity_on(node: Node) -> Hint:
    return ("capacity on", node)


def node_label(key: str) -> Hint:
    """Some node gained, lost or changed this label."""
    return ("node label", key)


class Announced(NamedTuple):
    hints: dict[Hint, None]
    freed_nodes: dict[Node, None]


class RequeueHints:
    def __init__(self) -> None:
        self._announced = Announced({}, {})

    def announce(self, hint: Hint) -> None:
        self._announced.hints[hint] = None

    def announce_capacity(self, node: Node) -> None:
        """The node has more free capacity, or that may be open to more pods."""
        self._announced.freed_nodes[node] = None

    def __bool__(self) -> bool:
        return any(self._announced)

    def take(self) -> Announced:
        taken, self._announced = self._announced, Announced({}, {})
        return taken

    def put_back(self, earlier: Announced) -> None:
        earlier.hints.update(self._announced.hints)
        earlier.freed_nodes.update(self._announced.freed_nodes)
        self._announced = earlier
