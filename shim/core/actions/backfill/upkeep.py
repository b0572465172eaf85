"""Fills a backfill reservation, and keeps it true until its job starts: it is moved or made again as things change."""

from collections.abc import Container, Hashable
from functools import partial
from typing import NamedTuple

from shim.core.actions.backfill.reserving import Reserving
from shim.core.actions.backfill.timeline import GRACE_SECONDS, NEVER, UNKNOWN, Timeline
from shim.core.gangs.search import could_ever_fit
from shim.core.partition import Partition
from shim.core.state.accounts import Account
from shim.core.state.asks import Ask, is_driver
from shim.core.state.events import AskAdded, AskGone, CapacityFreed, Configured, ReservationChanged, Scheduled
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import Gang, pod_group_of, topology_of
from shim.core.state.queues import Queue
from shim.core.state.reservations import Reason, Reservation
from shim.model.resources import Resources

# Reserved quota is weighed again so long after a pod that used it has ended.
QUOTA_SECONDS = 60.0


class Line(NamedTuple):
    queue: Queue
    account: Account | None  # the quota that its jobs wait for, if they do
    nodes: Hashable  # else, what decides which nodes they could use
    repairs: bool  # its pods replace members of running gangs, so they go before all other work and need not wait


class Upkeep:
    def __init__(self, partition: Partition) -> None:
        self._partition, self.timeline = partition, Timeline(partition)
        self._freed: dict[Node, None] = {}
        self._overtaken: set[Reservation] = set()  # work that outranks them has started on their nodes
        self._served: Reservation | None = None  # that of the job which is starting
        bus = partition.bus
        bus.on(Scheduled, self._note_start)
        bus.on(AskAdded, self._note_driver)
        bus.on(AskGone, self._note_end)
        bus.on(CapacityFreed, self._note_capacity)
        bus.on(ReservationChanged, self._note_reservation)
        bus.on(Configured, self._start_afresh)

    def reserve(
        self, line: Line, reservation: Reservation, reserving: Reserving, ask: Ask, held: Container[Account] = ()
    ) -> bool:
        """A job that lacks a quota reserves it, and those it `held`. One that lacks nodes reserves all its quotas."""
        partition, group = self._partition, pod_group_of(ask)
        asks = group.unplaced()
        if not asks or not could_ever_fit(partition, asks):
            return False
        demand = partition.amounts.least_demand(asks)
        quota: dict[Account, Resources] = {
            account: {name: demand[name] for name in account.max if name in demand}
            for account in group.app.accounts
            if account.max and (line.account in (None, account) or account in held)
        }
        free_at = {account: self.timeline.quota_free_at(line.queue, account, quota[account]) for account in quota}
        if (time := max(free_at.values(), default=0.0)) == NEVER:
            return False
        if line.account:
            reservation.free_at.update(free_at.items())
            reservation.lent_until = time if time < UNKNOWN else 0.0
        elif not reserving.reserve(asks):
            return False
        partition.reservations.promise(reservation, quota)
        self._set_deadline(reservation)
        return True

    def follow_freed_nodes(self) -> int:
        if not self._freed:
            return 0
        freed, self._freed, cost = self._freed, {}, 0
        overtaken, self._overtaken = self._overtaken, set()
        for reservation in self.reservations():
            if not (reservation.placeholders and reservation in self._partition.reservations.lendable):
                continue
            if (ask := self._waiting_pod(reservation)) is None:
                continue
            reserving, before = Reserving(self._partition, self.timeline, reservation, ask), dict(reservation.free_at)
            lent_until = reservation.lent_until
            for node in freed:
                if self._partition.nodes.slots[node.index] is node:
                    reserving.improve(node)
            cost += reserving.cost - 1
            start = max(reservation.free_at.values())
            delayed = reservation in overtaken and start > max(before.values()) + 1
            if start == NEVER or delayed or self._has_better_domain(reservation, ask, freed):
                self.redo(reservation, reservation.line)
                cost += 1
            elif reservation.free_at != before:
                self._set_deadline(reservation)
                if reservation.lent_until > lent_until + 1:
                    self._offer_again(reservation)
                    cost += 1
        return cost

    def _offer_again(self, reservation: Reservation) -> None:
        """It is lent for longer than before, so work that was refused may now end in time."""
        for node in reservation.nodes():
            self._partition.hints.announce_capacity(node)
        for account in reservation.quota:
            self._partition.hints.announce(account)

    def _has_better_domain(self, reservation: Reservation, ask: Ask, freed: dict[Node, None]) -> bool:
        """A placeholder moves only within its topology domain, so now and then the whole gang is weighed again."""
        if not topology_of(ask) or reservation.free_at.keys() >= freed.keys():
            return False
        return self._partition.timers.now - reservation.since >= GRACE_SECONDS and any(reservation.free_at.values())

    def _set_deadline(self, reservation: Reservation) -> None:
        """If its job has not started well after it should have, something is stuck, and other nodes are chosen."""
        timers, start = self._partition.timers, max(reservation.free_at.values(), default=0.0)
        if start < UNKNOWN:
            timers.set(reservation, max(0.0, start - timers.now) + GRACE_SECONDS, partial(self._expire, reservation))
        else:
            timers.cancel(reservation)

    def _expire(self, reservation: Reservation) -> None:
        terminating = self._partition.terminating
        for node in reservation.nodes():
            for ask in terminating.on(node):
                terminating.discard(ask)
        self.redo(reservation, None if self._is_blocked(reservation) else reservation.line)

    def _is_blocked(self, reservation: Reservation) -> bool:
        """Whether its job waits for something that no pod's end will bring, such as a claim that is missing."""
        ask = self._waiting_pod(reservation)
        eclass = self._partition.backlog.class_of.get(ask) if ask else None
        if not (eclass and eclass.obstacle and (blocker := eclass.obstacle.blocker)):
            return False
        if blocker.code != "max-applications":
            return not blocker.quota
        running = (app for hint in blocker.hints if isinstance(hint, Account) for app in hint.running)
        return all(any(self.timeline.end(ask) == NEVER for ask in app.asks.values() if ask.node) for app in running)

    def redo(self, reservation: Reservation, line: Hashable) -> None:
        """Its holder goes straight to the front of the line, if any, so no other job takes the capacity in between."""
        partition, ask, held = self._partition, self._waiting_pod(reservation), reservation.quota
        partition.reservations.close(reservation)
        if ask and isinstance(line, Line) and not partition.reservations.of(ask):
            fresh = partition.reservations.open(ask, Reason.BACKFILL, partition.timers.now)
            fresh.line, fresh.rank, fresh.serial = line, reservation.rank, reservation.serial
            fresh.usage = reservation.usage
            if self.reserve(line, fresh, Reserving(partition, self.timeline, fresh, ask), ask, held):
                partition.reservations.make_ready(fresh)
            else:
                partition.reservations.close(fresh)

    def reservations(self) -> list[Reservation]:
        return [each for each in self._partition.reservations.lendable if each.reason is Reason.BACKFILL]

    def _waiting_pod(self, reservation: Reservation) -> Ask | None:
        holder = reservation.holder
        ask = next(iter(holder.pods.values()), None) if isinstance(holder, Gang) else self._partition.asks.get(holder)
        return ask if ask and ask.app and (isinstance(holder, Gang) or not ask.node) else None

    def _note_start(self, event: Scheduled) -> None:
        served, self._served = self._served, None
        if event.asks and self._partition.reservations.lendable:
            for reservation in self._partition.reservations.outranked_by(event.asks[0], served):
                if nodes := [ask.node for ask in event.asks if ask.node and ask.node in reservation.free_at]:
                    self._freed.update(dict.fromkeys(nodes))
                    self._overtaken.add(reservation)

    def _note_driver(self, event: AskAdded) -> None:
        """A pod that a reservation waits for may be a driver, which now waits for a pod that the reservation blocks."""
        app = event.ask.app
        if self._partition.reservations.lendable and app and app.pending == event.ask.resources:
            first = next(iter(app.asks.values()))
            for reservation in self.reservations() if first.node and is_driver(first) else ():
                if any(part is first.node or part in app.accounts for part in reservation.free_at):
                    self.redo(reservation, reservation.line)

    def _note_capacity(self, event: CapacityFreed) -> None:
        if self._partition.reservations.lendable:
            self._freed.update(dict.fromkeys(event.nodes))

    def _note_end(self, event: AskGone) -> None:
        """The quota that a reservation lacks may be free sooner now, or have gone to a higher priority for good."""
        timers, app = self._partition.timers, event.ask.app
        if event.node and app and not event.ask.reservation and not self._partition.transaction.dry:
            for reservation in self.reservations():
                timer = (Account, reservation)
                if not reservation.free_at.keys().isdisjoint(app.accounts) and timer not in timers:
                    timers.set(timer, QUOTA_SECONDS, partial(self.redo, reservation, reservation.line))

    def _note_reservation(self, event: ReservationChanged) -> None:
        reservation = event.reservation
        if event.served:
            self._served = reservation
        if isinstance(reservation.line, Line) and reservation not in self._partition.reservations.lendable:
            self._partition.timers.cancel(reservation)
            self._partition.timers.cancel((Account, reservation))

    def _start_afresh(self, _: Configured) -> None:
        """Accounts have changed. A job whose quota is gone is tried again like any other."""
        for reservation in self.reservations():
            line, app = reservation.line, reservation.app
            stands = isinstance(line, Line) and app and line.account in (None, *app.accounts)
            self.redo(reservation, line if stands else None)
