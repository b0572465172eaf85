"""The life of a gang: it waits, is admitted, is kept whole while it runs, and times out.

A change to a pod only marks its leaf. The review does the rest, at a cost that does not follow the size of the gang.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

from shim.core.gangs import tree
from shim.core.gangs.fitting import Misfit
from shim.core.gangs.placeholders import Placeholders, time_left
from shim.core.gangs.saved import restore, save
from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.state.applications import Application, AppState
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import AskAdded, AskLeaving, GangChanged, Scheduled, Synced
from shim.core.state.pod_groups import Gang, Subgroup, gang_of, leaf_of
from shim.core.state.reservations import Holder
from shim.model.gangs import GANG_EVENT, GANG_TRANSITIONS, GangEvent, GangSpec, GangState
from si_proto.extensions_pb2 import GangReport, GangTransition

# Spark and Ray shrink on purpose, so the place of a member that was deleted is not reserved for long.
DELETED_SECONDS = 30.0


class GangDefined(NamedTuple):
    """An event: the client has created the gang or may have changed it."""

    app: Application
    name: str
    spec: GangSpec
    saved: bytes


class GangCounted(NamedTuple):
    """An event: the client has counted the members that ended, by task group."""

    gang: Gang
    succeeded: Mapping[str, int]
    failed: Mapping[str, int]


class GangRemoved(NamedTuple):
    gang: Gang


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
        self._stale: dict[Gang, dict[Subgroup, None]] = {}  # with the leaves that have changed
        self._standby = not partition.transaction.dry  # it may know only some of the pods, and runs no clock
        bus = partition.bus
        bus.on(GangDefined, self._defined)
        bus.on(GangCounted, self._counted)
        bus.on(GangRemoved, self._removed)
        bus.on(AskAdded, self._added)
        bus.on(AskLeaving, self._leaving)
        bus.on(GangChanged, self._changed)
        bus.on(Scheduled, self._placed)
        bus.on(GangRefused, self._refused)
        bus.on(Synced, self._synced)

    def review(self) -> None:
        """Between batches, so that a pod which is only replaced by its next revision leaves no gap."""
        while self._stale:
            gang = next(iter(self._stale))
            self._review(gang)
            del self._stale[gang]
            self._partition.bus.emit(GangReviewed(gang))

    def _review_later(self, gang: Gang, leaves: Iterable[Subgroup | None] = ()) -> None:
        self._stale.setdefault(gang.top, {}).update(dict.fromkeys(filter(None, leaves)))

    def _synced(self, _: Synced) -> None:
        self._standby = False
        for app in self._partition.apps.active.values():
            for gang in app.gangs.values():
                self._review_later(gang, gang.subgroups.values())

    def _defined(self, event: GangDefined) -> None:
        app, name, spec, saved = event
        gang = app.gangs.get(name)
        fresh = gang is None or (gang.waiting and not gang.pods)
        if gang is None or gang.spec != spec:
            if gang:
                kept = {leaf.name for leaf in spec.root.leaves()}
                self._take_apart(gang, [leaf for name, leaf in gang.subgroups.items() if name not in kept])
            gang = app.gangs[name] = gang or Gang(app, name, spec)
            gang.spec = spec
            if gang.state is GangState.NEW:
                self._move(gang, GangEvent.DEFINE, "its definition was received")
            tree.build(gang)
            for ask in app.asks.values():
                if ask.gang_name == name and gang_of(ask):
                    self._partition.backlog.reclassify(ask)
                    if not ask.reservation:
                        tree.file(gang, ask)
            self._partition.hints.announce(gang)
            self._partition.bus.emit(GangChanged(gang))
        if fresh and saved and restore(gang, saved, self._partition.timers.now):
            self._fire(gang, GangEvent.DISSOLVE, "it had timed out before the scheduler restarted")

    def _counted(self, event: GangCounted) -> None:
        for name, leaf in event.gang.subgroups.items():
            counts = event.succeeded.get(name, 0), event.failed.get(name, 0)
            if counts != (leaf.succeeded, leaf.failed):
                leaf.succeeded, leaf.failed = counts
                self._partition.hints.announce(leaf.gang)
                self._review_later(leaf.gang, [leaf])

    def _removed(self, event: GangRemoved) -> None:
        gang, partition = event.gang, self._partition
        self._take_apart(gang, gang.subgroups.values())
        self._retire(gang)
        self._move(gang, GangEvent.REMOVE, "it has no pods left, or is made anew")
        del gang.app.gangs[gang.name]
        self._stale.pop(gang, None)
        partition.outbox.gangs.pop((gang.app.id, gang.name), None)
        partition.bus.emit(GangReviewed(gang))
        self._check_application(gang.app)

    def _take_apart(self, gang: Gang, dropped: Iterable[Subgroup]) -> None:
        for leaf in dropped:
            self._placeholders.clear(leaf)
        for group in gang.root.walk():
            self._retire_spare(group)
        for ask in list(gang.pods.values()):
            tree.unfile(gang, ask)
            self._partition.set_urgent(ask, False)
            self._partition.backlog.reclassify(ask)
        gang.short.clear()

    def _retire(self, gang: Gang) -> None:
        self._stop_waiting(gang)
        self._partition.reservations.close_all_of(gang)

    def _stop_waiting(self, gang: Gang) -> None:
        gang.waiting_since = gang.search = None
        for timer in (gang, ("turn", gang), ("search", gang)):
            self._partition.timers.cancel(timer)

    def _retire_spare(self, group: Subgroup) -> None:
        if group.spare:
            self._retire(group.spare)
            group.spare = None

    def _added(self, event: AskAdded) -> None:
        ask = event.ask
        if (gang := gang_of(ask)) and not ask.reservation:
            if leaf := tree.file(gang, ask):
                leaf.lost.pop(ask.key, None)
                if gang.waiting:
                    leaf.arrived_at = self._partition.timers.now
                elif leaf.given_up and ask.node is None and ask.created < leaf.given_up_at - 1:
                    leaf.given_up -= 1  # it was never deleted: its binding failed for so long
            self._review_later(gang, [leaf])

    def _leaving(self, event: AskLeaving) -> None:
        ask = event.ask
        if not (gang := gang_of(ask)):
            return
        leaf = leaf_of(ask) if ask.reservation else tree.unfile(gang, ask)
        if leaf and ask.reservation:
            for placeholders in (leaf.placeholders, leaf.unreserved, leaf.former_nodes):
                placeholders.pop(ask.key, None)
        elif leaf and ask.node and gang.admitted:
            leaf.lost[ask.key] = ask, ask.node
        for group in leaf.lineage if leaf else ():
            if group.spec.topology:
                self._partition.hints.announce(group)
        if gang.waiting and not ask.reservation:
            self._partition.hints.announce(gang)
        if ask.node or not ask.reservation:
            self._review_later(gang, [leaf])

    def _changed(self, event: GangChanged) -> None:
        """A waiting gang has one reservation for all its pods, and any other gang one for each."""
        gang = event.gang
        self._partition.transaction.preserve(gang.app)
        for ask in list(gang.pods.values()):
            tree.file(gang, ask)
        self._review_later(gang, gang.subgroups.values())
        if self._partition.reservations.by_holder:
            outdated: list[Holder] = [ask.key for ask in gang.asks()] if gang.waiting else [gang]
            for holder in outdated:
                self._partition.reservations.close_all_of(holder, served=gang.admitted)

    def _placed(self, event: Scheduled) -> None:
        gang = event.group if isinstance(event.group, Gang) else gang_of(event.asks[0])
        if gang is None:
            return
        for ask in event.asks:
            leaf = leaf_of(ask) if ask.reservation else tree.file(gang, ask)
            if leaf and ask.reservation:
                del leaf.unreserved[ask.key]
            self._review_later(gang, [leaf])
        if gang.waiting:
            self._forget_last_run(gang)
            self._admit(gang, self._partition.timers.now, "all of its members fit")
            self._notify(gang, f"{gang} has capacity for all of its members")
        elif event.replaced and (leaf := leaf_of(event.asks[0])):
            leaf.counts["replaced"] += 1
            for placeholder in event.replaced:
                self._placeholders.remove(placeholder)

    def _refused(self, event: GangRefused) -> None:
        gang, eclass, misfit = event
        leaf = leaf_of(misfit.member)
        self._partition.bus.emit(GangReviewed(gang))
        if gang.waiting:
            if not (leaf and gang.has_spares and self._tries_other_children(gang, leaf)):
                self._run_clock(gang, misfit)
        elif eclass.urgent and leaf and not misfit.member.reservation:
            unready = misfit.diagnosis.blocker is not None and not misfit.diagnosis.quota
            for ask in [ask for ask in eclass if (ask.key in leaf.unready) != unready]:
                if unready:
                    leaf.unready[ask.key] = None
                else:
                    del leaf.unready[ask.key]
                self._review_later(gang, [leaf])
            if gang.must_be_whole and gang.state is GangState.RUNNING:
                self._note_break(gang)
                if not self._left(gang.broken_since, gang.repair_timeout):
                    self._release(gang)
        self._report(gang)

    def _tries_other_children(self, gang: Gang, leaf: Subgroup) -> bool:
        partition = self._partition
        outcome = None if gang in partition.reservations.by_holder else tree.give_way(partition, leaf)
        if outcome:
            self._review_later(gang)
        elif outcome is not None:
            partition.timers.set(("turn", gang), tree.TURN_SECONDS, partial(partition.hints.announce, gang))
        return bool(outcome)

    def _run_clock(self, gang: Gang, misfit: Misfit) -> None:
        """It runs while no quota holds the gang back, from the moment that one member would fit."""
        partition, timeout = self._partition, gang.timeout
        if misfit.diagnosis.quota or not timeout:
            gang.waiting_since = None
            partition.timers.cancel(gang)
            return
        if gang.waiting_since is None:
            if not (misfit.placed or self._one_would_fit(gang)):
                return
            gang.waiting_since = partition.timers.now
            outcome = "it fails" if gang.hard else "its pods go one by one"
            self._notify(gang, f"{gang} has {timeout:g} s to fit as a whole; after that {outcome}")
        if left := self._left(gang.waiting_since, timeout):
            # Then it gets one last try, which also shows whether it waits for quota by now.
            partition.timers.set(gang, left, partial(partition.hints.announce, gang))
        else:
            self._time_out(gang)

    def _left(self, since: float | None, seconds: float) -> float:
        return seconds if since is None else time_left(since, seconds, self._partition.timers.now)

    def _one_would_fit(self, gang: Gang) -> bool:
        partition = self._partition
        samples = {partition.framework.signature(ask): ask for ask in gang.unplaced()}
        return any(not isinstance(partition.find(gang.app, ask), Diagnosis) for ask in samples.values())

    def _time_out(self, gang: Gang) -> None:
        apps, app = self._partition.apps, gang.app
        message = f"{gang} did not fit as a whole within {gang.timeout:g} s"
        for leaf in gang.subgroups.values():
            leaf.counts["timed out"] += len(leaf.placeholders)
        self._notify(
            gang, message + (", and has failed" if gang.hard else "; its pods now go one by one"), warning=True
        )
        self._fire(gang, GangEvent.FAIL if gang.hard else GangEvent.DISSOLVE, message)
        if gang.name and gang.hard:
            self._report(gang, failure=message)
        elif gang.hard:
            apps.move(app, AppState.FAILING, message)
        elif not gang.name:
            apps.move(app, AppState.RESUMING, message)
            apps.move(app, AppState.ACCEPTED)

    def _review(self, gang: Gang) -> None:
        self._partition.transaction.preserve(gang.app)
        gang.shared = {claim for claim in gang.shared if claim in gang.claim_users}
        self._follow_pods(gang)
        if gang.has_spares:
            self._arrange(gang.root, gang, needed=True)
        while leaves := self._stale[gang]:
            self._stale[gang] = {}
            for leaf in leaves:
                if gang.subgroups.get(leaf.spec.name) is leaf:
                    self._review_leaf(leaf)
        for each in () if self._standby else gang.with_spares():
            self._review_clocks(each)
        self._report(gang)
        self._check_application(gang.app)

    def _check_application(self, app: Application) -> None:
        if self._partition.apps.active.get(app.id) is app:
            self._partition.apps.lost_an_ask(app)

    def _follow_pods(self, gang: Gang) -> None:
        """A gang that is found running counts as admitted, as after a restart. One that has stopped starts over."""
        running = gang.root.running
        if gang.waiting and running:
            began = min(ask.placed_at for ask in gang.pods.values() if ask.key in running)
            self._admit(gang, began, "its pods were found running")
        if gang.state is GangState.ADMITTED and running:
            self._move(gang, GangEvent.START, "one of its pods has a node")
        if not running and (gang.state is GangState.RUNNING or (gang.admitted and not gang.root.live)):
            self._start_over(gang, GangEvent.STOP, "none of its pods runs any more")

    def _arrange(self, group: Subgroup, gang: Gang, *, needed: bool) -> None:
        """Children beyond a group's minimum wait for its gang to start. Then each is a gang of its own."""
        if not group.children and (group.gang, group.needed) != (gang, needed):
            if not group.running:
                self._placeholders.clear(group)
            group.gang.short.discard(group)
            group.gang, group.needed = gang, needed
            for ask in (*group.members.values(), *group.placeholders.values()):
                self._partition.backlog.reclassify(ask)
            self._partition.hints.announce(gang)
            self._review_later(gang, [group])
        tree.rank_children(group)
        for place, child in enumerate(group.children):
            if place < group.spec.min_member or not gang.admitted:
                self._retire_spare(child)
                self._arrange(child, gang, needed=needed and place < group.spec.min_member)
                continue
            if child.spare is None:
                leaves = {leaf.spec.name: leaf for leaf in child.leaves()}
                child.spare = Gang(
                    gang.app, gang.name, gang.spec, gang, leaves, has_spares=True, state=GangState.WAITING
                )
                child.spare.reason = "the rest of its gang has started"
                child.spare.root = child
            self._follow_pods(child.spare)
            self._arrange(child, child.spare, needed=True)

    def _review_leaf(self, leaf: Subgroup) -> None:
        gang, timers = leaf.gang, self._partition.timers
        gang.short.discard(leaf)
        left = self._count_absent(leaf) if gang.admitted else 0.0
        if left := self._placeholders.fill(leaf) or left:
            timers.set(leaf, left, partial(self._review_later, gang, [leaf]))
        else:
            timers.cancel(leaf)

    def _count_absent(self, leaf: Subgroup) -> float:
        """Gives up the members that have been waited for long enough. Gives the time until the next is, if one is."""
        gang, now = leaf.gang, self._partition.timers.now
        leaf.given_up = min(leaf.given_up, max(0, leaf.spec.min_member - leaf.succeeded - len(leaf.running)))
        pending = min(leaf.vacant, len(leaf.required) + len(leaf.surplus))
        failed = min(leaf.failed, leaf.vacant - pending)
        absent = max(0, leaf.vacant - pending - failed - (len(leaf.members) - len(leaf.live)))
        leaf.to_come = min(leaf.to_come, absent)
        deleted = absent - leaf.to_come
        leaf.deleted = [*leaf.deleted, *[now] * (deleted - len(leaf.deleted))][-deleted:] if deleted else []
        if self._standby:
            return 0.0
        patience = min(DELETED_SECONDS, gang.repair_timeout)
        if expired := sum(not self._left(time, patience) for time in leaf.deleted):
            del leaf.deleted[:expired]
            self._give_up(leaf, expired, "were deleted and not replaced")
        if leaf.to_come and not self._left(gang.admitted_at, gang.repair_timeout):
            leaf.to_come -= self._give_up(leaf, leaf.to_come, "did not come in time")
        if failed and not gang.must_be_whole and not self._left(gang.broken_since, gang.repair_timeout):
            failed -= self._give_up(leaf, failed, "failed and were not replaced in time")
        if failed or (pending and gang.must_be_whole):
            gang.short.add(leaf)
        if failed:
            self._note_break(gang)
        waits = [self._left(time, patience) for time in leaf.deleted[:1]]
        waits += [self._left(gang.admitted_at, gang.repair_timeout)] if leaf.to_come else []
        return min(waits, default=0.0)

    def _give_up(self, leaf: Subgroup, count: int, why: str) -> int:
        leaf.given_up, leaf.given_up_at = leaf.given_up + count, self._partition.timers.now
        leaf.counts["timed out"] += count
        self._notify(leaf.gang, f"{leaf.gang} no longer reserves capacity for {count} member(s) that {why}")
        return count

    def _note_break(self, gang: Gang) -> None:
        if gang.broken_since is None:
            gang.broken_since = self._partition.timers.now
            self._review_later(gang)

    def _review_clocks(self, gang: Gang) -> None:
        partition = self._partition
        if not (gang.waiting and gang.root.live):
            self._stop_waiting(gang)
        if not gang.short:
            gang.broken_since = None
        elif gang.broken_since is None:
            return
        elif left := self._left(gang.broken_since, gang.repair_timeout):
            partition.timers.set(gang, left, partial(self._review_later, gang, gang.subgroups.values()))
        elif gang.must_be_whole and gang.state is GangState.RUNNING:
            # Replacements that wait get one last try.
            waiting = [ask for leaf in gang.subgroups.values() if leaf in gang.short for ask in leaf.required.values()]
            for eclass in filter(None, map(partition.backlog.class_of.get, waiting)):
                partition.backlog.requeue(eclass)
            if not waiting:
                self._release(gang)
                self._review(gang.top)

    def _release(self, gang: Gang) -> None:
        """Its survivors stop holding what they cannot use, and it can start again elsewhere."""
        partition = self._partition
        message = f"{gang} could not be made whole again within {gang.repair_timeout:g} s"
        survivors = [ask for ask in gang.pods.values() if ask.node and ask.stays]
        self._notify(gang, f"{message}, so its {len(survivors)} remaining pod(s) are evicted", warning=True)
        partition.outbox.evict(survivors, message, partition.qualified_name)
        for ask in survivors:
            partition.transaction.assign(ask, preempted=True)
            partition.terminating.add(ask)
        self._start_over(gang, GangEvent.RELEASE, message)

    def _admit(self, gang: Gang, began: float, reason: str) -> None:
        """Of one that began long ago, the members that are missing have more likely been deleted than never come."""
        gang.admitted_at = began
        for leaf in gang.subgroups.values():
            leaf.to_come = leaf.spec.min_member if self._left(began, gang.repair_timeout) else 0
            for placeholder in list(leaf.unreserved.values()):
                self._placeholders.remove(placeholder)
        self._fire(gang, GangEvent.ADMIT, reason)

    def _start_over(self, gang: Gang, event: GangEvent, reason: str) -> None:
        for leaf in gang.subgroups.values():
            self._placeholders.clear(leaf)
        self._forget_last_run(gang)
        self._fire(gang, event, reason)

    def _forget_last_run(self, gang: Gang) -> None:
        gang.waiting_since = gang.broken_since = None
        for leaf in gang.subgroups.values():
            leaf.given_up, leaf.deleted = 0, []

    def _fire(self, gang: Gang, event: GangEvent, reason: str) -> None:
        """For the events that change whether it is placed whole."""
        partition = self._partition
        self._move(gang, event, reason)
        partition.timers.cancel(gang)
        for ask in gang.asks():
            partition.backlog.reclassify(ask)
        for leaf in gang.subgroups.values():
            for ask in leaf.required.values():
                partition.set_urgent(ask, gang.admitted)
        partition.bus.emit(GangChanged(gang))

    def _move(self, gang: Gang, event: GangEvent, reason: str) -> None:
        sources, target = GANG_TRANSITIONS[event]
        if gang.state not in sources:
            raise ValueError(f"{gang}: {event} is illegal in state {gang.state} ({reason})")
        if not gang.parent:
            step = GangTransition(gang=gang.id, event=event, source=gang.state, target=target, cause=reason)
            self._partition.outbox.gang_transitions.append(step)
        gang.state, gang.reason = target, reason

    def _report(self, gang: Gang, failure: str = "") -> None:
        gang, outbox = gang.top, self._partition.outbox
        if not self._standby and ((saved := save(gang)) != gang.saved or failure):
            key = gang.app.id, gang.name
            report = outbox.gangs.setdefault(key, GangReport(application_id=gang.app.id, gang=gang.name))
            report.saved = gang.saved = saved
            report.failure = failure or report.failure

    def _notify(self, gang: Gang, message: str, *, warning: bool = False) -> None:
        """One event for the gang, on its first pod. Each pod is told on its own why it waits."""
        if first := min(gang.pods.values(), key=_seniority, default=None):
            self._partition.outbox.notice(first, GANG_EVENT, message, warning=warning)


def _seniority(ask: Ask) -> tuple[bool, int]:
    return not ask.originator, ask.arrival
