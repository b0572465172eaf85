"""Moves a gang through its states, and sends the client each step and what it should save."""

from shim.core.gangs.placeholders import Placeholders, time_left
from shim.core.gangs.saved import save
from shim.core.partition import Partition
from shim.core.state.asks import Ask
from shim.core.state.events import GangChanged
from shim.core.state.pod_groups import Gang
from shim.model.gangs import GANG_EVENT, GANG_TRANSITIONS, GangEvent
from si_proto.extensions_pb2 import GangReport, GangTransition


class Transitions:
    def __init__(self, partition: Partition, placeholders: Placeholders) -> None:
        self._partition, self._placeholders = partition, placeholders
        self.standby = not partition.transaction.dry  # the core may know only some of the pods, so no clock runs

    def admit(self, gang: Gang, began: float, reason: str) -> None:
        """Of one that began long ago, the members that are missing have more likely been deleted than never come."""
        gang.admitted_at = began
        for leaf in gang.subgroups.values():
            leaf.to_come = (
                leaf.spec.min_member if time_left(began, gang.repair_timeout, self._partition.timers.now) else 0
            )
            for placeholder in list(leaf.unreserved.values()):
                self._placeholders.remove(placeholder)
        self.fire(gang, GangEvent.ADMIT, reason)

    def start_over(self, gang: Gang, event: GangEvent, reason: str) -> None:
        for leaf in gang.subgroups.values():
            self._placeholders.clear(leaf)
        self.forget_last_run(gang)
        self.fire(gang, event, reason)

    def forget_last_run(self, gang: Gang) -> None:
        gang.waiting_since = gang.broken_since = None
        for leaf in gang.subgroups.values():
            leaf.given_up, leaf.deleted = 0, []

    def fire(self, gang: Gang, event: GangEvent, reason: str) -> None:
        """For the events that change whether it is placed whole."""
        partition = self._partition
        self.move(gang, event, reason)
        partition.timers.cancel(gang)
        for ask in gang.asks():
            partition.backlog.reclassify(ask)
        for leaf in gang.subgroups.values():
            for ask in leaf.required.values():
                partition.set_urgent(ask, gang.admitted)
        partition.bus.emit(GangChanged(gang))

    def move(self, gang: Gang, event: GangEvent, reason: str) -> None:
        sources, target = GANG_TRANSITIONS[event]
        if gang.state not in sources:
            raise ValueError(f"{gang}: {event} is illegal in state {gang.state} ({reason})")
        if not gang.parent:
            step = GangTransition(gang=gang.id, event=event, source=gang.state, target=target, cause=reason)
            self._partition.outbox.gang_transitions.append(step)
        gang.state, gang.reason = target, reason

    def report(self, gang: Gang, failure: str = "") -> None:
        gang, outbox = gang.top, self._partition.outbox
        if not self.standby and ((saved := save(gang)) != gang.saved or failure):
            key = gang.app.id, gang.name
            report = outbox.gangs.setdefault(key, GangReport(application_id=gang.app.id, gang=gang.name))
            report.saved = gang.saved = saved
            report.failure = failure or report.failure

    def notify(self, gang: Gang, message: str, *, warning: bool = False) -> None:
        """One event for the gang, on its first pod. Each pod has its own reason for waiting."""
        if first := min(gang.pods.values(), key=_seniority, default=None):
            self._partition.outbox.notice(first, GANG_EVENT, message, warning=warning)


def _seniority(ask: Ask) -> tuple[bool, int]:
    return not ask.originator, ask.arrival
