"""The scheduling cycle on a transaction that is rolled back, with a clock, a backlog and an outbox of its own."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from shim.core.actions.action import Action, Attempt
from shim.core.actions.allocate import Allocate
from shim.core.actions.prepare import Prepare
from shim.core.actions.reclaim.objections import bar_to_preemption, delay_left
from shim.core.actions.registry import ACTIONS
from shim.core.cycle import Cycle
from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.state.asks import Ask
from shim.core.state.event_log import EventLog
from shim.core.state.events import Allocated, AskGone, Preempted
from shim.core.state.nodes import Node
from shim.core.state.outbox import Outbox
from shim.core.state.pod_groups import gang_of, pod_group_of
from shim.util.timers import Timers

# In the cycle's unit of cost. Scheduling waits for a dry run, so this keeps one to a moment.
MAX_COST = 4000
CORDON_TAINT = "node.kubernetes.io/unschedulable"


class DryRun:
    """Its backlog starts empty. Victims exit as soon as the cycle has nothing else to do."""

    def __init__(self, partition: Partition, actions: Sequence[type[Action]], budget: int) -> None:
        self.partition, self.budget = partition, budget
        self.began = partition.timers.now
        self.live_classes = sorted(partition.backlog.classes.values(), key=partition.backlog.position)
        self.preemptions: list[Preempted] = []
        self.evicted_from: dict[Ask, Node] = {}
        self.placed_at: dict[Ask, float] = {}
        self.after_preemption: set[Ask] = set()  # those that are placed only once others have gone
        self._exiting: list[Ask] = []
        self._isolate()
        self.cycle = Cycle(partition, actions)
        partition.bus.on(Allocated, self._allocated)
        partition.bus.on(Preempted, self._preempted)

    @property
    def cut_short(self) -> bool:
        return self.budget <= 0

    def enqueue(self, ask: Ask) -> None:
        """A live ask that waits is tried again, with the rest of its gang."""
        assert ask.app
        partition, gang = self.partition, gang_of(ask)
        partition.transaction.preserve(ask.app)
        if ask not in partition.backlog.class_of:
            for each in dict.fromkeys([ask, *(gang.unplaced() if gang else ())]):
                if each not in partition.backlog.class_of:
                    partition.backlog.add(ask.app, each)

    def enqueue_waiting(self, most: int) -> list[Ask]:
        """The front of each live class, as it stands: a class that was refused is tried only when it may be helped."""
        classes = sorted(self.live_classes[:most], key=lambda eclass: eclass.size)
        asks: list[Ask] = []
        for number, eclass in enumerate(classes):
            # The short classes leave their share to the long ones.
            asks += islice(eclass, max(1, (most - len(asks)) // (len(classes) - number)))
        for ask in asks:
            self.enqueue(ask)
        self.partition.backlog.settle()
        for live in classes:
            self._carry_over(live)
        return asks

    def run(self, wanted: Iterable[Ask] = ()) -> None:
        """Until nothing is left to do. The clock moves on while a `wanted` ask waits for its turn to preempt."""
        wanted, timers = list(wanted), self.partition.timers
        self.settle()
        while not self.cut_short and (delays := [delay for ask in wanted if (delay := self._delay_left(ask))]):
            self.advance(timers.now + min(delays))

    def advance(self, until: float) -> None:
        timers = self.partition.timers
        while not self.cut_short and timers.now < until:
            self.budget -= 1
            timers.advance(min(until, timers.next_deadline or until))
            self.settle()

    def settle(self) -> None:
        self.partition.backlog.refresh()
        while not self.cut_short and (cost := self.cycle.step() or self._let_victims_exit()):
            self.budget -= cost

    def end(self, ask: Ask) -> None:
        partition, node = self.partition, ask.node
        if node and partition.asks.get(ask.key) is ask:
            partition.remove_ask(ask, evicted=True)
            partition.bus.emit(AskGone(ask, node))
            if ask.app and not ask.reservation:
                partition.apps.lost_an_ask(ask.app)

    def _let_victims_exit(self) -> int:
        exiting, self._exiting = dict.fromkeys(self._exiting), []
        for ask in exiting:
            if not ask.terminating:
                self.partition.budgets.evicted.append(ask)
            self.end(ask)
        return len(exiting)

    def _isolate(self) -> None:
        partition, transaction = self.partition, self.partition.transaction
        backlog = partition.new_backlog()
        backlog.set_cluster(partition.capacity())
        backlog.backfilling = partition.backlog.backfilling
        transaction.replace(partition.backlog, backlog)
        transaction.replace(partition.timers, Timers(self.began))
        transaction.replace(partition.events, EventLog(partition.timers))
        transaction.replace(partition.outbox, Outbox())
        transaction.preserve(partition)
        partition.subscribe()
        # The live search for victims cannot go on here, so it is begun again if its asks are enqueued.
        partition.terminating.unmark_all()
        for reservation in [each for each in partition.reservations.by_holder.values() if not each.ready]:
            partition.reservations.close(reservation)

    def _carry_over(self, live: EquivalenceClass) -> None:
        backlog = self.partition.backlog
        eclass = backlog.classes.get(live.key)
        if not (eclass and live.unschedulable and live.diagnosis and live.obstacle and live.tried):
            return
        attempt = Attempt.of(eclass)
        attempt.obstacle = live.obstacle
        backlog.mark_unschedulable(eclass, attempt.ask, live.diagnosis, live.obstacle)
        for action in self.cycle.actions:
            if not isinstance(action, Prepare | Allocate):
                action.run(attempt)

    def _delay_left(self, ask: Ask) -> float:
        eclass = self.partition.backlog.class_of.get(ask)
        if not (eclass and eclass.obstacle) or bar_to_preemption(self.partition, ask, eclass.obstacle):
            return 0.0
        return delay_left(self.partition, eclass.head()[1] if pod_group_of(ask).key != ask.key else ask)

    def _allocated(self, event: Allocated) -> None:
        self.placed_at[event.ask] = self.partition.timers.now
        if self.preemptions:
            self.after_preemption.add(event.ask)

    def _preempted(self, event: Preempted) -> None:
        self.preemptions.append(event)
        self.evicted_from.update((ask, ask.node) for ask in event.victims if ask.node and not ask.reservation)
        self._exiting += filter(None, map(self.partition.asks.get, event.reservation.awaited))


@contextmanager
def dry_run(
    partition: Partition, actions: Sequence[type[Action]] = ACTIONS, budget: int = MAX_COST
) -> Iterator[DryRun]:
    """The block must not yield to the scheduler."""
    partition.backlog.settle()
    with partition.transaction.dry_run():
        yield DryRun(partition, actions, budget)


def set_cordoned(partition: Partition, node: Node, cordoned: bool) -> None:
    taints = tuple(taint for taint in node.facts.taints if cordoned or taint.key != CORDON_TAINT)
    partition.transaction.describe_node(node, replace(node.facts, cordoned=cordoned, taints=taints))
