"""Each queue's fair share, its part of the recent usage, and why it is or is not next. No decision depends on this."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shim.core.queueing.backlog import Backlog
from shim.core.queueing.order import DEMAND, PRIORITY, SHARE, USAGE, bases, criteria
from shim.core.queueing.recent_usage import RecentUsage
from shim.core.state.queues import Queue
from shim.model.resources import Resources
from shim.model.usage import Amounts, add_scaled

_REASONS = {
    PRIORITY: "has waiting work of a higher priority",
    SHARE: "holds less of its share now",
    USAGE: "has used less of its share lately",
    DEMAND: "has more work waiting",
}


class Shares(NamedTuple):
    """Both are parts of what all queues together use."""

    fair: float
    recent: float
    resource: str  # by which it and its siblings are compared


def shares(root: Queue, usage: RecentUsage, cluster: Resources, *, with_idle: bool = True) -> dict[Queue, Shares]:
    """Siblings divide their parent's share if they hold or await anything, or `with_idle` have held anything."""
    found, parents = {root: Shares(1.0, 1.0, "")}, [root]
    while parents:
        parent = parents.pop()
        recent = {
            child: amounts
            for child in parent.children.values()
            if ((amounts := usage.amounts(child)) and with_idle) or child.account.allocated or child.pending
        }
        resource = _contested(recent, cluster)
        weights = {child: bases(child, cluster).get(resource, 0) for child in recent}
        all_weights, all_used = sum(weights.values()), sum(each.get(resource, 0.0) for each in recent.values())
        for child, amounts in recent.items():
            fair = weights[child] / all_weights if all_weights else 1 / len(recent)
            used = amounts.get(resource, 0.0) / all_used if all_used else 0.0
            found[child] = Shares(found[parent].fair * fair, found[parent].recent * used, resource)
        parents += [child for child in recent if child.children]
    return found


def turns(root: Queue, backlog: Backlog, usage: RecentUsage) -> dict[Queue, tuple[bool, str]]:
    """Of each queue with waiting pods: whether it is next, and why. The reason reads well after "It"."""
    backlog.settle()
    found, parents, able = {root: (True, "is next")}, [root], set[Queue]()
    for eclass in backlog.classes.values():
        if not (eclass.unschedulable and eclass.diagnosis and eclass.diagnosis.quota):
            able.update(eclass.queue.lineage)
        else:
            found |= dict.fromkeys(eclass.queue.lineage[:-1], (False, "has only pods that wait for a quota or a limit"))
    while parents:
        parent = parents.pop()
        line = sorted((child for child in parent.children.values() if child in able), key=backlog.queue_rank)
        if not line:
            continue
        first, names = line[0], criteria(parent, usage_first=usage.halflife(parent) > 0)
        reasons = dict(zip(line[1:], _reasons(line, backlog, names), strict=True))
        found |= {other: (False, f"comes after {first.path}, which {why}") for other, why in reasons.items()}
        is_next, above = found[parent]
        if is_next and reasons:
            found[first] = True, f"is next, before {line[1].path}, as {first.path} {reasons[line[1]]}"
        else:
            found[first] = is_next, above
        parents += line
    return found


def _reasons(line: list[Queue], backlog: Backlog, names: tuple[str, ...]) -> Iterator[str]:
    """Why the first goes before each of the others."""
    first = backlog.queue_rank(line[0])
    for other in line[1:]:
        differing = (name for name, a, b in zip(names, first, backlog.queue_rank(other), strict=False) if a != b)
        yield _REASONS.get(next(differing, ""), "is equal in all else and has waited longer")


def _contested(recent: Mapping[Queue, Amounts], cluster: Resources) -> str:
    """The resource of which the siblings have used the most against their guarantees, or at first want the most."""
    used: Amounts = {}
    wanted: Amounts = {}
    for queue, amounts in recent.items():
        add_scaled(used, amounts)
        add_scaled(wanted, queue.account.allocated)
        add_scaled(wanted, queue.pending)
    total = used or wanted

    def pressure(name: str) -> float:
        whole = sum(bases(queue, cluster).get(name, 0) for queue in recent)
        return total[name] / whole if whole else 0.0

    return max(total, key=pressure, default="")
