"""What preemption would do for a waiting ask: a dry run of the real search."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from shim.core.attempts import seats_with
from shim.core.gangs.fitting import Fitting
from shim.core.partition import Partition
from shim.core.preemption.policies import Policy
from shim.core.preemption.search import Memo, Search
from shim.core.preemption.triggers import bar_to_preemption, delay_left, evicting_policy
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Node
from shim.core.state.reservations import Hold, holder_of
from shim.model.quantity import INT64_MAX

MAX_STEPS = 2000
MAX_PODS_WEIGHED = 1000
MAX_REFUSALS_SHOWN = 5


@dataclass(frozen=True)
class Forecast:
    """Either an `objection`, or a plan. A plan has no victims if pods that are leaving anyway free enough."""

    objection: str = ""  # why preemption does not apply
    victims: list[Ask] = field(default_factory=list)
    nodes: dict[Ask, Node] = field(default_factory=dict)  # for the ask, or for each seat of its gang
    grounds: str = ""
    delay: float = 0.0  # the seconds that it has yet to wait


def forecast(partition: Partition, fitting: Fitting, app: Application, ask: Ask, diagnosis: Diagnosis) -> Forecast:
    """Changes nothing, and may run inside a trial. For a gang, `diagnosis` is that of the seat which found no node."""
    own = partition.holds.by_holder.get(holder_of(ask))
    if own and own.firm:
        return Forecast(f"already under way: {own.note or 'victims are being sought'}")
    if bar := bar_to_preemption(partition, app, ask, diagnosis):
        return Forecast(bar)
    policy = evicting_policy(partition, app, seats_with(ask) or [ask])
    if objection := policy.objection():
        return Forecast(objection)
    search = Search(partition, fitting, Memo(), policy, Hold(holder_of(ask), app, ask.priority, True, None), INT64_MAX)
    with partition.transaction.aside():
        try:
            found = _finish(search)
            plan = Forecast("", search.victims, search.nodes, policy.grounds, delay_left(partition, app, ask))
        finally:
            search.abandon()
    if found is None:
        return Forecast("the search for victims is too long to rehearse")
    return plan if found else Forecast(_why_no_victims(partition, policy, ask))


def _finish(search: Search) -> bool | None:
    steps = search.run()
    try:
        for _ in range(MAX_STEPS):
            next(steps)
    except StopIteration as end:
        return bool(end.value)
    return None


def _why_no_victims(partition: Partition, policy: Policy, ask: Ask) -> str:
    """Pods are weighed one after another, so that a guarantee or a budget shows where it runs out."""
    nodes = map(partition.nodes.at, np.flatnonzero(partition.framework.could_ever(ask)).tolist())
    pods = list(islice((other for node in nodes for other in node.asks.values()), MAX_PODS_WEIGHED))
    if not pods:
        return "no pod runs on a node that it could use"
    chooser = policy.chooser(opted_out=True)
    eligible: set[Ask] = set()
    refusals: dict[Ask, str] = {}
    for other in pods:
        taken = chooser.refusal(other) or chooser.take(other)
        if isinstance(taken, str):
            refusals[other] = taken
        else:
            eligible.update(taken)
    counts = Counter(refusal for other, refusal in refusals.items() if other not in eligible)
    spared = ", ".join(f"{count} {refusal}" for refusal, count in counts.most_common(MAX_REFUSALS_SHOWN))
    if not eligible:
        return f"no pod may be evicted: {spared}"
    return f"evicting the {len(eligible)} pod(s) that may go would not make it fit" + (spared and f"; {spared}")
