"""Tells each waiting pod why it waits, once for each reason."""

from shim.core.asks import Ask
from shim.core.partition import Partition
from shim.core.queues.lanes import Lane
from shim.core.verdicts import Verdict

# Where only the counts of nodes have changed, a long lane is told at most this often.
RECOUNT_SECONDS = 60.0
LONG_LANE = 100


class Reporter:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition

    def report(self) -> None:
        backlog, now = self._partition.backlog, self._partition.timers.now
        backlog.settle()
        for lane in backlog.unreported:
            verdict = lane.verdict
            assert verdict
            everyone = _worth_telling(lane, verdict, now)
            if everyone:
                lane.reported, lane.reported_at = verdict, now
            for ask in lane if everyone else lane.newcomers:
                self._tell(ask, verdict)
            lane.newcomers.clear()
        backlog.unreported.clear()

    def _tell(self, ask: Ask, verdict: Verdict) -> None:
        message = verdict.describe(ask)
        if message != ask.reported and not ask.stand_in:
            ask.reported = message
            self._partition.outbox.waiting(ask, verdict.quota, message)


def _worth_telling(lane: Lane, verdict: Verdict, now: float) -> bool:
    if lane.reported is None or lane.reported.causes != verdict.causes:
        return True
    return lane.reported != verdict and (lane.size < LONG_LANE or now - lane.reported_at >= RECOUNT_SECONDS)
