"""Placed pods that are on their way out: those being deleted, and victims. Their room needs no new eviction."""

from typing import NamedTuple

from shim.core.asks import Ask
from shim.core.nodes import Node
from shim.model.resources import add_into


class _Departure(NamedTuple):
    ask: Ask
    node: Node
    amounts: dict[str, int]


def footprint(ask: Ask) -> dict[str, int]:
    """All that a placed ask is charged."""
    return {**ask.resources, **ask.device_charge}


class Departures:
    def __init__(self) -> None:
        self._by_key: dict[str, _Departure] = {}
        self.nodes: dict[Node, dict[str, Ask]] = {}
        self.versions: dict[Node, int] = {}  # each rises when its node's departures grow
        self._version = 0

    def __contains__(self, ask: Ask) -> bool:
        return ask.key in self._by_key

    def victims(self) -> list[Ask]:
        """Those that we chose and that are not yet being deleted."""
        return [departure.ask for departure in self._by_key.values() if not departure.ask.terminating]

    def add(self, ask: Ask) -> None:
        node = ask.node
        if node is None or ask in self:
            return
        self._by_key[ask.key] = departure = _Departure(ask, node, footprint(ask))
        self.nodes.setdefault(node, {})[ask.key] = ask
        self.refresh(node)
        self._count(departure, 1)

    def discard(self, ask: Ask) -> None:
        if departure := self._by_key.pop(ask.key, None):
            del self.nodes[departure.node][ask.key]
            if not self.nodes[departure.node]:
                del self.nodes[departure.node], self.versions[departure.node]
            self._count(departure, -1)

    def refresh(self, node: Node) -> None:
        """More of what is leaving the node may be to spare now."""
        if node in self.nodes:
            self._version += 1
            self.versions[node] = self._version

    def _count(self, departure: _Departure, times: int) -> None:
        app = departure.ask.app
        for queue in app.queue.lineage if app else ():
            add_into(queue.leaving, departure.amounts, times)
