"""The scheduling pass: wake what may have been helped, take the next ask, place it or park its lane."""

import msgspec

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.core.intake.asks import write_allocation
from shim.core.partition import Partition
from shim.core.queues.lanes import Lane
from shim.core.verdicts import Verdict
from shim.core.wakes import ROOM

# Where only the counts of nodes have changed, a long lane is told at most this often.
RECOUNT_SECONDS = 60.0
LONG_LANE = 100
# With more roomier nodes than this, trying the ask is cheaper than checking each.
MAX_ROOM_CHECKS = 32


class Scheduler:
    def __init__(self, partition: Partition, registration: str) -> None:
        self._partition, self._registration = partition, registration
        self.sequence = 0  # of the last request applied
        self.decisions = 0
        self.attempts = 0

    def step(self) -> bool:
        """Try one ask. False if none is worth trying."""
        partition = self._partition
        self._wake()
        lane = partition.backlog.next(partition.queues.root)
        if lane is None:
            return False
        self.attempts += 1
        app, ask = lane.head()
        found = partition.find(app, ask)
        if isinstance(found, Verdict):
            partition.backlog.park(lane, ask, found)
            for rule in ask.concerns:
                rule.refused(ask, found)
        else:
            partition.ledger.place(ask, *found)
            self._announce(app, ask)
        return True

    def report_waiting(self) -> None:
        backlog, now = self._partition.backlog, self._partition.timers.now
        backlog.settle()
        for lane in backlog.unreported:
            verdict = lane.verdict
            assert verdict
            everyone = _worth_telling(lane, verdict, now)
            if everyone:
                lane.reported, lane.reported_at = verdict, now
            for ask in lane if everyone else lane.newcomers:
                self._report(ask, verdict)
            lane.newcomers.clear()
        backlog.unreported.clear()

    def _report(self, ask: Ask, verdict: Verdict) -> None:
        message = verdict.describe(ask)
        if message != ask.reported:
            ask.reported = message
            self._partition.outbox.waiting(ask, verdict.quota, message)

    def _wake(self) -> None:
        partition = self._partition
        backlog = partition.backlog
        topics, roomier = partition.wakes.take()
        for topic in topics:
            for lane in backlog.waitlist.waiting_on(topic):
                backlog.wake(lane)
        has_room = partition.placer.fit.has_room
        for lane in backlog.waitlist.waiting_on(ROOM) if roomier else ():
            ask = lane.tried
            if not ask or len(roomier) > MAX_ROOM_CHECKS or any(node.open and has_room(ask, node) for node in roomier):
                backlog.wake(lane)

    def _announce(self, app: Application, ask: Ask) -> None:
        """The ask has been placed for good."""
        partition, node = self._partition, ask.node
        assert node
        partition.backlog.remove(app, ask)
        partition.count_allocation(app, ask, node)
        message = write_allocation(ask, partition.qualified_name)
        if ask.revision:
            self.decisions += 1
            decision = message.decision
            decision.number, decision.registration, decision.sequence = (
                self.decisions,
                self._registration,
                self.sequence,
            )
            decision.revision, decision.node_uid = ask.revision, node.facts.uid
            for name, grant in ask.grants.items():
                decision.grants[name] = msgspec.json.encode(grant)
        partition.outbox.allocations.append(message)


def _worth_telling(lane: Lane, verdict: Verdict, now: float) -> bool:
    if lane.reported is None or lane.reported.causes != verdict.causes:
        return True
    return lane.reported != verdict and (lane.size < LONG_LANE or now - lane.reported_at >= RECOUNT_SECONDS)
