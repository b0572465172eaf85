"""Tells each waiting pod why it waits, once for each reason."""

from shim.core.applications import Application
from shim.core.asks import Ask, total_size
from shim.core.attempts import seats_with
from shim.core.partition import Partition
from shim.core.queues.accounts import over_quota
from shim.core.queues.lanes import Lane
from shim.core.verdicts import Verdict
from shim.model.resources import add_into

# Where only the counts of nodes have changed, a long lane is told at most this often.
RECOUNT_SECONDS = 60.0
LONG_LANE = 100
# Each reason is a write, so the pods of long lanes learn of a new one a few at a time, unless it is about quota.
RETOLD_AT_ONCE, RETELL_SECONDS = 5, 0.25
QUOTA_CHECK_SECONDS = 1.0
# Many lanes are checked a few at a time, so that no fresh pod waits for it.
CHECKED_AT_ONCE, CHECK_PAUSE_SECONDS = 200, 0.1

_RETELL = "retell"


class Reporter:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._untold: dict[Lane, list[Ask]] = {}  # of the round that is under way, the next one last
        self._to_retell: dict[Lane, None] = {}  # in a round that has yet to begin
        self._unchecked: list[Lane] = []
        self._spent = False  # some quota, since that list was made

    def report(self) -> None:
        backlog, now = self._partition.backlog, self._partition.timers.now
        backlog.settle()
        for lane in backlog.unreported:
            verdict = lane.verdict
            assert verdict
            at_once = lane.size < LONG_LANE or lane.reported is None or lane.reported.quota != verdict.quota
            if news := _worth_telling(lane, verdict, now):
                lane.reported, lane.reported_at = verdict, now
            if news and not at_once:
                self._to_retell[lane] = None
                self._untold.setdefault(lane, [])
            for ask in lane if news and at_once else lane.newcomers:
                self._tell(ask, verdict)
            lane.newcomers.clear()
        backlog.unreported.clear()
        if self._untold and _RETELL not in self._partition.timers:
            self._partition.timers.set(_RETELL, RETELL_SECONDS, self._retell)

    def quota_spent(self, app: Application) -> None:
        """A pod that was told to wait for nodes may now wait for quota, and an autoscaler must not act for it."""
        partition = self._partition
        if partition.backlog.waitlist and any(account.max or account.max_applications for account in app.accounts):
            self._spent = True
            if self not in partition.timers:
                partition.timers.set(self, QUOTA_CHECK_SECONDS, self._wake_those_over_quota)

    def _retell(self) -> None:
        """Lanes take turns. One whose reason changes again meanwhile has another round afterwards."""
        backlog, lane = self._partition.backlog, next(iter(self._untold))
        untold = self._untold.pop(lane)
        if not (untold and lane.size):
            self._to_retell.pop(lane, None)
            untold = list(lane)[::-1]
        for ask in reversed(untold[-RETOLD_AT_ONCE:]):
            if lane.verdict and backlog.lane_of.get(ask) is lane:
                self._tell(ask, lane.verdict)
        del untold[-RETOLD_AT_ONCE:]
        if untold or lane in self._to_retell:
            self._untold[lane] = untold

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
