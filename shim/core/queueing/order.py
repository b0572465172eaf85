"""The order of queues, users, applications and asks, as ranks: the lowest goes first."""

from collections.abc import Mapping

from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.queues import Queue
from shim.model.resources import MEMORY, VCORE, Resources
from shim.util.ranking import Rank

PRIORITY, SHARE, USAGE, DEMAND = "priority", "share", "usage", "demand"
# So many parts of a queue's rank say what it is due. The rest only break ties.
DUE = 3


def ask_rank(ask: Ask) -> Rank:
    return (-ask.priority, ask.created, ask.arrival)


def app_rank(app: Application, priority: int, cluster: Resources) -> Rank:
    """`priority` is that of its highest pending ask."""
    properties = app.queue.properties
    age = (app.submitted, app.arrival)
    if not properties.fair:
        return (-priority, *age) if properties.sort_by_priority else (app.submitted, -priority, app.arrival)
    share = dominant_share(app.allocated, app.queue, cluster)
    return (-priority, share, *age) if properties.sort_by_priority else (share, -priority, *age)


def with_user(leaf: Queue, user: Rank, rank: Rank) -> Rank:
    """A rank that begins with an application's, where users take turns. Only priority comes before the user's."""
    return (rank[0], *user, *rank[1:]) if leaf.properties.sort_by_priority else (*user, *rank)


def queue_rank(queue: Queue, priority: int, share: float, usage: float, *, usage_first: bool) -> Rank:
    assert queue.parent
    demand = (-queue.pending.get(VCORE, 0), -queue.pending.get(MEMORY, 0))
    if queue.parent.properties.sort_by_priority:
        return (-priority, usage, share, *demand) if usage_first else (-priority, share, usage, *demand)
    return (usage, share, -priority, *demand) if usage_first else (share, -priority, usage, *demand)


def criteria(parent: Queue, *, usage_first: bool) -> tuple[str, ...]:
    """What each part of its children's `queue_rank` is."""
    if parent.properties.sort_by_priority:
        due = (PRIORITY, USAGE, SHARE) if usage_first else (PRIORITY, SHARE, USAGE)
    else:
        due = (USAGE, SHARE, PRIORITY) if usage_first else (SHARE, PRIORITY, USAGE)
    return (*due, DEMAND, DEMAND)


def dominant_share(amounts: Mapping[str, float], queue: Queue, cluster: Resources) -> float:
    """The largest part that any of the amounts is of its basis."""
    share, wholes = 0.0, bases(queue, cluster)
    for name, amount in amounts.items():
        whole = wholes.get(name)
        if whole is not None and (part := amount / whole if whole else 1.0) > share:
            share = part
    return share


def bases(queue: Queue, cluster: Resources) -> Resources:
    """Of each resource: the queue's guarantee, or else the nearest max, or else the cluster's capacity."""
    found = cluster
    for above in reversed(queue.lineage):
        if above.account.max:
            found = {**found, **above.account.max}
    return {**found, **queue.guaranteed} if queue.guaranteed else found
