"""Why a waiting pod may not preempt, or not yet, or would gain nothing by it."""

from collections import Counter
from itertools import islice

import numpy as np

from shim.core.actions.reclaim.policies import LIMITED, Policy, policy_for
from shim.core.partition import Partition
from shim.core.state.accounts import QUOTA_RESERVED
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.pod_groups import pod_group_of

MAX_PODS_WEIGHED = 1000
MAX_REFUSALS_SHOWN = 5

_CLAIM_IN_USE = "volume-claim-in-use"


def bar_to_preemption(partition: Partition, ask: Ask, diagnosis: Diagnosis) -> str:
    """Why it takes another diagnosis or configuration before the ask could preempt, if it does."""
    assert ask.app
    if not ask.may_preempt:
        return "its preemptionPolicy is Never"
    if not (ask.required_node or partition.queues.spec.preemption):
        return "preemption is disabled in the partition"
    leaf = ask.app.queue
    if not (ask.required_node or leaf.properties.preempts_within or any(queue.guaranteed for queue in leaf.lineage)):
        return f"queue {leaf.path} has no guarantee"
    curable = (_CLAIM_IN_USE,) if ask.required_node else (_CLAIM_IN_USE, "queue-max", QUOTA_RESERVED)
    if diagnosis.lacks_capacity or (diagnosis.blocker and diagnosis.blocker.code in curable):
        return ""
    return LIMITED if diagnosis.quota else "no other pod is in its way"


def delay_left(partition: Partition, ask: Ask) -> float:
    assert ask.app
    due = ask.created + ask.app.queue.properties.preemption_delay
    return 0.0 if ask.required_node else max(0.0, round(due - partition.timers.now, 3))


def objection(partition: Partition, ask: Ask, diagnosis: Diagnosis) -> str:
    """For an ask that a dry run found no victims for. A gang's `diagnosis` is that of the member without a node."""
    if bar := bar_to_preemption(partition, ask, diagnosis):
        return bar
    policy = policy_for(partition, pod_group_of(ask))
    return (policy.objection() or _why_no_victims(partition, policy, ask)) if policy else "its gang has no pod to place"


def _why_no_victims(partition: Partition, policy: Policy, ask: Ask) -> str:
    """Pods are weighed one after another, so that a guarantee or a budget shows where it runs out."""
    nodes = map(partition.nodes.at, np.flatnonzero(partition.framework.could_ever(ask)).tolist())
    pods = list(islice((other for node in nodes for other in node.asks.values()), MAX_PODS_WEIGHED))
    if not pods:
        return "no pod runs on a node that it could use"
    selection = policy.selection()
    eligible: set[Ask] = set()
    refusals: dict[Ask, str] = {}
    for other in pods:
        taken = selection.refusal(other) or selection.take(other)
        if isinstance(taken, str):
            refusals[other] = taken
        else:
            eligible.update(taken)
    counts = Counter(refusal for other, refusal in refusals.items() if other not in eligible)
    spared = ", ".join(f"{count} {refusal}" for refusal, count in counts.most_common(MAX_REFUSALS_SHOWN))
    if not eligible:
        return f"no pod may be evicted: {spared}"
    return f"evicting the {len(eligible)} pod(s) that may go would not make it fit" + (spared and f"; {spared}")
