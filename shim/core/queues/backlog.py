"""The pending asks, and which of them is next. Changes only mark what they touch; `settle` puts that back in order."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.core.queues.lanes import Lane
from shim.core.queues.order import app_rank, queue_priority, queue_rank
from shim.core.queues.queue import Queue
from shim.core.verdicts import Verdict
from shim.core.waiting.waitlist import Waitlist
from shim.model.resources import Resources, add_into
from shim.ranking import Rank, Ranking


@dataclass(slots=True, eq=False)
class _AppLine:
    """Its own lanes are ranked within it, so that a change of its rank costs the same however many they are."""

    queue: Queue
    priorities: dict[int, int] = field(default_factory=dict)  # how many asks have each
    ready: Ranking[Lane] = field(default_factory=Ranking)  # of its own lanes
    shared: dict[Lane, None] = field(default_factory=dict)
    rank: Rank = ()


@dataclass(slots=True)
class _QueueLine:
    ready: Ranking[Lane | _AppLine | Queue] = field(default_factory=Ranking)  # what is worth a try
    priorities: Ranking[Application | Queue] = field(default_factory=Ranking)  # all that is pending, highest first


class Backlog:
    def __init__(self, lane_key: Callable[[Application, Ask], Hashable]) -> None:
        self._lane_key = lane_key
        self.lanes: dict[Hashable, Lane] = {}
        self.lane_of: dict[Ask, Lane | None] = {}
        self.waitlist = Waitlist()
        self.on_lane_closed: Callable[[Lane], None] = lambda lane: None
        self.unreported: dict[Lane, None] = {}  # parked, with a new verdict or new asks
        self._urgent: Ranking[Lane] = Ranking()
        self._cluster: Resources = {}
        self._apps: dict[Application, _AppLine] = {}
        self._queues: dict[Queue, _QueueLine] = {}
        self._stale_asks: dict[Ask, Application] = {}
        self._stale_apps: dict[Application, None] = {}
        self._stale_lanes: dict[Lane, None] = {}
        self._stale_lines: dict[_AppLine, None] = {}
        self._stale_queues: dict[Queue, None] = {}

    def add(self, app: Application, ask: Ask) -> None:
        self.lane_of[ask] = None
        self._stale_asks[ask] = app
        if app not in self._apps:
            self._apps[app] = _AppLine(app.queue)
        self._count(app, ask, 1)

    def remove(self, app: Application, ask: Ask) -> None:
        if lane := self.lane_of.pop(ask):
            self._leave(lane, app, ask)
        self._stale_asks.pop(ask, None)
        self._count(app, ask, -1)

    def refile(self, ask: Ask) -> None:
        if ask.app and ask in self.lane_of:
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
        """After a change of its configuration, when any order and any verdict within it may be out of date."""
        for app in queue.apps.values():
            self._stale_apps[app] = None
            for ask in app.asks.values():
                self.refile(ask)
                if lane := self.lane_of.get(ask):
                    self.wake(lane)
        for child in queue.children.values():
            self.reconsider(child)

    def park(self, lane: Lane, tried: Ask, verdict: Verdict) -> None:
        if lane.parked:
            self.waitlist.remove(lane)
        lane.verdict, lane.tried, lane.parked = verdict, tried, True
        self.waitlist.add(lane, tried, verdict)
        self._stale_lanes[lane] = self.unreported[lane] = None

    def wake(self, lane: Lane) -> None:
        if lane.parked:
            lane.parked = False
            self.waitlist.remove(lane)
            self.unreported.pop(lane, None)
            self._stale_lanes[lane] = None

    def next(self, root: Queue) -> Lane | None:
        self.settle()
        first: Lane | _AppLine | Queue = self._urgent.first() if self._urgent else root
        while isinstance(first, Queue):
            line = self._queues.get(first)
            if not line or not line.ready:
                return None
            first = line.ready.first()
        return first.ready.first() if isinstance(first, _AppLine) else first

    def rank(self, lane: Lane) -> Rank:
        """Among the lanes of its queue, parked or not, as of the last `settle`."""
        app = lane.apps.first()
        return self._apps[app].rank + lane.asks[app].first_rank()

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
        for lane in self._stale_lanes:
            self._rank_lane(lane)
        self._stale_lanes.clear()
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
        key = self._lane_key(app, ask)
        if before := self.lane_of[ask]:
            if before.key == key:
                return
            self._leave(before, app, ask)
        if key not in self.lanes:
            self.lanes[key] = Lane(key, app.queue, ask.urgent)
        lane = self.lane_of[ask] = self.lanes[key]
        joins = app not in lane.asks
        lane.add(app, ask)
        if joins:
            self._join(lane, app)
        self._stale_lanes[lane] = None
        if lane.parked:
            self.unreported[lane] = None

    def _join(self, lane: Lane, app: Application) -> None:
        joining = [app]
        if len(lane.asks) > 1 and not lane.shared:
            lane.shared, joining = True, list(lane.asks)
        for each in joining:
            line = self._apps[each]
            lane.apps.set(each, line.rank)
            if lane.shared:
                line.shared[lane] = self._stale_lines[line] = None
                line.ready.discard(lane)

    def _leave(self, lane: Lane, app: Application, ask: Ask) -> None:
        lane.remove(app, ask)
        if app not in lane.asks:
            line = self._apps[app]
            line.shared.pop(lane, None)
            line.ready.discard(lane)
            self._stale_lines[line] = None
        # Rules follow changes on behalf of the ask that they refused, so the lane needs a new one to speak for it.
        if ask is lane.tried:
            lane.tried = None
            self.wake(lane)
        self._stale_lanes[lane] = None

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
            for lane in line.shared:
                lane.apps.set(app, rank)
                self._stale_lanes[lane] = None

    def _rank_lane(self, lane: Lane) -> None:
        self._stale_queues[lane.queue] = None
        if lane.shared:
            ready = self._urgent if lane.urgent else self._line(lane.queue).ready
            if lane.size and not lane.parked:
                ready.set(lane, self.rank(lane))
            else:
                ready.discard(lane)
        elif lane.size:
            app = lane.apps.first()
            line = self._apps[app]
            self._stale_lines[line] = None
            if lane.parked:
                line.ready.discard(lane)
            else:
                line.ready.set(lane, lane.asks[app].first_rank())
        if not lane.size:
            self.lanes.pop(lane.key, None)
            self.on_lane_closed(lane)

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
