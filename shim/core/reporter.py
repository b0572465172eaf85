"""Tells each waiting pod why it waits, once for each reason."""

from shim.core.attempts import seats_with
from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.state.accounts import over_quota
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, total_size
from shim.core.state.diagnosis import Diagnosis
from shim.model.resources import add_into

# Where only the counts of nodes have changed, a long class is told at most this often.
RECOUNT_SECONDS = 60.0
LARGE_CLASS = 100
# Each reason is a write, so the pods of long classes learn of a new one a few at a time, unless it is about quota.
RETOLD_AT_ONCE, RETELL_SECONDS = 5, 0.25
QUOTA_CHECK_SECONDS = 1.0
# Many classes are checked a few at a time, so that no fresh pod waits for it.
CHECKED_AT_ONCE, CHECK_PAUSE_SECONDS = 200, 0.1

_RETELL = "retell"


class Reporter:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._untold: dict[EquivalenceClass, list[Ask]] = {}  # of the round that is under way, the next one last
        self._to_retell: dict[EquivalenceClass, None] = {}  # in a round that has yet to begin
        self._unchecked: list[EquivalenceClass] = []
        self._spent = False  # some quota, since that list was made

    def report(self) -> None:
        backlog, now = self._partition.backlog, self._partition.timers.now
        backlog.settle()
        for eclass in backlog.unreported:
            diagnosis = eclass.diagnosis
            assert diagnosis
            at_once = eclass.size < LARGE_CLASS or eclass.reported is None or eclass.reported.quota != diagnosis.quota
            if news := _worth_telling(eclass, diagnosis, now):
                eclass.reported, eclass.reported_at = diagnosis, now
            if news and not at_once:
                self._to_retell[eclass] = None
                self._untold.setdefault(eclass, [])
            for ask in eclass if news and at_once else eclass.newcomers:
                self._tell(ask, diagnosis)
            eclass.newcomers.clear()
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
        """Classes take turns. One whose reason changes again meanwhile has another round afterwards."""
        backlog, eclass = self._partition.backlog, next(iter(self._untold))
        untold = self._untold.pop(eclass)
        if not (untold and eclass.size):
            self._to_retell.pop(eclass, None)
            untold = list(eclass)[::-1]
        for ask in reversed(untold[-RETOLD_AT_ONCE:]):
            if eclass.diagnosis and backlog.class_of.get(ask) is eclass:
                self._tell(ask, eclass.diagnosis)
        del untold[-RETOLD_AT_ONCE:]
        if untold or eclass in self._to_retell:
            self._untold[eclass] = untold

    def _wake_those_over_quota(self) -> None:
        backlog, timers = self._partition.backlog, self._partition.timers
        if not self._unchecked:
            self._unchecked, self._spent = list(backlog.waitlist), False
        for eclass in self._unchecked[:CHECKED_AT_ONCE]:
            if eclass.diagnosis and not eclass.diagnosis.quota and eclass.tried and self._is_over_quota(eclass.tried):
                backlog.requeue(eclass)
        del self._unchecked[:CHECKED_AT_ONCE]
        if self._unchecked or self._spent:
            timers.set(
                self, CHECK_PAUSE_SECONDS if self._unchecked else QUOTA_CHECK_SECONDS, self._wake_those_over_quota
            )

    def _is_over_quota(self, ask: Ask) -> bool:
        size = total_size(seats_with(ask))
        add_into(size, self._partition.framework.devices.least_charge(ask))
        return bool(ask.app and over_quota(ask.app, size))

    def _tell(self, ask: Ask, diagnosis: Diagnosis) -> None:
        message = diagnosis.describe(ask)
        if message != ask.reported and not ask.stand_in:
            ask.reported = message
            self._partition.outbox.waiting(ask, diagnosis.quota, message)


def _worth_telling(eclass: EquivalenceClass, diagnosis: Diagnosis, now: float) -> bool:
    if eclass.reported is None or eclass.reported.causes != diagnosis.causes:
        return True
    return eclass.reported != diagnosis and (eclass.size < LARGE_CLASS or now - eclass.reported_at >= RECOUNT_SECONDS)
