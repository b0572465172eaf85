"""The pending asks, and which of them is next. Changes only mark what they touch; `settle` puts that back in order."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field

from shim.core.queueing.classes import ClassClosed, EquivalenceClass
from shim.core.queueing.order import app_rank, queue_rank
from shim.core.queueing.unschedulable import UnschedulableClasses
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import EventBus
from shim.core.state.queue_tree import QueueTree
from shim.core.state.queues import Queue, Start, queue_priority, side_of
from shim.core.state.runtimes import Runtimes
from shim.model.resources import Resources
from shim.util.ranking import Rank, Ranking

# How much of the past tells whether a job was passed over: starts in each leaf, and other leaves.
STARTS_KEPT = 16
LEAVES_KEPT = 8


@dataclass(slots=True, eq=False)
class _AppLine:
    """Its own classes are ranked within it, so that a change of its rank costs the same however many they are."""

    queue: Queue
    priorities: dict[int, int] = field(default_factory=dict)  # how many asks have each
    ready: Ranking[EquivalenceClass] = field(default_factory=Ranking)  # of its own classes
    shared: dict[EquivalenceClass, None] = field(default_factory=dict)
    rank: Rank = ()


@dataclass(slots=True)
class _QueueLine:
    ready: Ranking[EquivalenceClass | _AppLine | Queue] = field(default_factory=Ranking)  # what is worth a try
    priorities: Ranking[Application | Queue] = field(default_factory=Ranking)  # all that is pending, highest first
    shortest: Ranking[EquivalenceClass] = field(default_factory=Ranking)  # worth a try, and of a known duration


class Backlog:
    def __init__(self, class_key: Callable[[Application, Ask], Hashable], runtimes: Runtimes, bus: EventBus) -> None:
        self._class_key, self.runtimes, self._bus = class_key, runtimes, bus
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.class_of: dict[Ask, EquivalenceClass | None] = {}
        self.waitlist = UnschedulableClasses()
        self.backfilling: dict[Queue, Rank] = {}  # by leaf, the rank of its last job that has a backfill reservation
        self.unreported: dict[EquivalenceClass, None] = {}  # unschedulable, with a new diagnosis or new asks
        self._urgent: Ranking[EquivalenceClass] = Ranking()
        self._cluster: Resources = {}
        self._apps: dict[Application, _AppLine] = {}
        self._queues: dict[Queue, _QueueLine] = {}
        self._stale_asks: dict[Ask, Application] = {}
        self._stale_apps: dict[Application, None] = {}
        self._stale_classes: dict[EquivalenceClass, None] = {}
        self._stale_lines: dict[_AppLine, None] = {}
        self._stale_queues: dict[Queue, None] = {}

    def add(self, app: Application, ask: Ask) -> None:
        self.class_of[ask] = None
        self._stale_asks[ask] = app
        if app not in self._apps:
            self._apps[app] = _AppLine(app.queue)
        self._count(app, ask, 1)

    def remove(self, app: Application, ask: Ask) -> None:
        if eclass := self.class_of.pop(ask):
            self._leave(eclass, app, ask)
        self._stale_asks.pop(ask, None)
        self._count(app, ask, -1)

    def reclassify(self, ask: Ask) -> None:
        if ask.app and ask in self.class_of:
            self._stale_asks[ask] = ask.app

    def usage_changed(self, app: Application) -> None:
        self._stale_apps[app] = None

    def set_cluster(self, capacity: Resources) -> None:
        if capacity != self._cluster:
            self._cluster = capacity
            self._stale_queues.update(dict.fromkeys(self._queues))

    def reconsider(self, queue: Queue) -> None:
        """After a change of its configuration, when any order and any diagnosis within it may be out of date."""
        for app in queue.apps.values():
            self._stale_apps[app] = None
            for ask in app.asks.values():
                self.reclassify(ask)
                if eclass := self.class_of.get(ask):
                    self.requeue(eclass)
        for child in queue.children.values():
            self.reconsider(child)

    def mark_unschedulable(
        self, eclass: EquivalenceClass, tried: Ask, diagnosis: Diagnosis, obstacle: Diagnosis
    ) -> None:
        if eclass.unschedulable:
            self.waitlist.remove(eclass)
        eclass.diagnosis, eclass.obstacle, eclass.tried, eclass.unschedulable = diagnosis, obstacle, tried, True
        self.waitlist.add(eclass, tried, diagnosis)
        self._stale_classes[eclass] = self.unreported[eclass] = None

    def requeue(self, eclass: EquivalenceClass) -> None:
        if eclass.unschedulable:
            eclass.unschedulable = False
            self.waitlist.remove(eclass)
            self.unreported.pop(eclass, None)
            self._stale_classes[eclass] = None

    def set_aside(self, eclass: EquivalenceClass, *, aside: bool) -> None:
        eclass.aside = aside
        self._stale_classes[eclass] = None

    def next(self, root: Queue) -> EquivalenceClass | None:
        self.settle()
        first: EquivalenceClass | _AppLine | Queue = self._urgent.first() if self._urgent else root
        while isinstance(first, Queue):
            line = self._queues.get(first)
            if not line or not line.ready:
                return None
            first = line.ready.first()
        eclass = first.ready.first() if isinstance(first, _AppLine) else first
        return self._best_to_backfill(eclass) if eclass.queue in self.backfilling else eclass

    def rank(self, eclass: EquivalenceClass) -> Rank:
        """Among the classes of its queue, unschedulable or not, as of the last `settle`."""
        app = eclass.apps.first()
        return self._apps[app].rank + eclass.asks[app].first_rank()

    def record_start(self, eclass: EquivalenceClass, queues: QueueTree, arrival: int) -> None:
        """The first of the class is being placed. No `settle` may have come since it was chosen."""
        if not self.waitlist:
            return
        leaf, rank = eclass.queue, self.rank(eclass)
        ranks = tuple([self._line(each.parent).ready.rank(each) or () for each in leaf.lineage if each.parent])
        earlier = [start for start in leaf.starts[1 - STARTS_KEPT :] if start.rank > rank]
        leaf.starts = (*earlier, Start(arrival, eclass.head()[1].created, rank, ranks))
        queues.served[leaf] = queues.served.pop(leaf, None)
        if len(queues.served) > LEAVES_KEPT:
            del queues.served[next(iter(queues.served))]

    def passed_over(self, eclass: EquivalenceClass, queues: QueueTree) -> bool:
        """Whether work that ranks after the first of the class has been placed since that arrived."""
        ask, leaf, rank = eclass.head()[1], eclass.queue, self.rank(eclass)
        if any(start.arrival >= ask.arrival and start.rank > rank for start in leaf.starts):
            return True
        for other in queues.served:
            start, ours, theirs = other.starts[-1], side_of(leaf, other), side_of(other, leaf)
            if ours and theirs and start.arrival >= ask.arrival and (parent := ours[-1].parent):
                own = queue_rank(ours[-1], parent, self.priority(ours[-1]) or 0, self._cluster)
                # Only priority and share count. Which queue has more pending changes all the time.
                if (own[:2], ask.created) <= (start.queue_ranks[len(theirs) - 1][:2], start.created):
                    return True
        return False

    def priority(self, queue: Queue) -> int | None:
        """What the queue shows to its parent. None if nothing in it is pending."""
        line = self._queues.get(queue)
        return queue_priority(queue, -int(line.priorities.first_rank()[0])) if line and line.priorities else None

    def settle(self) -> None:
        for ask, app in self._stale_asks.items():
            self._file(app, ask)
        self._stale_asks.clear()
        for app in self._stale_apps:
            self._rank_app(app)
        self._stale_apps.clear()
        for eclass in self._stale_classes:
            self._rank_class(eclass)
        self._stale_classes.clear()
        for line in self._stale_lines:
            self._rank_line(line)
        self._stale_lines.clear()
        for queue in _from_the_leaves_up(self._stale_queues):
            self._rank_queue(queue)
        self._stale_queues.clear()

    def _best_to_backfill(self, first: EquivalenceClass) -> EquivalenceClass:
        """Behind a job with a reservation, the shortest goes first. Longer work gets a reservation in its turn."""
        shortest = self._queues[first.queue].shortest
        if first.urgent or first.queue.properties.fair or not shortest:
            return first
        ask, rank = first.head()[1], self.rank(first)
        if -shortest.first_rank()[0] < ask.priority or rank <= self.backfilling[first.queue]:
            return first
        return shortest.first()

    def _count(self, app: Application, ask: Ask, times: int) -> None:
        priorities = self._apps[app].priorities
        if count := priorities.get(ask.priority, 0) + times:
            priorities[ask.priority] = count
        else:
            del priorities[ask.priority]
        self._stale_apps[app] = None

    def _file(self, app: Application, ask: Ask) -> None:
        key = self._class_key(app, ask)
        if before := self.class_of[ask]:
            if before.key == key:
                return
            self._leave(before, app, ask)
        if key not in self.classes:
            self.classes[key] = EquivalenceClass(key, app.queue, ask.urgent, self.runtimes.duration(ask))
        eclass = self.class_of[ask] = self.classes[key]
        joins = app not in eclass.asks
        eclass.add(app, ask)
        if joins:
            self._join(eclass, app)
        self._stale_classes[eclass] = None
        if eclass.unschedulable:
            self.unreported[eclass] = None

    def _join(self, eclass: EquivalenceClass, app: Application) -> None:
        joining = [app]
        if len(eclass.asks) > 1 and not eclass.shared:
            eclass.shared, joining = True, list(eclass.asks)
        for each in joining:
            line = self._apps[each]
            eclass.apps.set(each, line.rank)
            if eclass.shared:
                line.shared[eclass] = self._stale_lines[line] = None
                line.ready.discard(eclass)

    def _leave(self, eclass: EquivalenceClass, app: Application, ask: Ask) -> None:
        eclass.remove(app, ask)
        if app not in eclass.asks:
            line = self._apps[app]
            line.shared.pop(eclass, None)
            line.ready.discard(eclass)
            self._stale_lines[line] = None
        # Plugins follow changes on behalf of the ask that they refused, so the class needs a new one to speak for it.
        if ask is eclass.tried:
            eclass.tried = None
            self.requeue(eclass)
        self._stale_classes[eclass] = None

    def _line(self, queue: Queue) -> _QueueLine:
        if queue not in self._queues:
            self._queues[queue] = _QueueLine()
        return self._queues[queue]

    def _rank_app(self, app: Application) -> None:
        self._stale_queues[app.queue] = None
        line = self._apps.get(app)
        if line is None:
            return
        if not line.priorities:
            del self._apps[app]
            self._line(app.queue).priorities.discard(app)
            return
        priority = max(line.priorities)
        self._line(app.queue).priorities.set(app, (-priority,))
        if (rank := app_rank(app, priority)) != line.rank:
            line.rank = rank
            self._stale_lines[line] = None
            for eclass in line.shared:
                eclass.apps.set(app, rank)
                self._stale_classes[eclass] = None

    def _rank_class(self, eclass: EquivalenceClass) -> None:
        self._stale_queues[eclass.queue] = None
        if eclass.duration < math.inf:
            shortest = self._line(eclass.queue).shortest
            if eclass.size and not (eclass.unschedulable or eclass.aside):
                shortest.set(eclass, (-eclass.head()[1].priority, eclass.duration, *self.rank(eclass)))
            else:
                shortest.discard(eclass)
        if eclass.shared:
            ready = self._urgent if eclass.urgent else self._line(eclass.queue).ready
            if eclass.size and not (eclass.unschedulable or eclass.aside):
                ready.set(eclass, self.rank(eclass))
            else:
                ready.discard(eclass)
        elif eclass.size:
            app = eclass.apps.first()
            line = self._apps[app]
            self._stale_lines[line] = None
            if eclass.unschedulable or eclass.aside:
                line.ready.discard(eclass)
            else:
                line.ready.set(eclass, eclass.asks[app].first_rank())
        if not eclass.size:
            self.classes.pop(eclass.key, None)
            self._bus.emit(ClassClosed(eclass))

    def _rank_line(self, line: _AppLine) -> None:
        self._stale_queues[line.queue] = None
        if line.ready:
            self._line(line.queue).ready.set(line, line.rank + line.ready.first_rank())
        else:
            self._line(line.queue).ready.discard(line)

    def _rank_queue(self, queue: Queue) -> None:
        if not queue.parent:
            return
        above, priority = self._line(queue.parent), self.priority(queue)
        if priority is None:
            self._queues.pop(queue, None)
            above.priorities.discard(queue)
        else:
            above.priorities.set(queue, (-priority,))
        if priority is not None and self._queues[queue].ready:
            above.ready.set(queue, queue_rank(queue, queue.parent, priority, self._cluster))
        else:
            above.ready.discard(queue)


def _from_the_leaves_up(queues: Collection[Queue]) -> Iterable[Queue]:
    """The queues and all above them."""
    if len(queues) == 1:
        return next(iter(queues)).lineage
    return sorted({above: None for queue in queues for above in queue.lineage}, key=lambda queue: -len(queue.lineage))
