"""Allocate: place the pod group on free capacity, whole or not at all, or record why it has to wait."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from shim.core.actions.action import Action, Attempt
from shim.core.gangs.controller import GangRefused
from shim.core.gangs.fitting import Fitting, Misfit, Preferred
from shim.core.gangs.placeholders import replaceable
from shim.core.partition import Partition
from shim.core.state.applications import AppState
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause, Diagnosis
from shim.core.state.events import AskGone, Scheduled
from shim.core.state.hints import ANY_CHANGE, capacity_on
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import Gang, PodGroup, gang_of
from shim.core.state.reservations import Reservation
from shim.model.gangs import GangState

GANG_FAILED = Cause("gang-failed", "its gang did not fit in time, and has failed", quota=True)
# A gang that was refused after this many tries rests in proportion, so that it cannot take all the time.
COSTLY_TRIES = 50
REST_PER_TRY = 0.001
# A group may borrow on one reserved node for each of its pods, and on this many more.
SPARE_NODES = 8


class Placed(NamedTuple):
    asks: list[Ask]
    replaced: list[Ask]  # the gang's placeholders that made way for it


class Refused(NamedTuple):
    diagnosis: Diagnosis  # as it is reported for the waiting pods
    misfit: Misfit  # the member that found no node, and its own diagnosis


class Allocate(Action):
    def __init__(self, partition: Partition) -> None:
        super().__init__(partition)
        partition.bus.on(AskGone, self._cancel_reservation)

    def run(self, attempt: Attempt) -> None:
        outcome = place(self.partition, attempt.group, attempt.ask)
        if isinstance(outcome, Placed):
            self._commit(attempt, outcome)
        else:
            self._leave_waiting(attempt, outcome)

    def _commit(self, attempt: Attempt, placed: Placed) -> None:
        partition, group = self.partition, attempt.group
        attempt.placed, attempt.cost = True, len(placed.asks) or 1
        partition.reservations.close_all_of(group.key, served=True)
        for ask in placed.asks:
            assert ask.node
            partition.transaction.assign(ask, placed_at=partition.timers.now)
            partition.dequeue(group.app, ask)
            partition.count_allocation(group.app, ask, ask.node)
        partition.bus.emit(Scheduled(group, placed.asks, placed.replaced))

    def _leave_waiting(self, attempt: Attempt, refused: Refused) -> None:
        partition, eclass, misfit = self.partition, attempt.eclass, refused.misfit
        attempt.obstacle, attempt.cost = misfit.diagnosis, max(1, misfit.tries)
        if misfit.tries >= COSTLY_TRIES and not partition.transaction.dry:
            eclass.rests_until = partition.timers.now + misfit.tries * REST_PER_TRY
        for plugin in misfit.member.plugins:
            plugin.refused(misfit.member, misfit.diagnosis)
        if gang := gang_of(attempt.ask):
            partition.bus.emit(GangRefused(gang, eclass, misfit))
        partition.backlog.mark_unschedulable(eclass, attempt.ask, refused.diagnosis, misfit.diagnosis)

    def _cancel_reservation(self, event: AskGone) -> None:
        """Nothing stays reserved for a pod that has gone, or for a gang without pods."""
        reservations, gang = self.partition.reservations, gang_of(event.ask)
        if reservations.by_holder:
            reservations.close_all_of(event.ask.key)
            if gang and not gang.pods:
                reservations.close_all_of(gang)


def place(partition: Partition, group: PodGroup, ask: Ask) -> Placed | Refused:
    """Allocates the group's asks in the transaction, or none of them. `ask` is the one whose turn it is."""
    app, reservations = group.app, partition.reservations
    client_gang = app.client_gang
    failed = app.state is AppState.FAILING or (app.gangs and (gang := gang_of(ask)) and gang.state is GangState.FAILED)
    if cause := GANG_FAILED if failed else client_gang and client_gang.obstacle(app, ask):
        return Refused(Diagnosis(cause), Misfit(ask, Diagnosis(cause)))
    if app.gangs or client_gang or reservations.lendable or ask.key in reservations.by_holder:
        return _place_among_reservations(partition, group, ask)
    found = partition.find(app, ask)
    if isinstance(found, Diagnosis):
        return Refused(found, Misfit(ask, found))
    partition.transaction.allocate(ask, *found)
    return Placed([ask], [])


def _place_among_reservations(partition: Partition, group: PodGroup, ask: Ask) -> Placed | Refused:
    """The group uses its own reservation, and those that it does not delay. Only then does it use ones it outranks."""
    reservations, asks, now = partition.reservations, group.unplaced(), partition.timers.now
    own = reservations.by_holder.get(group.key)
    end = max((partition.runtimes.end(each, now) for each in asks), default=now) if reservations.lendable else now
    lent = [each for each in reservations.lent_to(end) if each is not own]
    outranked = [each for each in reservations.outranked_by(ask, own) if each not in lent]
    for replaced in replaceable(partition, ask):
        misfit = _fit(partition, group, asks, own, replaced, lent)
        if misfit and outranked:
            misfit = _fit(partition, group, asks, own, replaced, lent + outranked)
        if misfit is None:
            return Placed(asks, replaced)
    assert misfit
    diagnosis = _gang_diagnosis(group, len(asks), misfit) if isinstance(group, Gang) else misfit.diagnosis
    reserved_on = [*(own.nodes() if own and own.preempting else ()), *(each.node for each in replaced if each.node)]
    hints = (*diagnosis.extra_hints, *map(capacity_on, reserved_on))
    others = [each for each in reservations.lendable if each is not own and each not in lent + outranked]
    return Refused(replace(diagnosis, extra_hints=hints, preamble=_preamble(partition, own, others, misfit)), misfit)


def _fit(
    partition: Partition,
    group: PodGroup,
    asks: list[Ask],
    own: Reservation | None,
    replaced: list[Ask],
    borrowed: list[Reservation],
) -> Misfit | None:
    """Its own placeholders make way for good. Those that it borrows from stay, and overcommit their nodes further."""
    transaction, app = partition.transaction, group.app
    preferred: Preferred = {ask.task_group: app.client_gang.preferred_nodes(ask) for ask in asks if app.client_gang}
    nodes = dict.fromkeys(islice(_idle_nodes(partition, borrowed, asks), len(asks) + SPARE_NODES))
    lifted = [ask for node in nodes for ask in node.asks.values() if ask.reservation in borrowed]
    places = [(ask, ask.node, ask.grants) for ask in lifted if ask.node]
    with transaction.checkpoint() as checkpoint:
        for ask in (*(own.placeholders.values() if own else ()), *replaced):
            if ask.node:
                preferred.setdefault(ask.task_group, []).append(ask.node)
                transaction.deallocate(ask)
        for ask in lifted:
            transaction.deallocate(ask)
        with partition.reservations.without_quota_of([own, *borrowed] if own else borrowed):
            misfit = Fitting(partition).fit(app, asks, preferred)
        if misfit is None:
            for each in places:
                transaction.allocate(*each)
            checkpoint.commit()
    return misfit


def _idle_nodes(partition: Partition, reservations: list[Reservation], asks: list[Ask]) -> Iterator[Node]:
    """The reserved nodes on which one of the asks could run now but for the placeholders."""
    if not reservations:
        return
    framework, amounts = partition.framework, partition.amounts
    samples = {(ask.task_group, *ask.resources.items()): ask for ask in asks}.values()
    needs = [(ask, amounts.needs(ask)) for ask in samples]
    for node in dict.fromkeys(node for reservation in reservations for node in reservation.nodes()):
        if any(amounts.has_idle(node, need) and framework.admits(ask, node) for ask, need in needs):
            yield node


def _gang_diagnosis(gang: Gang, size: int, misfit: Misfit) -> Diagnosis:
    member, diagnosis = misfit.member, misfit.diagnosis
    text = f"{gang} needs room for {size} pods at once"
    if not diagnosis.quota:
        text += f" and found it for {misfit.placed}; for the next, of task group {member.task_group}"
    # Another arrangement may fit after any change. The backlog drops that hint if counting shows that none can.
    hints = (gang, *diagnosis.hints, *(() if diagnosis.quota and not misfit.placed else (ANY_CHANGE,)))
    return Diagnosis(Cause("gang", f"{text}: {diagnosis.describe(member)}", hints, quota=diagnosis.quota))


def _preamble(partition: Partition, own: Reservation | None, others: list[Reservation], misfit: Misfit) -> str:
    """It names no node or time of a backfill reservation, as those change often and each reason is a write."""
    if own and own.ready:
        return f"{own.describe()}; "
    if not misfit.diagnosis.blocker and next(_idle_nodes(partition, others, [misfit.member]), None):
        return "the capacity that is free is reserved for an earlier job; "
    return ""
