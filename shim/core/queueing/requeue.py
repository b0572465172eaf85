"""Turns hints into classes to try again, at a cost that does not follow the number of unschedulable ones."""

from collections.abc import Hashable
from functools import partial, reduce
from heapq import nsmallest
from itertools import islice

import numpy as np

from shim.core.plugins.framework import Framework
from shim.core.plugins.topology import Domains
from shim.core.queueing.backlog import Backlog
from shim.core.queueing.classes import ClassClosed, EquivalenceClass
from shim.core.queueing.needs import Rows
from shim.core.state.accounts import Account
from shim.core.state.asks import Ask
from shim.core.state.events import CapacityFreed, EventBus
from shim.core.state.hints import ANY_CHANGE, RequeueHints, room_on
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import gang_of
from shim.core.state.queues import Queue
from shim.core.state.reservations import Reservations
from shim.util.timers import Timers

# So many classes take only milliseconds to try, so they are tried at once. Of more, only those that may now run are.
FEW_CLASSES = 32
# With more offers than this, trying a class is cheaper than checking it against each.
MAX_OFFERS_CHECKED = 32
# The pace at which the others are tried only to bring their reasons up to date, each of which is a write.
REFRESH_SECONDS = 0.25
REFRESHED_AT_ONCE = 4

Offer = Node | Account


def _rest_timer(eclass: EquivalenceClass) -> Hashable:
    return ("rest", eclass)


class Requeuer:
    """A node or an account that gained capacity stays on offer until no class could use what is left of it."""

    def __init__(
        self,
        backlog: Backlog,
        hints: RequeueHints,
        timers: Timers,
        bus: EventBus,
        framework: Framework,
        domains: Domains,
        reservations: Reservations,
    ) -> None:
        self._backlog, self._hints, self._timers, self._bus = backlog, hints, timers, bus
        self._framework, self._domains, self._reservations = framework, domains, reservations
        self._waitlist = backlog.waitlist
        bus.on(ClassClosed, lambda event: timers.cancel(_rest_timer(event.eclass)))
        self._offers: dict[Offer, int] = {}  # each is news to the classes whose needs were added before that count
        self._round = 0

    def requeue(self) -> None:
        """Before each step."""
        if self._hints:
            self._hear()
        if self._offers:
            self._offer()

    def _hear(self) -> None:
        waitlist = self._waitlist
        hints, roomier = self._hints.take()
        self._bus.emit(CapacityFreed(roomier))
        if not waitlist:
            return
        crowded = len(waitlist) > FEW_CLASSES
        for hint in (*hints, *map(room_on, roomier), ANY_CHANGE):
            for eclass in waitlist.waiting_on(hint):
                if not (crowded and waitlist.put_off(eclass)):
                    self._requeue(eclass)
        self._refresh_later()
        offers: list[Offer] = [*roomier, *(hint for hint in hints if isinstance(hint, Account))]
        self._offers.update(dict.fromkeys(offers, waitlist.needs.added))

    def _offer(self) -> None:
        """The first takers usually use the room up. Each round wakes more, in case they do not."""
        self._backlog.settle()
        takers = self._takers() if self._waitlist.needs else []
        if len(takers) <= FEW_CLASSES or len(self._offers) > MAX_OFFERS_CHECKED:
            self._offers, self._round = {}, 0
        else:
            self._round += 1
            takers = self._first_in_line(takers, self._round)
        for eclass in takers:
            self._requeue(eclass)

    def _takers(self) -> list[EquivalenceClass]:
        needs = self._waitlist.needs
        offers = [offer for offer in self._offers if isinstance(offer, Account) or offer.open]
        if len(offers) > MAX_OFFERS_CHECKED:
            return needs.classes(reduce(np.logical_or, map(self._rows, offers)))
        takers: dict[EquivalenceClass, None] = {}
        for offer in offers:
            if not (met := needs.classes(self._rows(offer))):
                del self._offers[offer]
                continue
            classes = [eclass for eclass in met if eclass not in takers]
            if isinstance(offer, Account):
                takers.update(dict.fromkeys(eclass for eclass in classes if _is_within(offer, eclass.tried)))
            else:
                takers.update(dict.fromkeys(self._suited(classes, offer)))
        return list(takers)

    def _rows(self, offer: Offer) -> Rows:
        needs, added = self._waitlist.needs, self._offers[offer]
        if isinstance(offer, Account):
            return needs.met_in(offer, added)
        return needs.met_on(offer, offer.reserved, added)

    def _suited(self, classes: list[EquivalenceClass], node: Node) -> list[EquivalenceClass]:
        framework, reservations = self._framework, self._reservations
        reserved = {ask.reservation for ask in node.asks.values()} if node.reserved else set()
        admitted: dict[Hashable, bool] = {}

        def suits(ask: Ask) -> bool:
            if (rules := (ask.rules_json, ask.required_node)) not in admitted:
                admitted[rules] = framework.admits(ask, node)
            if not (admitted[rules] and reserved) or framework.fit.has_room(ask, node):
                return admitted[rules]
            lent = reservations.lent_to(self._backlog.runtimes.end(ask, self._timers.now))
            return not reserved.isdisjoint([*lent, *reservations.outranked_by(ask, reservations.of(ask))])

        return [eclass for eclass in classes if eclass.tried and suits(eclass.tried)]

    def _first_in_line(self, classes: list[EquivalenceClass], count: int) -> list[EquivalenceClass]:
        """So many of each queue, so that whichever queue is next has its best class awake. And those that rest."""
        backlog, now = self._backlog, self._timers.now
        first: list[EquivalenceClass] = []
        by_queue: dict[Queue, list[EquivalenceClass]] = {}
        for eclass in classes:
            if eclass.urgent or eclass.rests_until > now:
                first.append(eclass)
            else:
                by_queue.setdefault(eclass.queue, []).append(eclass)
        return first + [eclass for own in by_queue.values() for eclass in nsmallest(count, own, key=backlog.rank)]

    def _requeue(self, eclass: EquivalenceClass) -> None:
        backlog, timers = self._backlog, self._timers
        if eclass.rests_until > timers.now and not self._has_gained_room(eclass):
            timers.set(_rest_timer(eclass), eclass.rests_until - timers.now, partial(backlog.requeue, eclass))
        else:
            backlog.requeue(eclass)

    def _has_gained_room(self, eclass: EquivalenceClass) -> bool:
        """A gang that may well fit by now must not rest while younger work takes the room."""
        gang = gang_of(eclass.head()[1]) if eclass.size else None
        return bool(gang and gang.scarce and self._domains.might_hold(gang.scarce))

    def _refresh_later(self) -> None:
        if self._waitlist.outdated and self not in self._timers:
            self._timers.set(self, REFRESH_SECONDS, self._refresh)

    def _refresh(self) -> None:
        for eclass in list(islice(self._waitlist.outdated, REFRESHED_AT_ONCE)):
            self._backlog.requeue(eclass)
        self._refresh_later()


def _is_within(account: Account, ask: Ask | None) -> bool:
    return bool(ask and ask.app and not account.obstacle(ask.app, ask.resources))
