"""Nominations: capacity that another scheduler frees for its own pod is reserved, so that we do not refill it."""

import math

from shim.core.actions.action import Action
from shim.core.partition import Partition
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import AskAdded, AskLeaving
from shim.core.state.nodes import Node
from shim.core.state.reservations import Reason, Reservation


class Nominations(Action):
    def __init__(self, partition: Partition) -> None:
        super().__init__(partition)
        partition.bus.on(AskAdded, self._reserve)
        partition.bus.on(AskLeaving, self._cancel)

    def _reserve(self, event: AskAdded) -> None:
        partition, ask = self.partition, event.ask
        if not (ask.app or ask.node) and (node := partition.nodes.by_name.get(ask.nominated_node)):
            reservation = partition.reservations.open(ask, Reason.NOMINATION, partition.timers.now)
            reserve_nominated_node(partition, reservation, ask, node, set())
            partition.reservations.make_ready(reservation)

    def _cancel(self, event: AskLeaving) -> None:
        if event.ask.app is None:
            self.partition.reservations.close_all_of(event.ask.key)


def reserve_nominated_node(
    partition: Partition, reservation: Reservation, ask: Ask, node: Node, shared: set[str]
) -> None:
    """The placeholder gets the devices that the ask could have once the terminating pods are gone."""
    framework = partition.framework
    placeholder = partition.reservations.add_placeholder(reservation, ask, shared, partition.next_arrival())
    with partition.transaction.checkpoint():
        for other in partition.terminating.on(node):
            partition.transaction.evict(other)
        found = framework.find(placeholder, {}, framework.only(node))
        # After a restart, nothing says when the pods went whose claims are still to be freed.
        devices = framework.devices
        if isinstance(found, Diagnosis) and devices.store.assume_freed(devices.reached_from(node), math.inf):
            found = framework.find(placeholder, {}, framework.only(node))
    partition.transaction.allocate(placeholder, node, {} if isinstance(found, Diagnosis) else found.grants)
