"""What queues, and the users of fair leaves, have held lately: an average in which older usage counts less.

An average is brought up to date just before what its holder has changes. In between, it follows from the time alone.
"""

import math
from collections.abc import Iterable, Iterator

from shim.core.queueing.order import dominant_share
from shim.core.state.applications import Application
from shim.core.state.asks import footprint
from shim.core.state.queue_tree import QueueTree
from shim.core.state.queues import Queue
from shim.core.state.reservations import used
from shim.model.resources import Resources, add_into
from shim.model.usage import Amounts, Average, Checkpoint, add_scaled
from shim.util.timers import Timers

# Where usage only breaks ties. It is long, so that even jobs which run for days are evened out.
DEFAULT_HALFLIFE = 7 * 24 * 3600.0
# Past this, the averages that have not changed for the longest are forgotten.
MAX_AVERAGES = 10_000


class RecentUsage:
    """A `user` that is empty stands for the queue as a whole."""

    def __init__(self, queues: QueueTree, timers: Timers) -> None:
        self._queues, self._timers = queues, timers
        self._averages: dict[tuple[str, str], Average] = {}  # by queue and user, the latest to change last
        self._halflives: dict[Queue, float] = {}
        self.orders_queues = False  # anywhere in the tree

    def configure(self, apps: Iterable[Application]) -> None:
        """A half-life that all the children of a parent set holds among them, even if the parent sets none."""
        self._halflives = {}
        for queue in self._queues.by_path.values():
            if queue.managed:
                own = _inherited_halflife(queue)
                below = [child.properties.halflife or 0.0 for child in queue.children.values() if child.managed]
                self._halflives[queue] = min(below, default=0.0) if own is None else own
        self.orders_queues = any(self._halflives.values())
        for path, user in [key for key in self._averages if key[1]]:
            if (leaf := self._queues.by_path.get(path)) and not self.orders_users(leaf):
                del self._averages[path, user]
        for app in apps:
            self.update(app)

    def halflife(self, queue: Queue) -> float:
        """That by which its children, or its users, are ordered. Zero if what they hold now comes first."""
        known = self._halflives.get(queue)
        return _inherited_halflife(queue) or 0.0 if known is None else known

    def orders_users(self, leaf: Queue) -> bool:
        return leaf.properties.fair and self.halflife(leaf) > 0

    def update(self, app: Application) -> None:
        now, leaf = self._timers.now, self._averages.get((app.queue.path, ""))
        if leaf and leaf.time == now and not app.queue.properties.fair:
            return  # the queues above it were brought up to date with it
        for queue, user in self._holders(app.queue, app.user):
            before = self._averages.get((queue.path, user))
            if before is None or before.time != now:
                self._store(Average(queue.path, user, now, self.amounts(queue, user)))

    def amounts(self, queue: Queue, user: str = "") -> Amounts:
        return self._amounts(queue, user, _held(queue, user), self._timers.now)

    def rank(self, queue: Queue, user: str, cluster: Resources, at: float) -> float:
        """The logarithm of its dominant share, plus the time in half-lives.

        That does not change while the holder has nothing, so ranks that were taken at different times compare.
        """
        average = self._averages.get((queue.path, user))
        if average is None:
            return -math.inf
        time, amounts = average.time, average.amounts
        if at > time and (held := _held(queue, user)):
            time, amounts = at, self._amounts(queue, user, held, at)
        share = dominant_share(amounts, queue, cluster)
        return math.log2(share) + time / self._decay(queue, user) if share > 0 else -math.inf

    def averages(self) -> Iterator[Average]:
        for path, user in list(self._averages):
            queue = self._queues.by_path.get(path)
            if queue and _held(queue, user):
                yield Average(path, user, self._timers.now, self.amounts(queue, user))
            elif (average := self._averages.get((path, user))) and average.amounts:
                yield average

    def restore(self, checkpoint: Checkpoint, apps: Iterable[Application]) -> None:
        """Pods that run now are also charged for the time since the checkpoint."""
        now = self._timers.now
        self._averages = {(each.queue, each.user): each for each in checkpoint.averages[-MAX_AVERAGES:]}
        for app in apps:
            spans = list(ran_since(app, checkpoint.until, now))
            for queue, user in self._holders(app.queue, app.user):
                amounts = self._amounts(queue, user, {}, now)
                for size, seconds in spans:
                    add_scaled(amounts, size, _weight(seconds, self._decay(queue, user)))
                self._store(Average(queue.path, user, now, amounts))

    def add_past(self, leaf: Queue, user: str, size: Resources, since: float, until: float) -> None:
        """What was held for a while, and is not in the averages."""
        now = self._timers.now
        for queue, holder in self._holders(leaf, user):
            amounts, decay = self.amounts(queue, holder), self._decay(queue, holder)
            add_scaled(amounts, size, _weight(now - since, decay) - _weight(now - until, decay))
            self._store(Average(queue.path, holder, now, amounts))

    def _holders(self, leaf: Queue, user: str) -> list[tuple[Queue, str]]:
        holders = [(queue, "") for queue in leaf.lineage[:-1]]
        return [*holders, (leaf, user)] if self.orders_users(leaf) else holders

    def _decay(self, queue: Queue, user: str) -> float:
        return self.halflife(queue if user else queue.parent or queue) or DEFAULT_HALFLIFE

    def _amounts(self, queue: Queue, user: str, held: Resources, at: float) -> Amounts:
        average = self._averages.get((queue.path, user))
        if average is None:
            return {}
        weight = _weight(at - average.time, self._decay(queue, user))
        amounts = {name: amount * (1 - weight) for name, amount in average.amounts.items()}
        if weight:
            add_scaled(amounts, held, weight)
        return amounts

    def _store(self, average: Average) -> None:
        averages, key = self._averages, (average.queue, average.user)
        averages.pop(key, None)
        averages[key] = average
        if len(averages) > MAX_AVERAGES:
            del averages[next(iter(averages))]


def ran_since(app: Application, since: float, now: float) -> Iterator[tuple[Resources, float]]:
    """What its present pods hold, in parts, and for how many of the seconds since then each part has been held."""
    throughout = used(app.allocated, app.reserved)
    for ask in app.asks.values():
        if ask.node and ask.placed_at > since and not ask.reservation:
            size = footprint(ask)
            add_into(throughout, size, -1)
            yield size, max(0.0, now - ask.placed_at)
    yield throughout, max(0.0, now - since)


def _held(queue: Queue, user: str) -> Resources:
    account = queue.users.get(user) if user else queue.account
    return account.allocated if account else {}


def _weight(seconds: float, halflife: float) -> float:
    """How much of an average its latest so many seconds make up."""
    return -math.expm1(-math.log(2) * seconds / halflife) if seconds > 0 else 0.0


def _inherited_halflife(queue: Queue) -> float | None:
    """A dynamic queue has only its template's properties, so its parents are asked too."""
    return next((above.properties.halflife for above in queue.lineage if above.properties.halflife is not None), None)
