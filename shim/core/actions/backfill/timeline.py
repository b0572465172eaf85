"""When a node or a quota will have capacity, going by amounts and by when its pods are expected to end."""

import math
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shim.core.partition import Partition
from shim.core.plugins.amounts import Needs, held
from shim.core.state.accounts import Account
from shim.core.state.asks import Ask, footprint, is_driver
from shim.core.state.columns import Column
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import gang_of
from shim.core.state.queues import Queue, leaves_in_use
from shim.core.state.reservations import Reservation
from shim.model.resources import DEVICES_SUFFIX, Resources
from shim.util.caches import LRU

# Times are in seconds since the epoch, so 0 is "now". These stand for pods that give no time.
LEAVING, UNKNOWN, NEVER = 1.0, 1e11, math.inf
# Among equal times, it is better to wait for fewer pods.
PER_POD = 1e-3
# A pod that is still there so long after its time limit is stuck.
GRACE_SECONDS = 300.0
MAX_COLUMNS = 32


class Opening(NamedTuple):
    """Capacity for one more pod on a node."""

    time: float
    spare: float  # how many more would fit then, so that the tightest node goes first
    number: int  # of the node
    awaited: list[Ask]


class Timeline:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._earliest: LRU[Needs, Column[np.float64]] = LRU(MAX_COLUMNS)

    def end(self, ask: Ask) -> float:
        partition = self._partition
        if ask.reservation:
            return NEVER
        if not ask.stays:
            return LEAVING if ask in partition.terminating else NEVER
        if _waits_for_its_job(ask):
            return NEVER
        end, now = partition.runtimes.end(ask, ask.placed_at), partition.timers.now
        if ask.time_limit or ask.deadline:
            return min(end, UNKNOWN) if now < end + GRACE_SECONDS else NEVER
        if ask.endless or ask.required_node or ask.app is None:
            return NEVER
        return min(end, UNKNOWN) if now < end else UNKNOWN

    def ending(self, asks: Iterable[Ask]) -> list[tuple[float, Ask]]:
        """Those that will end, the first to do so first. Of pods that give no time, a young one is the likelier."""
        ends = ((self.end(ask), ask) for ask in asks)
        return sorted((each for each in ends if each[0] < NEVER), key=lambda each: (each[0], -each[1].placed_at))

    def openings(self, node: Node, needs: Needs, ignored: Container[Reservation], most: int) -> Iterator[Opening]:
        """The earliest first. The placeholders of the `ignored` reservations do not count."""
        amounts = needs.on(node)
        free = self._free(node, amounts, ignored)
        found, awaited, time = 0, list[Ask](), 0.0
        ending = iter(self.ending(node.asks.values()))
        while True:
            copies = min((free[name] / amount for name, amount in amounts.items()), default=most)
            while found + 1 <= copies and found < most:
                found += 1
                yield Opening(time, copies, node.index, awaited)
            if found == most or (following := next(ending, None)) is None:
                return
            end, ask = following
            if _give_back(free, ask, held):
                awaited = [*awaited, ask]
                time = end + PER_POD * len(awaited)

    def free_at(self, node: Node, placeholders: list[Ask], ignored: Container[Reservation]) -> float:
        """When the node will no longer be overcommitted in what these placeholders hold."""
        names = [
            name
            for ask in placeholders
            for name in footprint(ask)
            if name in node.capacity or name.endswith(DEVICES_SUFFIX)
        ]
        return self._until_solvent(self._free(node, names, ignored), node.asks.values(), held)

    def quota_free_at(self, leaf: Queue, account: Account, amounts: Resources) -> float:
        """`leaf` is in or below the queue that the account is in."""
        queue = next(queue for queue in leaf.lineage if account in queue.parts)
        free = {name: account.max[name] - account.allocated.get(name, 0) - amount for name, amount in amounts.items()}
        apps = (app for each in leaves_in_use(queue) for app in each.apps.values() if account in app.accounts)
        return self._until_solvent(free, (ask for app in apps for ask in app.asks.values() if ask.node), _charged)

    def earliest(self, needs: Needs) -> NDArray[np.float64]:
        """For each node, its first opening if nothing were reserved on it for backfill."""
        make = partial(self._partition.amounts.column, np.float64, partial(self._first_opening, needs))
        return self._earliest.fetch(needs, make).values()

    def _first_opening(self, needs: Needs, node: Node) -> float:
        opening = next(self.openings(node, needs, self._partition.reservations.lendable, 1), None)
        return opening.time if opening else NEVER

    def _until_solvent(self, free: dict[str, int], asks: Iterable[Ask], amount_of: Callable[[Ask, str], int]) -> float:
        if min(free.values(), default=0) >= 0:
            return 0.0
        count = 0
        for end, ask in self.ending(asks):
            count += _give_back(free, ask, amount_of)
            if min(free.values()) >= 0:
                return end + PER_POD * count
        return NEVER

    def _free(self, node: Node, names: Iterable[str], ignored: Container[Reservation]) -> dict[str, int]:
        """It may be less than nothing."""
        free = {name: self._partition.amounts.idle(node, name) for name in names}
        for ask in node.asks.values() if node.reserved else ():
            if ask.reservation and ask.reservation not in ignored:
                _give_back(free, ask, held, -1)
        return free


def _waits_for_its_job(ask: Ask) -> bool:
    """A driver, or a member of a broken gang, may not end until its job's pending pods have run."""
    if not (ask.app and ask.app.pending):
        return False
    gang = gang_of(ask)
    return is_driver(ask) or bool(gang and gang.admitted and any(leaf.required for leaf in gang.subgroups.values()))


def _give_back(free: dict[str, int], ask: Ask, amount_of: Callable[[Ask, str], int], times: int = 1) -> bool:
    """True if the ask holds any of it."""
    holds = False
    for name in free:
        if amount := amount_of(ask, name):
            free[name] += times * amount
            holds = True
    return holds


def _charged(ask: Ask, name: str) -> int:
    return ask.resources.get(name, 0) + ask.device_charge.get(name, 0)
