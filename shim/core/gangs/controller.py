"""The life of a gang: it waits, is admitted, is kept whole while it runs, and times out."""

from functools import partial
from typing import NamedTuple

from shim.core.gangs.fitting import Misfit
from shim.core.gangs.placeholders import Placeholders, with_rules_of
from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.state.applications import AppState
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import AskAdded, AskLeaving, GangChanged, Scheduled
from shim.core.state.pod_groups import Gang, GangEvent, GangState, Subgroup, gang_of, subgroup_of
from shim.core.state.reservations import Holder, shared_claims
from shim.model.gangs import GANG_EVENT

# Pods that are created together arrive one by one. For so long, the rest are taken to have the rules of the first.
ARRIVAL_SECONDS = 1.0


class GangRefused(NamedTuple):
    """An event: the gang did not fit, or one of its pods that goes by itself did not."""

    gang: Gang
    eclass: EquivalenceClass
    misfit: Misfit


class GangReviewed(NamedTuple):
    """An event: its placeholders may have changed."""

    gang: Gang


class GangController:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._placeholders = Placeholders(partition)
        self._stale: dict[Gang, None] = {}
        bus = partition.bus
        bus.on(AskAdded, self._added)
        bus.on(AskLeaving, self._leaving)
        bus.on(GangChanged, self._changed)
        bus.on(Scheduled, self._placed)
        bus.on(GangRefused, self._refused)

    def review(self) -> None:
        """Between batches, so that a pod which is only replaced by its next revision leaves no gap."""
        while self._stale:
            gang = next(iter(self._stale))
            self._review(gang)
            del self._stale[gang]
            self._partition.bus.emit(GangReviewed(gang))

    def _review_later(self, gang: Gang) -> None:
        self._stale[gang] = None

    def _added(self, event: AskAdded) -> None:
        ask = event.ask
        if (gang := gang_of(ask)) and not ask.reservation:
            gang.pods[ask.key] = ask
            if subgroup := gang.subgroups.get(ask.task_group):
                subgroup.members[ask.key] = ask
                if gang.waiting and with_rules_of(ask, subgroup.spec.rules) != subgroup.spec.rules:
                    self._partition.timers.set(subgroup, ARRIVAL_SECONDS, partial(self._review_later, gang))
            self._review_later(gang)

    def _leaving(self, event: AskLeaving) -> None:
        ask = event.ask
        if gang := gang_of(ask):
            gang.pods.pop(ask.key, None)
            if subgroup := gang.subgroups.get(ask.task_group):
                (subgroup.placeholders if ask.reservation else subgroup.members).pop(ask.key, None)
                subgroup.unready.pop(ask.key, None)
                if subgroup.spec.topology:
                    self._partition.hints.announce(subgroup)
            if ask.node or not ask.reservation:
                self._review_later(gang)

    def _changed(self, event: GangChanged) -> None:
        """A waiting gang has one reservation for all its pods, and any other gang one for each."""
        gang = event.gang
        self._review_later(gang)
        if self._partition.reservations.by_holder:
            outdated: list[Holder] = [ask.key for ask in gang.asks()] if gang.waiting else [gang]
            for holder in outdated:
                self._partition.reservations.close_all_of(holder, served=gang.admitted)

    def _placed(self, event: Scheduled) -> None:
        gang = event.group if isinstance(event.group, Gang) else gang_of(event.asks[0])
        if gang is None or not (gang.waiting or gang.admitted):
            return
        if gang.waiting:
            self._fire(gang, GangEvent.ADMIT, "all of its members fit")
            self._notify(gang, f"{gang} has room for all of its members")
        elif not (ask := event.asks[0]).reservation and (subgroup := subgroup_of(ask)):
            self._replace(gang, subgroup, event.replaced)
        if gang.state is GangState.ADMITTED and any(not ask.reservation for ask in event.asks):
            gang.fire(GangEvent.START, self._partition.timers.now, "one of its pods was placed")
        self._partition.bus.emit(GangReviewed(gang))

    def _replace(self, gang: Gang, subgroup: Subgroup, placeholders: list[Ask]) -> None:
        """A member has taken their place."""
        if subgroup.required or subgroup.placeholders:
            subgroup.counts["replaced"] += bool(placeholders)
            for placeholder in placeholders:
                self._placeholders.remove(placeholder)
            if len(placeholders) != 1 or not subgroup.placeholders:
                self._review_later(gang)

    def _refused(self, event: GangRefused) -> None:
        gang, eclass, misfit = event
        self._partition.bus.emit(GangReviewed(gang))
        if gang.waiting:
            gang.scarce = misfit.scarce
            self._run_clock(gang, misfit)
        elif eclass.urgent and not misfit.member.reservation and (subgroup := subgroup_of(misfit.member)):
            unready = misfit.diagnosis.blocker is not None and not misfit.diagnosis.quota
            for ask in [ask for ask in eclass if (ask.key in subgroup.unready) != unready]:
                if unready:
                    subgroup.unready[ask.key] = None
                else:
                    del subgroup.unready[ask.key]
                self._review_later(gang)

    def _run_clock(self, gang: Gang, misfit: Misfit) -> None:
        """It runs while no quota holds the gang back, from the moment that one member would fit."""
        if misfit.diagnosis.quota:
            self._stop_clock(gang)
        elif gang.overdue:
            self._time_out(gang)
        elif gang not in self._partition.timers and (misfit.placed or self._one_would_fit(gang)):
            self._start_clock(gang)
            outcome = "it fails" if gang.hard else "its pods go one by one"
            self._notify(gang, f"{gang} has {gang.timeout:g} s to fit as a whole; after that {outcome}")

    def _start_clock(self, gang: Gang) -> None:
        self._partition.timers.set(gang, gang.timeout, partial(self._run_out, gang))

    def _run_out(self, gang: Gang) -> None:
        """The review gives a waiting gang one last try, which also shows whether it waits for quota by now."""
        gang.overdue = True
        self._review_later(gang)

    def _stop_clock(self, gang: Gang) -> None:
        gang.overdue = False
        self._partition.timers.cancel(gang)

    def _one_would_fit(self, gang: Gang) -> bool:
        partition = self._partition
        samples = {partition.framework.signature(ask): ask for ask in gang.unplaced()}
        return any(not isinstance(partition.find(gang.app, ask), Diagnosis) for ask in samples.values())

    def _review(self, gang: Gang) -> None:
        partition, app = self._partition, gang.app
        partition.transaction.preserve(app)
        live = [ask for ask in gang.pods.values() if ask.stays]
        self._follow_pods(gang, live=bool(live), running=any(ask.node for ask in live))
        gang.shared &= {entry.claim for ask in gang.pods.values() for entry in ask.claims}
        gang.shared |= shared_claims(live)
        gang.scarce = ()
        wanted = bool(live) and (gang.waiting or gang.admitted)
        for subgroup in gang.subgroups.values():
            self._placeholders.fill(gang, subgroup, wanted=wanted)
        reserves = any(subgroup.placeholders for subgroup in gang.subgroups.values())
        if not wanted or (gang.admitted and not reserves):
            self._stop_clock(gang)
        elif gang.admitted and gang not in partition.timers:
            self._start_clock(gang)
        if gang.waiting:
            partition.hints.announce(gang)
        if not gang.pods and partition.apps.active.get(app.id) is app:
            partition.apps.lost_an_ask(app)

    def _follow_pods(self, gang: Gang, *, live: bool, running: bool) -> None:
        """A gang that is found running counts as admitted, as after a restart. One that has stopped starts over."""
        if gang.waiting and running:
            self._fire(gang, GangEvent.ADMIT, "its pods were found running")
        if gang.state is GangState.ADMITTED and running:
            gang.fire(GangEvent.START, self._partition.timers.now, "one of its pods has a node")
        if not running and (gang.state is GangState.RUNNING or (gang.admitted and not live)):
            for subgroup in gang.subgroups.values():
                self._placeholders.clear(subgroup)
            self._fire(gang, GangEvent.STOP, "none of its pods runs any more")
        elif gang.admitted and gang.overdue:
            self._give_up_absent(gang)

    def _time_out(self, gang: Gang) -> None:
        apps, app = self._partition.apps, gang.app
        message = f"{gang} did not fit as a whole within {gang.timeout:g} s"
        for subgroup in gang.subgroups.values():
            subgroup.counts["timed out"] += len(subgroup.placeholders)
        if gang.hard:
            apps.move(app, AppState.FAILING, message)
            self._notify(gang, f"{message}, and has failed", warning=True)
        else:
            apps.move(app, AppState.RESUMING, message)
            apps.move(app, AppState.ACCEPTED)
            self._notify(gang, f"{message}; its pods now go one by one", warning=True)
        self._fire(gang, GangEvent.FAIL if gang.hard else GangEvent.DISSOLVE, message)

    def _give_up_absent(self, gang: Gang) -> None:
        absent = 0
        for subgroup in gang.subgroups.values():
            missing = max(0, subgroup.size - subgroup.succeeded - len(subgroup.members))
            subgroup.size -= missing
            subgroup.counts["timed out"] += missing
            absent += missing
        gang.overdue = False
        if absent:
            self._notify(gang, f"{gang} gives up the room of {absent} member(s) that did not come in time")

    def _fire(self, gang: Gang, event: GangEvent, reason: str) -> None:
        """For the events that change whether it is placed whole."""
        gang.fire(event, self._partition.timers.now, reason)
        self._stop_clock(gang)
        for ask in gang.asks():
            self._partition.backlog.reclassify(ask)
        self._partition.bus.emit(GangChanged(gang))

    def _notify(self, gang: Gang, message: str, *, warning: bool = False) -> None:
        """One event for the gang, on its first pod. Each pod is told on its own why it waits."""
        first = min(gang.pods.values(), key=lambda ask: (not ask.originator, ask.arrival))
        self._partition.outbox.notice(first, GANG_EVENT, message, warning=warning)
