"""Tells each waiting pod why it waits, once for each reason."""

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.core.attempts import seats_with
from shim.core.gangs.fitting import total_size
from shim.core.partition import Partition
from shim.core.queues.accounts import over_quota
from shim.core.queues.lanes import Lane
from shim.core.verdicts import Verdict
from shim.model.resources import add_into

# Where only the counts of nodes have changed, a long lane is told at most this often.
RECOUNT_SECONDS = 60.0
LONG_LANE = 100
QUOTA_CHECK_SECONDS = 1.0
# Many lanes are checked a few at a time, so that no fresh pod waits for it.
CHECKED_AT_ONCE, CHECK_PAUSE_SECONDS = 200, 0.1


class Reporter:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._unchecked: list[Lane] = []
        self._spent = False  # some quota, since that list was made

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

    def quota_spent(self, app: Application) -> None:
        """A pod that was told to wait for nodes may now wait for quota, and an autoscaler must not act for it."""
        partition = self._partition
        if partition.backlog.waitlist and any(account.max or account.max_applications for account in app.accounts):
            self._spent = True
            if self not in partition.timers:
                partition.timers.set(self, QUOTA_CHECK_SECONDS, self._wake_those_over_quota)

    def _wake_those_over_quota(self) -> None:
        backlog, timers = self._partition.backlog, self._partition.timers
        if not self._unchecked:
            self._unchecked, self._spent = list(backlog.waitlist), False
        for lane in self._unchecked[:CHECKED_AT_ONCE]:
            if lane.verdict and not lane.verdict.quota and lane.tried and self._is_over_quota(lane.tried):
                backlog.wake(lane)
        del self._unchecked[:CHECKED_AT_ONCE]
        if self._unchecked or self._spent:
            timers.set(
                self, CHECK_PAUSE_SECONDS if self._unchecked else QUOTA_CHECK_SECONDS, self._wake_those_over_quota
            )

    def _is_over_quota(self, ask: Ask) -> bool:
        size = total_size(seats_with(ask))
        add_into(size, self._partition.placer.devices.least_charge(ask))
        return bool(ask.app and over_quota(ask.app, size))

    def _tell(self, ask: Ask, verdict: Verdict) -> None:
        message = verdict.describe(ask)
        if message != ask.reported and not ask.stand_in:
            ask.reported = message
            self._partition.outbox.waiting(ask, verdict.quota, message)


def _worth_telling(lane: Lane, verdict: Verdict, now: float) -> bool:
    if lane.reported is None or lane.reported.causes != verdict.causes:
        return True
    return lane.reported != verdict and (lane.size < LONG_LANE or now - lane.reported_at >= RECOUNT_SECONDS)
