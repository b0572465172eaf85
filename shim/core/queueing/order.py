"""YuniKorn's order of queues, applications and asks, as ranks: the lowest goes first."""

from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.queues import Queue
from shim.model.resources import MEMORY, VCORE, Resources
from shim.util.ranking import Rank


def ask_rank(ask: Ask) -> Rank:
    return (-ask.priority, ask.created, ask.arrival)


def app_rank(app: Application, priority: int) -> Rank:
    """`priority` is that of its highest pending ask."""
    properties = app.queue.properties
    age = (app.submitted, app.arrival)
    if not properties.fair:
        return (-priority, *age) if properties.sort_by_priority else (app.submitted, -priority, app.arrival)
    shares = (app.allocated.get(name, 0) / amount for name, amount in app.queue.guaranteed.items() if amount)
    usage = (max(shares, default=0), max(app.allocated.values(), default=0))
    return (-priority, *usage, *age) if properties.sort_by_priority else (*usage, -priority, *age)


def queue_rank(queue: Queue, parent: Queue, priority: int, cluster: Resources) -> Rank:
    share = fair_share(queue, cluster)
    demand = (-queue.pending.get(VCORE, 0), -queue.pending.get(MEMORY, 0))
    return (-priority, share, *demand) if parent.properties.sort_by_priority else (share, -priority, *demand)


def fair_share(queue: Queue, cluster: Resources) -> float:
    """The largest part that the queue uses of its guarantee, or else of the nearest max, or else of the cluster."""
    share = 0.0
    for name, used in queue.account.allocated.items():
        basis = queue.guaranteed.get(name)
        if basis is None:
            basis = cluster.get(name)
            for above in queue.lineage:
                if name in above.account.max:
                    basis = above.account.max[name]
                    break
        if basis is not None and (part := used / basis if basis else 1.0) > share:
            share = part
    return share
