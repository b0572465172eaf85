"""Moves a gang through its states, and sends the client each step and what the next core needs to go on."""

from typing import Literal

import msgspec

from shim.core.gangs.placeholders import Placeholders, time_left
from shim.core.partition import Partition
from shim.core.state.asks import Ask
from shim.core.state.events import GangChanged
from shim.core.state.pod_groups import Gang
from shim.model.gangs import GANG_EVENT, GANG_TRANSITIONS, GangEvent, GangState
from si_proto.extensions_pb2 import GangReport, GangTransition

MAX_SAVED_BYTES = 64 << 10


class Saved(msgspec.Struct, omit_defaults=True):
    """The client stores it where users can edit it."""

    version: Literal[1]
    waiting_since: float | None = None  # in seconds since the epoch
    broken_since: float | None = None
    given_up: dict[str, int] = {}  # members, by task group
    dissolved: bool = False


def _save(gang: Gang) -> bytes:
    """Empty if there is nothing to keep."""
    given_up = {name: leaf.given_up for name, leaf in gang.subgroups.items() if leaf.given_up}
    state = Saved(1, gang.waiting_since, gang.broken_since, given_up, gang.state is GangState.DISSOLVED)
    if len(encoded := msgspec.json.encode(state)) > MAX_SAVED_BYTES:
        encoded = msgspec.json.encode(msgspec.structs.replace(state, given_up={}))
    return b"" if state == Saved(1) else encoded


def restore(gang: Gang, saved: bytes, now: float) -> bool:
    """What cannot be read is ignored, and the rest is brought into range. True if the gang had been dissolved."""
    gang.saved = saved
    try:
        state = msgspec.json.decode(saved[:MAX_SAVED_BYTES], type=Saved)
    except (ValueError, RecursionError):
        return False
    gang.waiting_since, gang.broken_since = (
        None if since is None else min(max(since, 0.0), now) for since in (state.waiting_since, state.broken_since)
    )
    for name, leaf in gang.subgroups.items():
        leaf.given_up = min(max(state.given_up.get(name, 0), 0), leaf.spec.min_member)
    return state.dissolved and not gang.must_be_whole


class Transitions:
    def __init__(self, partition: Partition, placeholders: Placeholders) -> None:
        self._partition, self._placeholders = partition, placeholders
        self.standby = not partition.transaction.dry  # the core may know only some of the pods, so no clock runs

    def admit(self, gang: Gang, began: float, reason: str) -> None:
        """Of one that began long ago, the members that are missing have more likely been deleted than never come."""
        gang.admitted_at = began
        recent = time_left(began, gang.repair_timeout, self._partition.timers.now)
        for leaf in gang.subgroups.values():
            leaf.to_come = leaf.spec.min_member if recent else 0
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
        if not self.standby and ((saved := _save(gang)) != gang.saved or failure):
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
