"""Carries out moves for a job that has waited, with pods of the queues that allow it."""

from functools import partial

from shim.core.actions.action import Action, Attempt
from shim.core.actions.consolidate.moves import Consolidation, MoveSearch
from shim.core.actions.nominations import reserve_nominated_node
from shim.core.actions.reclaim.evictions import EXIT_SECONDS, Evictions
from shim.core.actions.reclaim.rules import disabled_in
from shim.core.partition import Partition
from shim.core.queueing.classes import ClassClosed, EquivalenceClass
from shim.core.state.asks import Ask, is_driver
from shim.core.state.events import AskGone, Configured, Preempted, Scheduled
from shim.core.state.pod_groups import PodGroup, pod_group_of
from shim.core.state.queues import priority_lead
from shim.core.state.reservations import Reason, shared_claims
from shim.util.text import listed

WAIT_SECONDS = 30.0
# One search runs at a time, and then none for this long and for a time that follows its cost.
PAUSE_SECONDS, PAUSE_PER_COST = 1.0, 0.005


class Consolidate(Action):
    def __init__(self, partition: Partition) -> None:
        super().__init__(partition)
        self._waiting: dict[EquivalenceClass, int] = {}  # with how many pods had ended when it was last searched for
        self._ended = 0
        self._due = False
        self._allowed = _is_allowed_somewhere(partition)
        partition.bus.on(Configured, lambda _: setattr(self, "_allowed", _is_allowed_somewhere(partition)))
        partition.bus.on(ClassClosed, lambda event: self._waiting.pop(event.eclass, None))
        partition.bus.on(AskGone, self._note_end)
        partition.bus.on(Scheduled, self._release_destination)

    def run(self, attempt: Attempt) -> None:
        if self._allowed and attempt.obstacle and attempt.obstacle.lacks_capacity:
            self._waiting.setdefault(attempt.eclass, -1)
            self._look_later(WAIT_SECONDS + attempt.ask.created - self.partition.timers.now)

    def resume(self) -> int:
        if not self._due:
            return 0
        partition, self._due = self.partition, False
        partition.backlog.settle()
        fresh = [each for each, seen in self._waiting.items() if seen != self._ended and each.unschedulable]
        ripe = [each for each in fresh if each.head()[1].created + WAIT_SECONDS <= partition.timers.now]
        if not ripe:
            if fresh:
                self._look_later(min(each.head()[1].created for each in fresh) + WAIT_SECONDS - partition.timers.now)
            return 0
        # The job that was searched for longest ago goes first, so that hopeless ones take no other's turn.
        eclass = min(ripe, key=lambda each: (self._waiting[each], partition.backlog.position(each)))
        self._waiting[eclass], ask = self._ended, eclass.head()[1]
        search = MoveSearch(partition, pod_group_of(ask), partial(_may_move, partition.timers.now, ask))
        own = partition.reservations.of(ask)
        if not (own and own.preempting) and (found := search.run()) and found.moves:
            self._carry_out(pod_group_of(ask), ask, found)
        self._look_later(search.cost * PAUSE_PER_COST)
        return search.cost

    def _carry_out(self, group: PodGroup, ask: Ask, found: Consolidation) -> None:
        partition, reservations, now = self.partition, self.partition.reservations, self.partition.timers.now
        evictions, victims = Evictions(partition), [move.ask for move in found.moves]
        grounds = "their replacements fit on other nodes"
        evictions.evict(victims, f"moved to make room for {group} of queue {group.app.queue.path}")
        reservations.close_all_of(group.key)
        reservation, shared = reservations.open(ask, Reason.PREEMPTION, now), shared_claims(found.places)
        for each, place in found.places.items():
            reserve_nominated_node(partition, reservation, each, place.node, shared)
        evictions.nominate(reservation, {each: place.node for each, place in found.places.items()}, victims)
        for move in found.moves:
            destination = reservations.open(move.ask, Reason.MOVE, now, f"{move.ask.key}/moved")
            reserve_nominated_node(partition, destination, move.ask, move.destination.node, set())
            reservations.make_ready(destination)
            partition.timers.set(destination, EXIT_SECONDS, partial(reservations.close_all_of, destination.holder))
        for each in found.places:
            partition.outbox.notice(each, "Preempting", f"moving {listed(map(repr, victims))}: {grounds}")
        partition.bus.emit(Preempted(victims, reservation, grounds))

    def _look_later(self, delay: float) -> None:
        if self not in self.partition.timers:
            self.partition.timers.set(self, max(PAUSE_SECONDS, delay), partial(setattr, self, "_due", True))

    def _note_end(self, event: AskGone) -> None:
        if event.node and self._waiting:
            self._ended += 1
            self._look_later(0)

    def _release_destination(self, event: Scheduled) -> None:
        """A pod of the application that is placed is taken for the replacement."""
        reservations = self.partition.reservations
        own = (each for each in reservations.lendable if each.reason is Reason.MOVE and each.app is event.group.app)
        if destination := next(own, None):
            self.partition.timers.cancel(destination)
            reservations.close(destination)


def _is_allowed_somewhere(partition: Partition) -> bool:
    queues = partition.queues.by_path.values()
    properties = [each.raw_properties for each in queues] + [
        each.template.properties for each in queues if each.template
    ]
    return any("consolidation" in each for each in properties)


def _may_move(now: float, waiting: Ask, ask: Ask) -> bool:
    assert waiting.app
    assert ask.app
    ours, theirs = waiting.app.queue, ask.app.queue
    if not theirs.properties.consolidation or disabled_in(theirs) or is_driver(ask):
        return False
    settled = now >= ask.placed_at + theirs.properties.min_runtime
    return settled and priority_lead(ours, waiting.priority, theirs, ask.priority) >= 0
