"""Turns hints into classes to try again, at a cost that does not follow the number of unschedulable ones."""

from collections.abc import Hashable
from functools import partial, reduce
from itertools import islice

import numpy as np

from shim.core.plugins.amounts import Amounts
from shim.core.plugins.framework import Framework
from shim.core.plugins.plugin import Context
from shim.core.queueing.backlog import Backlog
from shim.core.queueing.classes import ClassClosed, EquivalenceClass
from shim.core.queueing.needs import Rows
from shim.core.state.accounts import Account
from shim.core.state.events import CapacityFreed
from shim.core.state.hints import ANY_CHANGE, capacity_on
from shim.core.state.nodes import Node
from shim.core.state.queues import Queue

# So many classes take only milliseconds to try, so any hint requeues them. Of more, only those that may now run are.
FEW_CLASSES = 32
# With more offers than this, trying a class is cheaper than checking it against each.
MAX_OFFERS_CHECKED = 32
# The pace at which the others are tried only to bring their reasons up to date, each of which is a write.
REFRESH_SECONDS = 0.25
REFRESHED_AT_ONCE = 4

Offer = Node | Account


class Requeuer:
    """A node or an account that gained capacity stays on offer until no class could use what is left of it."""

    def __init__(self, backlog: Backlog, framework: Framework, amounts: Amounts, context: Context) -> None:
        self._backlog, self._framework, self._devices_replaced = backlog, framework, amounts.devices_replaced
        self._nodes, self._hints, self._timers, self._bus = context.nodes, context.hints, context.timers, context.bus
        self._refreshes = not context.transaction.dry  # nobody reads the reasons of a dry run's backlog
        self._waitlist, self._devices_seen = backlog.waitlist, amounts.devices_replaced.version
        self._offers: dict[Offer, int] = {}  # each is news to the classes whose needs were added before that count
        self._takers: list[EquivalenceClass] = []  # of the last step
        self._bus.on(ClassClosed, lambda event: self._timers.cancel(_rest_timer(event.eclass)))

    def requeue(self, root: Queue) -> None:
        """Before each step."""
        if self._hints:
            self._hear()
        if self._offers:
            self._offer(root)

    def _hear(self) -> None:
        waitlist = self._waitlist
        hints, freed_nodes = self._hints.take()
        if self._devices_seen != self._devices_replaced.version:
            replaced = (self._nodes.slots[index] for index in self._devices_replaced.since(self._devices_seen))
            freed_nodes.update(dict.fromkeys(filter(None, replaced)))
            self._devices_seen = self._devices_replaced.version
        self._bus.emit(CapacityFreed(freed_nodes))
        if not waitlist:
            return
        crowded = len(waitlist) > FEW_CLASSES
        for hint in (*hints, *map(capacity_on, freed_nodes), ANY_CHANGE):
            for eclass in waitlist.waiting_on(hint):
                if not (crowded and hint is not eclass.key and waitlist.put_off(eclass)):
                    self._requeue(eclass)
        self._refresh_later()
        offers: list[Offer] = [*freed_nodes, *(hint for hint in hints if isinstance(hint, Account))]
        self._offers.update(dict.fromkeys(offers, waitlist.needs.added))
        self._takers = []

    def _offer(self, root: Queue) -> None:
        """Only the first taker in line is requeued, as it usually uses the capacity up. More follow if it does not."""
        backlog, needs = self._backlog, self._waitlist.needs
        backlog.settle()
        offers = [offer for offer in self._offers if isinstance(offer, Account) or offer.open] if needs else []
        met = {offer: rows for offer in offers if np.count_nonzero(rows := self._met(offer))}
        self._offers = {offer: self._offers[offer] for offer in met}
        if not met:
            return
        rows = needs.without_short_gangs(reduce(np.logical_or, met.values()))
        if len(met) > MAX_OFFERS_CHECKED:
            takers, self._offers = needs.classes(rows), {}
        else:
            count = 2 * len(self._takers) if self._takers and self._takers[0].unschedulable else 1
            few = needs.classes(rows) if np.count_nonzero(rows) <= FEW_CLASSES else None
            takers = backlog.first_unschedulable(root, partial(self._takes, rows, met), few, count)
        self._takers = takers
        for eclass in takers:
            backlog.requeue(eclass)
        if not takers:
            self._offers = {}

    def _met(self, offer: Offer) -> Rows:
        needs, added = self._waitlist.needs, self._offers[offer]
        return needs.met_in(offer, added) if isinstance(offer, Account) else needs.met_on(offer, added)

    def _takes(self, rows: Rows, met: dict[Offer, Rows], eclass: EquivalenceClass) -> bool:
        needs = self._waitlist.needs
        if (number := needs.number(eclass)) is None or not rows[number] or (ask := needs.sample(eclass)) is None:
            return False
        return any(
            own[number] and (isinstance(offer, Account) or self._framework.admits(ask, offer))
            for offer, own in met.items()
        )

    def _requeue(self, eclass: EquivalenceClass) -> None:
        backlog, timers = self._backlog, self._timers
        if eclass.rests_until > timers.now:
            timers.set(_rest_timer(eclass), eclass.rests_until - timers.now, partial(backlog.requeue, eclass))
        else:
            backlog.requeue(eclass)

    def _refresh_later(self) -> None:
        if self._waitlist.outdated and self._refreshes and self not in self._timers:
            self._timers.set(self, REFRESH_SECONDS, self._refresh)

    def _refresh(self) -> None:
        for eclass in list(islice(self._waitlist.outdated, REFRESHED_AT_ONCE)):
            self._backlog.requeue(eclass)
        self._refresh_later()


def _rest_timer(eclass: EquivalenceClass) -> Hashable:
    return ("rest", eclass)
