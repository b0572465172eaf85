"""Decides which waiting jobs get a reservation.

Jobs of one queue that wait for the same kind of node, or for the same quota, form a line. Only the first of a line gets
a reservation, as reserved capacity stands idle: the next one gets its own when the first starts.
"""

from functools import partial
from heapq import nsmallest
from itertools import islice

import msgspec

from shim.core.actions.action import Action, Attempt
from shim.core.actions.allocate import Refused, place
from shim.core.actions.backfill.overtaking import passed_over, record_start, reserved_ahead, would_pass
from shim.core.actions.backfill.reserving import Reserving
from shim.core.actions.backfill.upkeep import Line, Upkeep
from shim.core.partition import Partition
from shim.core.queueing.classes import ClassClosed, EquivalenceClass
from shim.core.queueing.order import ask_rank
from shim.core.state.accounts import Account
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import (
    AskGone,
    Configured,
    ReservationChanged,
    Scheduled,
    Synced,
)
from shim.core.state.pod_groups import Gang, pod_group_of
from shim.core.state.queues import Queue
from shim.core.state.reservations import Reason, Reservation
from shim.util.ranking import Rank, Ranking

WAIT_SECONDS = 30.0
# In the whole cluster. A job of a higher priority takes the place of the lowest.
MAX_RESERVATIONS = 16
# A job for which nothing could be reserved is not weighed again for so long.
RETRY_SECONDS = 60.0
# After each placement, so many lines of other queues are checked for a job that it passed over.
LINES_CHECKED = 4
# After a restart, so many of the jobs that have waited longest are checked before anything is placed.
JOBS_RECOVERED = 64

_QUOTA_CAUSES = ("queue-max", "limit-max")


class Backfill(Action):
    def __init__(self, partition: Partition) -> None:
        super().__init__(partition)
        self._upkeep = Upkeep(partition)
        self._lines: dict[Line, Ranking[EquivalenceClass]] = {}  # of the jobs without a reservation
        self._line_of: dict[EquivalenceClass, Line] = {}
        self._stale: dict[Line, None] = {}
        self._ripe: dict[Queue, dict[Line, None]] = {}  # their first jobs have waited long enough
        self._retry_at: dict[EquivalenceClass, float] = {}
        self._gives_way = False
        self._ended_at = 0.0  # when a pod last left a node
        self._just_ended = False
        self._synced_at = 0.0
        self._recovering: list[EquivalenceClass] = []
        bus = partition.bus
        bus.on(Scheduled, self._note_start)
        bus.on(AskGone, self._note_end)
        bus.on(ReservationChanged, self._note_reservation)
        bus.on(ClassClosed, self._forget)
        bus.on(Configured, lambda _: self._retry_at.clear())
        bus.on(Synced, self._note_sync)

    def run(self, attempt: Attempt) -> None:
        eclass, ask = attempt.eclass, attempt.ask
        line = _line_for(attempt.group.app, ask, attempt.obstacle)
        own = self.partition.reservations.of(ask)
        if own and own.reason is Reason.BACKFILL:
            if not own.placeholders and line != own.line:
                self._upkeep.redo(own, line)  # it has that quota now, and keeps it if it lacks another or nodes
            elif own.placeholders and len(own.placeholders) != len(attempt.group.unplaced()):
                self._upkeep.redo(own, own.line)
            own = self.partition.reservations.of(ask)
        is_served = own is not None and own.ready
        if self._line_of.get(eclass) != line or is_served:
            self._leave_line(eclass)
        if line and eclass.size and not is_served and self._retry_at.get(eclass, 0.0) <= self.partition.timers.now:
            self._join_line(eclass, line)
            self._stale[line] = None

    def resume(self) -> int:
        if self._recovering:
            return self._recover(self._recovering.pop())
        if cost := self._upkeep.follow_freed_nodes():
            return cost
        if self._gives_way:
            # So that a crowd of jobs for which nothing can be reserved holds up no other work.
            self._gives_way = False
            if self._upcoming():
                return 0
        # Work that is tried only to bring its reason up to date passes nobody over.
        if self._ripe and (upcoming := self._upcoming()) and (self._just_ended or upcoming.diagnosis is None):
            self._just_ended = False
            self._stale.update(self._ripe.pop(upcoming.queue, ()))
        while self._stale:
            line = next(iter(self._stale))
            del self._stale[line]
            if cost := self._review(line):
                return cost
        return 0

    def _review(self, line: Line) -> int:
        partition = self.partition
        self._set_ripe(line, False)
        if (eclass := self._first(line)) is None:
            return 0
        ask, others = eclass.head()[1], self._upkeep.reservations()
        if any(other.line == line and other.priority >= ask.priority for other in others):
            return 0
        if not line.repairs and (left := round(ask.created + WAIT_SECONDS - partition.timers.now, 3)) > 0:
            partition.timers.set(line, left, partial(self._stale.__setitem__, line, None))
            return 0
        lowest = min(reversed(others), key=lambda other: other.priority) if len(others) >= MAX_RESERVATIONS else None
        if (lowest and lowest.priority >= ask.priority) or not (line.repairs or self._is_passed_over(eclass)):
            self._set_ripe(line, True)
            return 0
        self._leave_line(eclass)
        return self._open(eclass, line, lowest)

    def _open(self, eclass: EquivalenceClass, line: Line, lowest: Reservation | None) -> int:
        """`lowest` gives way to it."""
        partition, ask = self.partition, eclass.head()[1]
        reservation = partition.reservations.open(ask, Reason.BACKFILL, partition.timers.now)
        reservation.line, reservation.rank = line, partition.backlog.rank(eclass)
        reservation.usage = tuple(map(partition.backlog.usage_rank, line.queue.lineage))
        reserving = Reserving(partition, self._upkeep.timeline, reservation, ask)
        if self._upkeep.reserve(line, reservation, reserving, ask):
            partition.reservations.make_ready(reservation)
            if not isinstance(reservation.holder, Gang):
                partition.backlog.requeue(eclass)  # the rest of the class comes back in line when it is refused
            if lowest:
                partition.reservations.close(lowest)
        else:
            partition.reservations.close(reservation)
            self._retry_at[eclass], self._gives_way = partition.timers.now + RETRY_SECONDS, True
            partition.timers.set((Line, eclass), RETRY_SECONDS, partial(self._rejoin, eclass, line))
        return reserving.cost

    def _recover(self, eclass: EquivalenceClass) -> int:
        """After a restart, an older application's pods would take what was freed for the job before its turn came."""
        partition, upcoming, others = self.partition, self._upcoming(), self._upkeep.reservations()
        if not (eclass.size and upcoming) or len(others) >= MAX_RESERVATIONS:
            return 1
        ask, devices = eclass.head()[1], partition.framework.devices
        group = pod_group_of(ask)
        if partition.reservations.of(ask) or not all(map(devices.prepare, group.unplaced())):
            return 1
        if not would_pass(partition, upcoming, eclass, from_any_queue=False):
            return 1
        with partition.transaction.checkpoint():
            outcome = place(partition, group, ask)
        line = _line_for(group.app, ask, outcome.misfit.diagnosis) if isinstance(outcome, Refused) else None
        cost = max(1, outcome.misfit.tries if isinstance(outcome, Refused) else len(outcome.asks))
        return cost + (self._open(eclass, line, None) if line and all(other.line != line for other in others) else 0)

    def _is_passed_over(self, eclass: EquivalenceClass) -> bool:
        """Or is about to be, for capacity that was freed while it waited. That could cost it a whole pod's lifetime."""
        if passed_over(self.partition, eclass) or reserved_ahead(self.partition, eclass, self._upkeep.reservations()):
            return True
        # What an earlier core had reserved is free now, and would go to the first pod that fits.
        restarted = self.partition.timers.now < self._synced_at + WAIT_SECONDS
        upcoming = self._upcoming() if restarted or self._ended_at > eclass.head()[1].created else None
        return bool(upcoming and would_pass(self.partition, upcoming, eclass, from_any_queue=restarted))

    def _upcoming(self) -> EquivalenceClass | None:
        return self.partition.backlog.next(self.partition.queues.root)

    def _first(self, line: Line) -> EquivalenceClass | None:
        """None while the first is about to be tried, as it may fit. It is reviewed again after that."""
        self.partition.backlog.settle()
        waiting = self._lines.get(line)
        while waiting:
            eclass = waiting.first()
            if (own := self.partition.reservations.of(eclass.head()[1])) and own.ready:
                self._leave_line(eclass)
            elif (rank := self._place_in_line(eclass)) != waiting.first_rank():
                waiting.set(eclass, rank)
            elif eclass.unschedulable and not own:
                return eclass
            else:
                self._set_ripe(line, True)
                break
        return None

    def _place_in_line(self, eclass: EquivalenceClass) -> Rank:
        """In a fifo queue it goes by how long the pods have waited, whatever the age of their applications."""
        return self.partition.backlog.rank(eclass) if eclass.queue.properties.fair else ask_rank(eclass.head()[1])

    def _set_ripe(self, line: Line, ripe: bool) -> None:
        if ripe:
            self._ripe.setdefault(line.queue, {})[line] = None
        elif (lines := self._ripe.get(line.queue)) is not None:
            lines.pop(line, None)
            if not lines:
                del self._ripe[line.queue]

    def _join_line(self, eclass: EquivalenceClass, line: Line) -> None:
        self._line_of[eclass] = line
        self._lines.setdefault(line, Ranking()).set(eclass, self._place_in_line(eclass))

    def _rejoin(self, eclass: EquivalenceClass, line: Line) -> None:
        """A job that never fits is never tried again, so it cannot wait for that. The next start has it reviewed."""
        self.partition.backlog.settle()
        if eclass.size and eclass not in self._line_of and eclass in self._retry_at:
            self._join_line(eclass, line)
            self._set_ripe(line, True)

    def _leave_line(self, eclass: EquivalenceClass) -> None:
        if line := self._line_of.pop(eclass, None):
            self._lines[line].discard(eclass)
            self._stale[line] = None
            if not self._lines[line]:
                del self._lines[line]
                self.partition.timers.cancel(line)

    def _note_start(self, event: Scheduled) -> None:
        """A line that stays ripe goes to the back, so all get their turn."""
        if event.asks and (self._lines or self.partition.reservations.lendable):
            record_start(self.partition, event.asks)
        for queue in (event.group.app.queue, *islice(self._ripe, LINES_CHECKED)) if self._ripe else ():
            self._stale.update(self._ripe.pop(queue, ()))

    def _note_end(self, event: AskGone) -> None:
        partition, ask = self.partition, event.ask
        if event.node and not ask.reservation:
            self._ended_at, self._just_ended = partition.timers.now, True
        ran = event.node and ask.app and not ask.reservation and not partition.transaction.dry
        if ran and partition.runtimes.record(ask, partition.timers.now) and ask.app and ask.app.pending:
            for other in ask.app.asks.values():
                partition.backlog.reclassify(other)

    def _note_reservation(self, event: ReservationChanged) -> None:
        reservation = event.reservation
        if isinstance(reservation.line, Line):
            self._stale[reservation.line] = None
            if reservation in self.partition.reservations.lendable and self.partition.recent_usage.orders_queues:
                for queue in list(islice(self._ripe, LINES_CHECKED)):
                    self._stale.update(self._ripe.pop(queue))
            by_rank = sorted(self._upkeep.reservations(), key=lambda each: each.rank)
            self.partition.backlog.backfilling = {each.app.queue: each.rank for each in by_rank if each.app}

    def _forget(self, event: ClassClosed) -> None:
        self._leave_line(event.eclass)
        self._retry_at.pop(event.eclass, None)
        self.partition.timers.cancel((Line, event.eclass))

    def _note_sync(self, _: Synced) -> None:
        backlog, self._synced_at = self.partition.backlog, self.partition.timers.now
        backlog.settle()
        ripe = (each for each in backlog.classes.values() if each.head()[1].created + WAIT_SECONDS <= self._synced_at)
        self._recovering = nsmallest(JOBS_RECOVERED, ripe, key=lambda each: ask_rank(each.head()[1]))[::-1]


def _line_for(app: Application, ask: Ask, obstacle: Diagnosis | None) -> Line | None:
    """None if no reservation could help."""
    if obstacle is None or (ask.urgent and ask.reservation) or (app.client_gang and ask.task_group):
        return None
    if obstacle.lacks_capacity:
        wants_devices = bool(ask.claims or ask.rules.extended_requests)
        selectors = msgspec.json.encode((ask.rules.node_selector, ask.rules.affinity.node_affinity.required))
        return Line(app.queue, None, (wants_devices, ask.required_node, selectors), ask.urgent)
    if obstacle.blocker and obstacle.blocker.code in _QUOTA_CAUSES:
        account = next(hint for hint in obstacle.blocker.hints if isinstance(hint, Account))
        return Line(app.queue, account, None, ask.urgent)
    return None
