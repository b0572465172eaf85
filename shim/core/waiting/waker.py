"""Turns what was announced into lanes to try again, at a cost that does not follow the number of parked lanes."""

from collections.abc import Hashable
from functools import partial, reduce
from heapq import nsmallest
from itertools import islice

import numpy as np

from shim.core.asks import Ask, total_size
from shim.core.gangs.fitting import Fitting
from shim.core.nodes import Node
from shim.core.partition import Partition
from shim.core.queues.accounts import Account
from shim.core.queues.lanes import Lane
from shim.core.queues.queue import Queue
from shim.core.waiting.needs import Rows
from shim.core.wakes import ANY_CHANGE, room_on

# So many lanes take only milliseconds to try, so they are tried at once. Of more, only those that may now run are.
FEW_LANES = 32
# With more offers than this, trying a lane is cheaper than checking it against each.
MAX_OFFERS_CHECKED = 32
# The pace at which the others are tried only to bring their reasons up to date, each of which is a write.
REFRESH_SECONDS = 0.25
REFRESHED_AT_ONCE = 4

Offer = Node | Account


def rest_timer(lane: Lane) -> Hashable:
    return ("rest", lane)


class Waker:
    """A node or an account that gained room stays on offer until no parked lane could use what is left of it."""

    def __init__(self, partition: Partition, fitting: Fitting) -> None:
        self._partition, self._fitting = partition, fitting
        self._waitlist = partition.backlog.waitlist
        self._offers: dict[Offer, int] = {}  # each is news to the lanes whose needs were added before that count
        self._round = 0

    def wake(self) -> None:
        """Before each step."""
        if self._partition.wakes:
            self._hear()
        if self._offers:
            self._offer()

    def _hear(self) -> None:
        waitlist = self._waitlist
        topics, roomier = self._partition.wakes.take()
        if not waitlist:
            return
        crowded = len(waitlist) > FEW_LANES
        for topic in (*topics, *map(room_on, roomier), ANY_CHANGE):
            for lane in waitlist.waiting_on(topic):
                if not (crowded and waitlist.put_off(lane)):
                    self._wake(lane)
        self._refresh_later()
        offers: list[Offer] = [*roomier, *(topic for topic in topics if isinstance(topic, Account))]
        self._offers.update(dict.fromkeys(offers, waitlist.needs.added))

    def _offer(self) -> None:
        """The first takers usually use the room up. Each round wakes more, in case they do not."""
        self._partition.backlog.settle()
        takers = self._takers() if self._waitlist.needs else []
        if len(takers) <= FEW_LANES or len(self._offers) > MAX_OFFERS_CHECKED:
            self._offers, self._round = {}, 0
        else:
            self._round += 1
            takers = self._first_in_line(takers, self._round)
        for lane in takers:
            self._wake(lane)

    def _takers(self) -> list[Lane]:
        needs = self._waitlist.needs
        offers = [offer for offer in self._offers if isinstance(offer, Account) or offer.open]
        if len(offers) > MAX_OFFERS_CHECKED:
            return needs.lanes(reduce(np.logical_or, map(self._rows, offers)))
        takers: dict[Lane, None] = {}
        for offer in offers:
            if not (met := needs.lanes(self._rows(offer))):
                del self._offers[offer]
                continue
            lanes = [lane for lane in met if lane not in takers]
            if isinstance(offer, Account):
                takers.update(dict.fromkeys(lane for lane in lanes if _is_within(offer, lane.tried)))
            else:
                takers.update(dict.fromkeys(self._suited(lanes, offer)))
        return list(takers)

    def _rows(self, offer: Offer) -> Rows:
        needs, added = self._waitlist.needs, self._offers[offer]
        if isinstance(offer, Account):
            return needs.met_in(offer, added)
        return needs.met_on(offer, total_size(self._softly_kept(offer)), added)

    def _softly_kept(self, node: Node) -> list[Ask]:
        return [ask for hold in self._partition.holds.soft for ask in hold.stand_ins if ask.node is node]

    def _suited(self, lanes: list[Lane], node: Node) -> list[Lane]:
        placer, holds, kept = self._partition.placer, self._partition.holds, self._softly_kept(node)
        admitted: dict[Hashable, bool] = {}

        def suits(ask: Ask) -> bool:
            if (rules := (ask.rules_json, ask.required_node)) not in admitted:
                admitted[rules] = placer.admits(ask, node)
            if not (admitted[rules] and kept) or placer.fit.has_room(ask, node):
                return admitted[rules]
            return any(other.node is node for other in holds.yielding(ask, holds.by_holder.get(ask.key)))

        return [lane for lane in lanes if lane.tried and suits(lane.tried)]

    def _first_in_line(self, lanes: list[Lane], count: int) -> list[Lane]:
        """So many of each queue, so that whichever queue is next has its best lane awake. And those that rest."""
        backlog, now = self._partition.backlog, self._partition.timers.now
        first: list[Lane] = []
        by_queue: dict[Queue, list[Lane]] = {}
        for lane in lanes:
            if lane.urgent or lane.rests_until > now:
                first.append(lane)
            else:
                by_queue.setdefault(lane.queue, []).append(lane)
        return first + [lane for own in by_queue.values() for lane in nsmallest(count, own, key=backlog.rank)]

    def _wake(self, lane: Lane) -> None:
        backlog, timers = self._partition.backlog, self._partition.timers
        if lane.rests_until > timers.now and not self._has_gained_room(lane):
            timers.set(rest_timer(lane), lane.rests_until - timers.now, partial(backlog.wake, lane))
        else:
            backlog.wake(lane)

    def _has_gained_room(self, lane: Lane) -> bool:
        """A gang that may well fit by now must not rest while younger work takes the room."""
        gang = lane.head()[0].gang if lane.size else None
        return bool(gang and gang.scarce and self._fitting.domains.might_hold(gang.scarce))

    def _refresh_later(self) -> None:
        if self._waitlist.outdated and self not in self._partition.timers:
            self._partition.timers.set(self, REFRESH_SECONDS, self._refresh)

    def _refresh(self) -> None:
        for lane in list(islice(self._waitlist.outdated, REFRESHED_AT_ONCE)):
            self._partition.backlog.wake(lane)
        self._refresh_later()


def _is_within(account: Account, ask: Ask | None) -> bool:
    return bool(ask and ask.app and not account.obstacle(ask.app, ask.resources))
