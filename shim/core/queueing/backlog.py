"""The pending asks, and which of them is next. Changes only mark what they touch; `settle` puts that back in order."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import chain, islice
from typing import Any, TypeVar

from shim.core.queueing.classes import ClassClosed, EquivalenceClass
from shim.core.queueing.needs import NeedTable
from shim.core.queueing.order import app_rank, dominant_share, queue_rank, with_user
from shim.core.queueing.recent_usage import RecentUsage
from shim.core.queueing.unschedulable import UnschedulableClasses
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import EventBus
from shim.core.state.queues import Queue, queue_priority
from shim.core.state.runtimes import Runtimes
from shim.model.resources import Resources
from shim.util.ranking import Rank, Ranking
from shim.util.timers import Timers

T = TypeVar("T", bound=Hashable)

# Each order is kept twice, and indexed by `EquivalenceClass.unschedulable`.
READY, UNSCHEDULABLE = False, True
# The recent usage of whoever runs pods grows by itself. At this interval, so many of them are ranked again.
REFRESH_SECONDS, REFRESHED_AT_ONCE = 1.0, 16


def _both() -> tuple[Ranking[T], Ranking[T]]:
    return Ranking(), Ranking()


@dataclass(slots=True, eq=False)
class _UserLine:
    """Where users take turns, each one's work is ranked within it, so that a change of its usage ranks only it."""

    queue: Queue
    name: str
    entries: "tuple[Ranking[_Entry], Ranking[_Entry]]" = field(default_factory=_both)
    apps: int = 0
    rank: Rank = ()


@dataclass(slots=True, eq=False)
class _AppLine:
    """Its own classes are ranked within it, so that a change of its rank costs the same however many they are."""

    queue: Queue
    priorities: dict[int, int] = field(default_factory=dict)  # how many asks have each
    own: tuple[Ranking[EquivalenceClass], Ranking[EquivalenceClass]] = field(default_factory=_both)
    shared: dict[EquivalenceClass, None] = field(default_factory=dict)
    rank: Rank = ()
    user: _UserLine | None = None

    def among_users(self, rank: Rank) -> Rank:
        return with_user(self.queue, self.user.rank, rank) if self.user else rank


_Entry = EquivalenceClass | _AppLine | _UserLine | Queue


@dataclass(slots=True)
class _QueueLine:
    entries: tuple[Ranking[_Entry], Ranking[_Entry]] = field(default_factory=_both)
    shortest: tuple[Ranking[EquivalenceClass], Ranking[EquivalenceClass]] = field(default_factory=_both)
    priorities: Ranking[Application | Queue] = field(default_factory=Ranking)  # all that is pending, highest first
    rank: Rank = ()  # among its siblings; of equals, the one that has had its rank longest is first


class Backlog:
    def __init__(
        self,
        class_key: Callable[[Application, Ask], Hashable],
        needs: NeedTable,
        runtimes: Runtimes,
        usage: RecentUsage,
        timers: Timers,
        bus: EventBus,
    ) -> None:
        self._usage, self._timers = usage, timers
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
        self._users: dict[tuple[Queue, str], _UserLine] = {}
        self._user_of: dict[EquivalenceClass, _UserLine] = {}  # of the shared classes that are ranked within one
        self._by_share: dict[Application, None] = {}  # their ranks depend on the cluster's capacity
        self._running: dict[Queue | _UserLine, None] = {}  # the one that was ranked longest ago is first
        self._refreshed = timers.now
        self._stale_asks: dict[Ask, Application] = {}
        self._stale_apps: dict[Application, None] = {}
        self._stale_classes: dict[EquivalenceClass, None] = {}
        self._stale_lines: dict[_AppLine, None] = {}
        self._stale_users: dict[_UserLine, None] = {}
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
            self._stale_apps.update(self._by_share)
            self.rank_shares_again()

    def rank_shares_again(self) -> None:
        self._stale_users.update(dict.fromkeys(self._users.values()))
        self._stale_queues.update(dict.fromkeys(self._queues))

    def refresh(self) -> None:
        """Ranks go by the time of the last refresh, so that they do not depend on when a query had them settled."""
        if self._timers.now >= self._refreshed + REFRESH_SECONDS:
            self.settle()
            self._refreshed = self._timers.now
            for holder in islice(self._running, REFRESHED_AT_ONCE):
                if isinstance(holder, Queue):
                    self._stale_queues[holder] = None
                else:
                    self._stale_users[holder] = None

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
        if isinstance(first, _UserLine):
            first = first.entries[READY].first()
        assert not isinstance(first, Queue | _UserLine)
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
        return self.app_rank(app) + eclass.asks[app].first_rank()

    def app_rank(self, app: Application) -> Rank:
        return self._apps[app].among_users(self._apps[app].rank)

    def app_rank_now(self, app: Application, priority: int) -> Rank:
        """By what it holds now, and not at the last `settle`."""
        return self._apps[app].among_users(app_rank(app, priority, self._cluster))

    def queue_rank(self, queue: Queue) -> Rank:
        line = self._queues.get(queue)
        return line.rank if line else ()

    def usage_rank(self, queue: Queue) -> float:
        return self._usage.rank(queue, "", self._cluster, self._refreshed)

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
        for user in self._stale_users:
            self._rank_user(user)
        self._stale_users.clear()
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
        if self._users and (user := self._users.get((app.queue, app.user))):
            self._stale_users[user] = None
        if line is None:
            return
        if (bool(line.priorities) and self._usage.orders_users(app.queue)) != (line.user is not None):
            self._switch_user(app, line)
        if line.priorities and app.allocated and app.queue.properties.fair:
            self._by_share[app] = None
        elif self._by_share:
            self._by_share.pop(app, None)
        if not line.priorities:
            del self._apps[app]
            self._line(app.queue).priorities.discard(app)
            return
        priority = max(line.priorities)
        self._line(app.queue).priorities.set(app, (-priority,))
        if (rank := app_rank(app, priority, self._cluster)) != line.rank:
            line.rank = rank
            self._stale_lines[line] = None
            for eclass in line.shared:
                eclass.apps.set(app, rank)
                self._stale_classes[eclass] = None

    def _switch_user(self, app: Application, line: _AppLine) -> None:
        """Moves the application out of its user's line, or else into it."""
        for entries in self._entries(line.queue, line.user):
            entries.discard(line)
        if line.user:
            line.user.apps -= 1
            line.user = None
        else:
            line.user = self._users.setdefault((app.queue, app.user), _UserLine(app.queue, app.user))
            line.user.apps += 1
        self._stale_lines[line] = None
        self._stale_classes.update(line.shared)

    def _entries(self, leaf: Queue, user: _UserLine | None) -> tuple[Ranking[_Entry], Ranking[_Entry]]:
        if user is None:
            return self._line(leaf).entries
        self._stale_users[user] = None
        return user.entries

    def _rank_class(self, eclass: EquivalenceClass) -> None:
        self._stale_queues[eclass.queue] = None
        rank, user = None, None
        if eclass.size and (eclass.shared or eclass.duration < math.inf):
            app = eclass.apps.first()
            rank, user = self._apps[app].rank + eclass.asks[app].first_rank(), self._apps[app].user
        if eclass.duration < math.inf:
            by_duration = rank and (-eclass.head()[1].priority, eclass.duration, *rank)
            _file_under(self._line(eclass.queue).shortest, eclass, by_duration)
        if eclass.urgent:
            _file_under(self._urgent, eclass, rank)
        elif eclass.shared:
            if (before := self._user_of.pop(eclass, None)) is not user:
                _file_under(self._entries(eclass.queue, before), eclass, None)
            if user:
                self._user_of[eclass] = user
            _file_under(self._entries(eclass.queue, user), eclass, rank)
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
        for own, entries in zip(line.own, self._entries(line.queue, line.user), strict=True):
            if own:
                entries.set(line, line.rank + own.first_rank())
            else:
                entries.discard(line)

    def _rank_user(self, user: _UserLine) -> None:
        leaf = user.queue
        self._stale_queues[leaf] = None
        held = leaf.users[user.name].allocated if user.apps else {}
        self._note_running(user, bool(held))
        if user.apps:
            usage = self._usage.rank(leaf, user.name, self._cluster, self._refreshed)
            user.rank = (usage, dominant_share(held, leaf, self._cluster))
        else:
            del self._users[leaf, user.name]
        for own, entries in zip(user.entries, self._line(leaf).entries, strict=True):
            if own:
                entries.set(user, with_user(leaf, user.rank, own.first_rank()))
            else:
                entries.discard(user)

    def _note_running(self, holder: Queue | _UserLine, running: bool) -> None:
        self._running.pop(holder, None)
        if running:
            self._running[holder] = None

    def _rank_queue(self, queue: Queue) -> None:
        if not queue.parent:
            return
        above, priority = self._line(queue.parent), self.priority(queue)
        self._note_running(queue, priority is not None and bool(queue.account.allocated))
        if priority is None:
            self._queues.pop(queue, None)
            for ranking in (above.priorities, *above.entries):
                ranking.discard(queue)
            return
        above.priorities.set(queue, (-priority,))
        line, share = self._queues[queue], dominant_share(queue.account.allocated, queue, self._cluster)
        usage_first = self._usage.halflife(queue.parent) > 0
        rank = queue_rank(queue, priority, share, self.usage_rank(queue), usage_first=usage_first)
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
        return self._merged(line.entries[UNSCHEDULABLE] if line else ())

    def _merged(self, entries: Iterable[_Entry]) -> Iterator[EquivalenceClass]:
        """An entry is ranked by its first class. Its others interleave with those of the entries behind it."""
        begun: list[tuple[Rank, EquivalenceClass, Iterator[EquivalenceClass]]] = []

        def take_from(classes: Iterator[EquivalenceClass]) -> None:
            if eclass := next(classes, None):
                heappush(begun, (self.rank(eclass), eclass, classes))

        def up_to(rank: Rank) -> Iterator[EquivalenceClass]:
            while begun and begun[0][0] <= rank:
                _, eclass, rest = heappop(begun)
                yield eclass
                take_from(rest)

        for entry in entries:
            if isinstance(entry, Queue):
                yield from self._unschedulable(entry)
                continue
            if isinstance(entry, _UserLine):
                classes = self._merged(entry.entries[UNSCHEDULABLE])
            else:
                classes = iter(entry.own[UNSCHEDULABLE] if isinstance(entry, _AppLine) else (entry,))
            first = next(classes)
            yield from up_to(self.rank(first))
            yield first
            take_from(classes)
        yield from up_to((math.inf,))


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
