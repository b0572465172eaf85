"""Reports why each waiting pod waits, once for each reason, and where gangs' placeholders are."""

from collections import Counter

from shim.core.gangs.controller import GangReviewed
from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.reporting.within_quota import WithinQuota
from shim.core.state.accounts import is_capped
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import Allocated, AskGone, Configured
from si_proto.extensions_pb2 import GangRoom

# Where only the counts of nodes have changed, the reason of a long class is sent at most this often.
RECOUNT_SECONDS = 60.0
LARGE_CLASS = 100
# Each reason is a write, so the pods of long classes learn of a new one a few at a time, unless it is about quota.
RESENT_AT_ONCE, RESEND_SECONDS = 5, 0.25
# The pods within each quota are counted again this soon after a change, or later by this much for each one counted.
QUOTA_CHECK_SECONDS, SECONDS_PER_COUNT = 1.0, 0.005

_RESEND = "resend"


class Reporter:
    def __init__(self, partition: Partition, reports_placeholders: bool) -> None:
        self._partition = partition
        self._unsent: dict[EquivalenceClass, list[Ask]] = {}  # of the round that is under way, the next one last
        self._to_resend: dict[EquivalenceClass, None] = {}  # in a round that has yet to begin
        self._within_quota = WithinQuota(partition)
        self._check_interval = QUOTA_CHECK_SECONDS
        self._regrouped: dict[Application, None] = {}
        self._reports_placeholders = reports_placeholders
        partition.bus.on(Allocated, lambda event: self._check_quotas_later(event.ask.app))
        partition.bus.on(AskGone, lambda event: self._check_quotas_later(event.ask.app))
        partition.bus.on(Configured, lambda _: self._check_quotas())
        if reports_placeholders:
            partition.bus.on(GangReviewed, lambda event: self._regrouped.setdefault(event.gang.app))

    def report(self) -> None:
        backlog, now = self._partition.backlog, self._partition.timers.now
        backlog.settle()
        for eclass in backlog.unreported:
            diagnosis = eclass.diagnosis
            assert diagnosis
            at_once = eclass.size < LARGE_CLASS or eclass.reported is None or eclass.reported.quota != diagnosis.quota
            if news := _worth_sending(eclass, diagnosis, now):
                eclass.reported, eclass.reported_at = diagnosis, now
            if news and not at_once:
                self._to_resend[eclass] = None
                self._unsent.setdefault(eclass, [])
            for ask in eclass if news and at_once else eclass.newcomers:
                self._send(eclass, ask, diagnosis)
            eclass.newcomers.clear()
        backlog.unreported.clear()
        if self._unsent and _RESEND not in self._partition.timers:
            self._partition.timers.set(_RESEND, RESEND_SECONDS, self._resend)
        for app in self._regrouped:
            self._partition.outbox.gang_rooms[app.id] = self._placeholders_of(
                self._partition.apps.active.get(app.id, app)
            )
        self._regrouped.clear()

    def _placeholders_of(self, app: Application) -> GangRoom:
        """For a client that mirrors them as placeholder pods."""
        subgroups = (subgroup for gang in app.gangs.values() for subgroup in gang.subgroups.values())
        shown = (ask for each in subgroups for ask in each.placeholders.values() if ask.node or self._lacks_nodes(ask))
        counts = Counter((ask.task_group, ask.node.name if ask.node else "") for ask in shown)
        places = [GangRoom.Seats(task_group=name, node=node, count=count) for (name, node), count in counts.items()]
        return GangRoom(application_id=app.id, seats=places)

    def _lacks_nodes(self, ask: Ask) -> bool:
        eclass = self._partition.backlog.class_of.get(ask)
        return bool(eclass and eclass.diagnosis and not eclass.diagnosis.quota and eclass in self._within_quota)

    def _check_quotas_later(self, app: Application | None) -> None:
        timers = self._partition.timers
        if self._within_quota and app and self not in timers and is_capped(app):
            timers.set(self, self._check_interval, self._check_quotas)

    def _resend(self) -> None:
        """Classes take turns. One whose reason changes again meanwhile has another round afterwards."""
        backlog, eclass = self._partition.backlog, next(iter(self._unsent))
        unsent = self._unsent.pop(eclass)
        if not (unsent and eclass.size):
            self._to_resend.pop(eclass, None)
            unsent = list(eclass)[::-1]
        for ask in reversed(unsent[-RESENT_AT_ONCE:]):
            if eclass.diagnosis and backlog.class_of.get(ask) is eclass:
                self._send(eclass, ask, eclass.diagnosis)
        del unsent[-RESENT_AT_ONCE:]
        if unsent or eclass in self._to_resend:
            self._unsent[eclass] = unsent

    def _check_quotas(self) -> None:
        """A pod that was reported to wait for nodes may now wait for quota, or the reverse."""
        changed, counted = self._within_quota.recount()
        self._check_interval = max(QUOTA_CHECK_SECONDS, counted * SECONDS_PER_COUNT)
        for ask in changed:
            if (eclass := self._partition.backlog.class_of.get(ask)) and eclass.diagnosis and ask.app:
                self._send(eclass, ask, eclass.diagnosis)
                if self._reports_placeholders and ask.app.gangs:
                    self._regrouped[ask.app] = None

    def _send(self, eclass: EquivalenceClass, ask: Ask, diagnosis: Diagnosis) -> None:
        if ask.reservation:
            return
        if not diagnosis.quota and (cause := self._within_quota.objection(eclass, ask)):
            diagnosis = Diagnosis(cause)
            if not ask.reported:
                self._check_quotas_later(ask.app)  # it may rank before pods that were counted
        message = diagnosis.describe(ask)
        if message != ask.reported:
            ask.reported, ask.reported_at = message, self._partition.timers.now
            self._partition.outbox.waiting(ask, diagnosis.quota, message)


def _worth_sending(eclass: EquivalenceClass, diagnosis: Diagnosis, now: float) -> bool:
    if eclass.reported is None or eclass.reported.causes != diagnosis.causes:
        return True
    return eclass.reported != diagnosis and (eclass.size < LARGE_CLASS or now - eclass.reported_at >= RECOUNT_SECONDS)
