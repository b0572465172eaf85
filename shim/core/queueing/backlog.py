"""The pending asks, and which of them is next. Changes only mark what they touch; `settle` puts that back in order."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from shim.core.queueing.classes import EquivalenceClass
from shim.core.queueing.order import app_rank, queue_priority, queue_rank
from shim.core.queueing.unschedulable import UnschedulableClasses
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.queues import Queue
from shim.model.resources import Resources, add_into
from shim.util.ranking import Rank, Ranking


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


class Backlog:
    def __init__(self, class_key: Callable[[Application, Ask], Hashable]) -> None:
        self._class_key = class_key
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.class_of: dict[Ask, EquivalenceClass | None] = {}
        self.waitlist = UnschedulableClasses()
        self.on_class_closed: Callable[[EquivalenceClass], None] = lambda eclass: None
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

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """For a trial that is undone: whatever it marks as changed is forgotten."""
        marked, self._stale_asks, self._stale_apps = (self._stale_asks, self._stale_apps), {}, {}
        try:
            yield
        finally:
            self._stale_asks, self._stale_apps = marked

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

    def mark_unschedulable(self, eclass: EquivalenceClass, tried: Ask, diagnosis: Diagnosis) -> None:
        if eclass.unschedulable:
            self.waitlist.remove(eclass)
        eclass.diagnosis, eclass.tried, eclass.unschedulable = diagnosis, tried, True
        self.waitlist.add(eclass, tried, diagnosis)
        self._stale_classes[eclass] = self.unreported[eclass] = None

    def requeue(self, eclass: EquivalenceClass) -> None:
        if eclass.unschedulable:
            eclass.unschedulable = False
            self.waitlist.remove(eclass)
            self.unreported.pop(eclass, None)
            self._stale_classes[eclass] = None

    def next(self, root: Queue) -> EquivalenceClass | None:
        self.settle()
        first: EquivalenceClass | _AppLine | Queue = self._urgent.first() if self._urgent else root
        while isinstance(first, Queue):
            line = self._queues.get(first)
            if not line or not line.ready:
                return None
            first = line.ready.first()
        return first.ready.first() if isinstance(first, _AppLine) else first

    def rank(self, eclass: EquivalenceClass) -> Rank:
        """Among the classes of its queue, unschedulable or not, as of the last `settle`."""
        app = eclass.apps.first()
        return self._apps[app].rank + eclass.asks[app].first_rank()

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

    def _count(self, app: Application, ask: Ask, times: int) -> None:
        priorities = self._apps[app].priorities
        if count := priorities.get(ask.priority, 0) + times:
            priorities[ask.priority] = count
        else:
            del priorities[ask.priority]
        add_into(app.pending, ask.resources, times)
        for queue in app.queue.lineage:
            add_into(queue.pending, ask.resources, times)
        self._stale_apps[app] = None

    def _file(self, app: Application, ask: Ask) -> None:
        key = self._class_key(app, ask)
        if before := self.class_of[ask]:
            if before.key == key:
                return
            self._leave(before, app, ask)
        if key not in self.classes:
            self.classes[key] = EquivalenceClass(key, app.queue, ask.urgent)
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
        # Rules follow changes on behalf of the ask that they refused, so the class needs a new one to speak for it.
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
        if eclass.shared:
            ready = self._urgent if eclass.urgent else self._line(eclass.queue).ready
            if eclass.size and not eclass.unschedulable:
                ready.set(eclass, self.rank(eclass))
            else:
                ready.discard(eclass)
        elif eclass.size:
            app = eclass.apps.first()
            line = self._apps[app]
            self._stale_lines[line] = None
            if eclass.unschedulable:
                line.ready.discard(eclass)
            else:
                line.ready.set(eclass, eclass.asks[app].first_rank())
        if not eclass.size:
            self.classes.pop(eclass.key, None)
            self.on_class_closed(eclass)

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
