"""Preemption for a running pod whose kubelet has deferred its growth, as its node is full."""

from functools import partial

from shim.core.actions.reclaim.evictions import Evictions
from shim.core.actions.reclaim.rules import PreemptorDemand, VictimRules
from shim.core.actions.reclaim.victims import Bundle, Resort, Selection, Terms, pods_of, relief
from shim.core.partition import Partition
from shim.core.state.asks import Ask, total_size
from shim.core.state.events import AskAdded, Synced
from shim.core.state.nodes import Node
from shim.model.resources import Resources, add_into

RETRY_SECONDS = 10.0


class ResizePreemption:
    """The pod counts at its wanted size already, so nothing else is placed in what its victims free."""

    def __init__(self, partition: Partition, evictions: Evictions) -> None:
        self._partition, self._evictions = partition, evictions
        self._synced = False
        partition.bus.on(Synced, self._start)
        partition.bus.on(AskAdded, lambda event: self._watch(event.ask))

    def _start(self, _: Synced) -> None:
        self._synced = True
        for ask in self._partition.asks.values():
            self._watch(ask)

    def _watch(self, ask: Ask) -> None:
        timers = self._partition.timers
        if ask.deferred_growth and ask.app and self._synced and ("resize", ask.key) not in timers:
            timers.set(("resize", ask.key), ask.app.queue.properties.preemption_delay, partial(self._preempt, ask.key))

    def _preempt(self, key: str) -> None:
        partition, ask = self._partition, self._partition.asks.get(key)
        if not (ask and ask.deferred_growth and ask.app and ask.stays and (node := ask.node)):
            return
        partition.timers.set(("resize", key), RETRY_SECONDS, partial(self._preempt, key))
        if not (ask.may_preempt and partition.queues.spec.preemption) or node.facts.no_resize_preemption:
            return
        demand = PreemptorDemand(dict.fromkeys(ask.deferred_growth, 0))  # its queue is charged for the growth already
        rules = VictimRules(ask.app.queue, ask.priority, demand)
        selection = Selection(partition, Terms(rules.protectors, demand, ask), Resort.PLAIN)
        if rules.entitlement and (victims := _victims(node, self._shortfall(ask, node), selection)):
            grounds = rules.entitlement.words
            self._evictions.evict(victims, f"preempted for the resize of pod {ask!r}: {grounds}")
            partition.outbox.notice(ask, "Preempting", f"preempting {len(victims)} pod(s) for its resize: {grounds}")

    def _shortfall(self, ask: Ask, node: Node) -> Resources:
        """As the kubelet will see it: without reservations, the pods that are leaving, and others' deferred growth."""
        staying = [each for each in node.asks.values() if not (each.reservation or each in self._partition.terminating)]
        used = total_size(staying)
        for other in staying:
            if other is not ask:
                add_into(used, other.deferred_growth, -1)
        return {name: used.get(name, 0) - node.capacity.get(name, 0) for name in ask.deferred_growth}


def _victims(node: Node, shortfall: Resources, selection: Selection) -> list[Ask]:
    """The cheapest pods that cover the whole shortfall, or none."""

    def lacking(bundles: list[Bundle]) -> Resources:
        left = dict(shortfall)
        for victim in (each for each in pods_of(bundles) if each.node is node and not each.reservation):
            add_into(left, victim.resources, -1)
            add_into(left, victim.deferred_growth)
        return {name: amount for name, amount in left.items() if amount > 0 and name in shortfall}

    bundles: list[Bundle] = []
    candidates = [each for each in node.asks.values() if not (each.reservation or selection.refusal(each))]
    for each in sorted(candidates, key=lambda each: selection.order(each, relief(each.resources, lacking([])))):
        if relief(each.resources, lacking(bundles)) and not isinstance(bundle := selection.take(each), str):
            bundles.append(bundle)
    if lacking(bundles):
        return []
    for bundle in bundles[::-1]:
        if not lacking(rest := [other for other in bundles if other is not bundle]):
            bundles = rest
    return pods_of(bundles)
