"""The pending asks, and which of them is next. Changes only mark what they touch; `settle` puts that back in order."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, TypeVar

from shim.core.queueing.classes import ClassClosed, EquivalenceClass
from shim.core.queueing.needs import NeedTable
from shim.core.queueing.order import app_rank, queue_rank
from shim.core.queueing.unschedulable import UnschedulableClasses
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import EventBus
from shim.core.state.queues import Queue, queue_priority
from shim.core.state.runtimes import Runtimes
from shim.model.resources import Resources
from shim.util.ranking import Rank, Ranking

T = TypeVar("T", bound=Hashable)

# Each order is kept twice, and indexed by `EquivalenceClass.unschedulable`.
READY, UNSCHEDULABLE = False, True


def _both() -> tuple[Ranking[T], Ranking[T]]:
    return Ranking(), Ranking()


@dataclass(slots=True, eq=False)
class _AppLine:
    """Its own classes are ranked within it, so that a change of its rank costs the same however many they are."""

    queue: Queue
    priorities: dict[int, int] = field(default_factory=dict)  # how many asks have each
    own: tuple[Ranking[EquivalenceClass], Ranking[EquivalenceClass]] = field(default_factory=_both)
    shared: dict[EquivalenceClass, None] = field(default_factory=dict)
    rank: Rank = ()


_Entry = EquivalenceClass | _AppLine | Queue


@dataclass(slots=True)
class _QueueLine:
    entries: tuple[Ranking[_Entry], Ranking[_Entry]] = field(default_factory=_both)
    shortest: tuple[Ranking[EquivalenceClass], Ranking[EquivalenceClass]] = field(default_factory=_both)
    priorities: Ranking[Application | Queue] = field(default_factory=Ranking)  # all that is pending, highest first
    rank: Rank = ()  # among its siblings; of equals, the one that has had its rank longest is first


class Backlog:
    def __init__(
        self, class_key: Callable[[Application, Ask], Hashable], needs: NeedTable, runtimes: Runtimes, bus: EventBus
    ) -> None:
        self._class_key, self._runtimes, self._bus = class_key, runtimes, bus
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.class_of: dict[Ask, EquivalenceClass | None] = {}
        self.waitlist = UnschedulableClasses(needs)
        self.backfilling: dict[Queue, Rank] = {}  # by leaf, the rank of its last job that has a backfill reservation
        self.unreported: dict[EquivalenceClass, None] = {}  # unschedulable, with a new diagnosis or new asks
        self._urgent: tuple[Ranking[EquivalenceClass], Ranking[EquivalenceClass]] = _both()
        self._rankings = 0  # how often a queue has had a new rank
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
        self.waitlist.add(eclass, tried, diagnosis, obstacle)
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
        first: _Entry = self._urgent[READY].first() if self._urgent[READY] else root
        while isinstance(first, Queue):
            line = self._queues.get(first)
            if not line or not line.entries[READY]:
                return None
            first = line.entries[READY].first()
        eclass = first.own[READY].first() if isinstance(first, _AppLine) else first
        return self._best_to_backfill(eclass) if eclass.queue in self.backfilling else eclass

    def first_unschedulable(
        self, root: Queue, wanted: Callable[[EquivalenceClass], bool], few: list[EquivalenceClass] | None, count: int
    ) -> list[EquivalenceClass]:
        """Those of the wanted classes that `next` could choose first if all were requeued. None is outside `few`."""
        in_line = self._unschedulable(root) if few is None else sorted(few, key=self.position)
        urgent = self._urgent[UNSCHEDULABLE] if few is None else ()
        first = list(islice(filter(wanted, chain(urgent, in_line)), count))
        if not first or first[0].queue not in self.backfilling:
            return first
        ranking = self._queues[first[0].queue].shortest[UNSCHEDULABLE]
        shortest = (
            ranking if few is None else sorted(filter(ranking.rank, few), key=lambda each: ranking.rank(each) or ())
        )
        return [*first, *islice(filter(wanted, shortest), count)]

    def position(self, eclass: EquivalenceClass) -> tuple[Rank, ...]:
        """Among all classes, as of the last `settle`."""
        queues = () if eclass.urgent else reversed(eclass.queue.lineage)
        return ((not eclass.urgent,), *map(self.queue_rank, queues), self.rank(eclass))

    def rank(self, eclass: EquivalenceClass) -> Rank:
        """Among the classes of its queue, unschedulable or not, as of the last `settle`."""
        app = eclass.apps.first()
        return self._apps[app].rank + eclass.asks[app].first_rank()

    def app_rank(self, app: Application) -> Rank:
        return self._apps[app].rank

    def queue_rank(self, queue: Queue) -> Rank:
        line = self._queues.get(queue)
        return line.rank if line else ()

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
        shortest = self._queues[first.queue].shortest[READY]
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
            self.classes[key] = EquivalenceClass(key, app.queue, ask.urgent, self._runtimes.duration(ask))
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
                _file_under(line.own, eclass, None)

    def _leave(self, eclass: EquivalenceClass, app: Application, ask: Ask) -> None:
        eclass.remove(app, ask)
        if app not in eclass.asks:
            line = self._apps[app]
            line.shared.pop(eclass, None)
            _file_under(line.own, eclass, None)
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
        rank = self.rank(eclass) if eclass.size and (eclass.shared or eclass.duration < math.inf) else None
        if eclass.duration < math.inf:
            by_duration = rank and (-eclass.head()[1].priority, eclass.duration, *rank)
            _file_under(self._line(eclass.queue).shortest, eclass, by_duration)
        if eclass.shared:
            _file_under(self._urgent if eclass.urgent else self._line(eclass.queue).entries, eclass, rank)
        elif eclass.size:
            app = eclass.apps.first()
            line = self._apps[app]
            self._stale_lines[line] = None
            _file_under(line.own, eclass, eclass.asks[app].first_rank())
        if not eclass.size:
            self.classes.pop(eclass.key, None)
            self._bus.emit(ClassClosed(eclass))

    def _rank_line(self, line: _AppLine) -> None:
        self._stale_queues[line.queue] = None
        for own, entries in zip(line.own, self._line(line.queue).entries, strict=True):
            if own:
                entries.set(line, line.rank + own.first_rank())
            else:
                entries.discard(line)

    def _rank_queue(self, queue: Queue) -> None:
        if not queue.parent:
            return
        above, priority = self._line(queue.parent), self.priority(queue)
        if priority is None:
            self._queues.pop(queue, None)
            for ranking in (above.priorities, *above.entries):
                ranking.discard(queue)
            return
        above.priorities.set(queue, (-priority,))
        line, rank = self._queues[queue], queue_rank(queue, queue.parent, priority, self._cluster)
        if rank != line.rank[:-1]:
            self._rankings += 1
            line.rank = (*rank, self._rankings)
        for own, entries in zip(line.entries, above.entries, strict=True):
            if own:
                entries.set(queue, line.rank)
            else:
                entries.discard(queue)

    def _unschedulable(self, queue: Queue) -> Iterator[EquivalenceClass]:
        """In order, at a cost that follows how many are read."""
        line = self._queues.get(queue)
        begun: Iterator[EquivalenceClass] = iter(())
        for entry in line.entries[UNSCHEDULABLE] if line else ():
            if isinstance(entry, Queue):
                yield from self._unschedulable(entry)
                continue
            # An application's own classes interleave with those that it shares.
            rank = self.rank(entry.own[UNSCHEDULABLE].first() if isinstance(entry, _AppLine) else entry)
            for earlier in begun:
                if self.rank(earlier) > rank:
                    begun = chain([earlier], begun)
                    break
                yield earlier
            if isinstance(entry, _AppLine):
                begun = chain(iter(entry.own[UNSCHEDULABLE]), list(begun))
            else:
                yield entry
        yield from begun


def _file_under(rankings: tuple[Ranking[Any], Ranking[Any]], eclass: EquivalenceClass, rank: Rank | None) -> None:
    rankings[not eclass.unschedulable].discard(eclass)
    if rank is None or (eclass.aside and not eclass.unschedulable):
        rankings[eclass.unschedulable].discard(eclass)
    else:
        rankings[eclass.unschedulable].set(eclass, rank)


def _from_the_leaves_up(queues: Collection[Queue]) -> Iterable[Queue]:
    """The queues and all above them."""
    if len(queues) == 1:
        return next(iter(queues)).lineage
    return sorted({above: None for queue in queues for above in queue.lineage}, key=lambda queue: -len(queue.lineage))
