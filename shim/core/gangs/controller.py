"""Follows the definitions and the pods of gangs, and keeps each gang's state, placeholders and clocks up to date.

A change to a pod only marks its leaf. The review does the rest, at a cost that does not follow the size of the gang.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

from shim.core.gangs import tree
from shim.core.gangs.fitting import Misfit
from shim.core.gangs.placeholders import Placeholders
from shim.core.gangs.timeouts import Timeouts
from shim.core.gangs.transitions import Transitions, restore
from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.state.applications import Application
from shim.core.state.events import AskAdded, AskLeaving, GangChanged, Scheduled, Synced
from shim.core.state.pod_groups import Gang, Subgroup, gang_of, leaf_of
from shim.core.state.reservations import Holder
from shim.model.gangs import GangEvent, GangSpec, GangState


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
        self._transitions = Transitions(partition, self._placeholders)
        self._timeouts = Timeouts(partition, self._transitions, self._review_later)
        bus = partition.bus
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
            if not self._stale[gang]:  # a release calls for another review
                del self._stale[gang]
                self._partition.bus.emit(GangReviewed(gang))

    def _review_later(self, gang: Gang, leaves: Iterable[Subgroup | None] = ()) -> None:
        self._stale.setdefault(gang.top, {}).update(dict.fromkeys(filter(None, leaves)))

    def _synced(self, _: Synced) -> None:
        self._transitions.standby = False
        for app in self._partition.apps.active.values():
            for gang in app.gangs.values():
                self._review_later(gang, gang.subgroups.values())

    def define(self, app: Application, name: str, spec: GangSpec, saved: bytes = b"") -> None:
        """The client has created the gang, or may have changed it."""
        gang = app.gangs.get(name)
        fresh = gang is None or (gang.waiting and not gang.pods)
        if gang is None or gang.spec != spec:
            if gang:
                kept = {leaf.name for leaf in spec.root.leaves()}
                self._take_apart(gang, [leaf for name, leaf in gang.subgroups.items() if name not in kept])
            gang = app.gangs[name] = gang or Gang(app, name, spec)
            gang.spec = spec
            if gang.state is GangState.NEW:
                self._transitions.move(gang, GangEvent.DEFINE, "its definition was received")
            tree.build(gang)
            for ask in app.asks.values():
                if ask.gang_name == name and gang_of(ask):
                    self._partition.backlog.reclassify(ask)
                    if not ask.reservation:
                        tree.file(gang, ask)
            self._partition.hints.announce(gang)
            self._partition.bus.emit(GangChanged(gang))
        if fresh and saved and restore(gang, saved, self._partition.timers.now):
            self._transitions.fire(gang, GangEvent.DISSOLVE, "it had timed out before the scheduler restarted")

    def count_ended(self, gang: Gang, succeeded: Mapping[str, int], failed: Mapping[str, int]) -> None:
        """The client counts the members that ended, by task group."""
        for name, leaf in gang.subgroups.items():
            counts = succeeded.get(name, 0), failed.get(name, 0)
            if counts != (leaf.succeeded, leaf.failed):
                leaf.succeeded, leaf.failed = counts
                self._partition.hints.announce(leaf.gang)
                self._review_later(leaf.gang, [leaf])

    def remove(self, gang: Gang) -> None:
        partition = self._partition
        self._take_apart(gang, gang.subgroups.values())
        self._retire(gang)
        self._transitions.move(gang, GangEvent.REMOVE, "it has no pods left, or is made anew")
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
        self._timeouts.stop(gang)
        self._partition.reservations.close_all_of(gang)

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
            self._transitions.forget_last_run(gang)
            self._transitions.admit(gang, self._partition.timers.now, "all of its members fit")
            self._transitions.notify(gang, f"{gang} has capacity for all of its members")
        elif event.replaced and (leaf := leaf_of(event.asks[0])):
            leaf.counts["replaced"] += 1
            event.asks[0].replaced_placeholder = True
            for placeholder in event.replaced:
                self._placeholders.remove(placeholder)

    def _refused(self, event: GangRefused) -> None:
        gang, eclass, misfit = event
        leaf = leaf_of(misfit.member)
        self._partition.bus.emit(GangReviewed(gang))
        if gang.waiting:
            if not (leaf and gang.has_spares and self._tries_other_children(gang, leaf)):
                self._timeouts.refused(gang, misfit)
        elif eclass.urgent and leaf and not misfit.member.reservation:
            unready = misfit.diagnosis.blocker is not None and not misfit.diagnosis.quota
            for ask in [ask for ask in eclass if (ask.key in leaf.unready) != unready]:
                if unready:
                    leaf.unready[ask.key] = None
                else:
                    del leaf.unready[ask.key]
                self._review_later(gang, [leaf])
            self._timeouts.replacement_refused(gang)
        self._transitions.report(gang)

    def _tries_other_children(self, gang: Gang, leaf: Subgroup) -> bool:
        partition = self._partition
        outcome = None if gang in partition.reservations.by_holder else tree.give_way(partition, leaf)
        if outcome:
            self._review_later(gang)
        elif outcome is not None:
            partition.timers.set(("turn", gang), tree.TURN_SECONDS, partial(partition.hints.announce, gang))
        return bool(outcome)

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
        for each in () if self._transitions.standby else gang.with_spares():
            if not (each.waiting and each.root.live):
                self._timeouts.stop(each)
            self._timeouts.review_repair(each)
        self._transitions.report(gang)
        self._check_application(gang.app)

    def _check_application(self, app: Application) -> None:
        if self._partition.apps.active.get(app.id) is app:
            self._partition.apps.lost_an_ask(app)

    def _follow_pods(self, gang: Gang) -> None:
        """A gang that is found running counts as admitted, as after a restart. One that has stopped starts over."""
        running = gang.root.running
        if gang.has_pods != bool(gang.root.live):
            gang.has_pods = not gang.has_pods
            self._review_later(gang, gang.subgroups.values())
        if gang.waiting and running:
            began = min(ask.placed_at for ask in gang.pods.values() if ask.key in running)
            self._transitions.admit(gang, began, "its pods were found running")
        if gang.state is GangState.ADMITTED and running:
            self._transitions.move(gang, GangEvent.START, "one of its pods has a node")
        if not running and (gang.state is GangState.RUNNING or (gang.admitted and not gang.root.live)):
            self._transitions.start_over(gang, GangEvent.STOP, "none of its pods runs any more")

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
                child.spare = tree.spare_gang(gang, child)
            self._follow_pods(child.spare)
            self._arrange(child, child.spare, needed=True)

    def _review_leaf(self, leaf: Subgroup) -> None:
        gang, timers = leaf.gang, self._partition.timers
        gang.short.discard(leaf)
        left = self._timeouts.count_absent(leaf) if gang.admitted else 0.0
        if left := self._placeholders.fill(leaf) or left:
            timers.set(leaf, left, partial(self._review_later, gang, [leaf]))
        else:
            timers.cancel(leaf)
