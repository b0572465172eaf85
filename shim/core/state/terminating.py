"""Placed pods that are on their way out: those being deleted, and victims. What they free needs no new eviction."""

from shim.core.state.asks import Ask, footprint
from shim.core.state.nodes import Node
from shim.model.resources import Resources, add_into


class TerminatingPods:
    """A search marks its victims: they count as leaving their queues, but no other search counts on them."""

    def __init__(self) -> None:
        self._asks: dict[Ask, Node | None] = {}  # no node while only marked
        self._by_node: dict[Node, tuple[Ask, ...]] = {}
        self.versions: dict[Node, int] = {}  # each rises when more of its node may be to spare
        self._version = 0
        self.spared: dict[str, None] = {}  # the keys of victims whose eviction was just refused

    def __contains__(self, ask: Ask) -> bool:
        return ask in self._asks

    def on(self, node: Node) -> list[Ask]:
        return [ask for ask in self._by_node.get(node, ()) if ask.node]

    def victims(self) -> list[Ask]:
        """Those that we chose and that are not yet being deleted."""
        return [ask for ask in self._asks if not ask.terminating]

    def add(self, ask: Ask) -> None:
        if (node := ask.node) and not self._asks.get(ask):
            self.mark(ask)
            self._asks[ask] = node
            self._by_node[node] = (*self._by_node.get(node, ()), ask)
            self.refresh(node)

    def mark(self, ask: Ask) -> None:
        if ask.node and ask not in self._asks:
            self._asks[ask] = None
            self.charged(ask, footprint(ask), 1)

    def unmark(self, ask: Ask) -> None:
        if self._asks.get(ask) is None:
            self.discard(ask)

    def unmark_all(self) -> None:
        for ask in list(self._asks):
            self.unmark(ask)

    def discard(self, ask: Ask) -> None:
        if ask.node and ask in self._asks:
            self.charged(ask, footprint(ask), -1)
        if node := self._asks.pop(ask, None):
            self._by_node[node] = tuple(other for other in self._by_node[node] if other is not ask)
            if not self._by_node[node]:
                del self._by_node[node], self.versions[node]

    def refresh(self, node: Node) -> None:
        if node in self._by_node:
            self._version += 1
            self.versions[node] = self._version

    def charged(self, ask: Ask, amounts: Resources, times: int) -> None:
        """Keeps `Queue.leaving` in step, as the charge for a shared claim moves between its users."""
        if ask.app and ask in self._asks:
            for queue in ask.app.queue.lineage:
                add_into(queue.leaving, amounts, times)
