"""Which refusals start a search for victims, when, and under which policy."""

from shim.core.partition import Partition
from shim.core.preemption.policies import LIMITED, Guarantee, Policy, RequiredNode
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis

_CLAIM_IN_USE, _QUEUE_MAX = "volume-claim-in-use", "queue-max"


def lacks_room(diagnosis: Diagnosis) -> bool:
    return diagnosis.blocker is None and diagnosis.nodes > 0 and not diagnosis.quota


def bar_to_preemption(partition: Partition, app: Application, ask: Ask, diagnosis: Diagnosis) -> str:
    """Why it takes another diagnosis or configuration before the ask could preempt, if it does."""
    if not ask.may_preempt:
        return "its preemptionPolicy is Never"
    if not (ask.required_node or partition.queues.spec.preemption):
        return "preemption is disabled in the partition"
    if not (ask.required_node or any(queue.guaranteed for queue in app.queue.lineage)):
        return f"queue {app.queue.path} has no guarantee"
    curable = (_CLAIM_IN_USE,) if ask.required_node else (_CLAIM_IN_USE, _QUEUE_MAX)
    if lacks_room(diagnosis) or (diagnosis.blocker and diagnosis.blocker.code in curable):
        return ""
    return LIMITED if diagnosis.quota else "no other pod is in its way"


def delay_left(partition: Partition, app: Application, ask: Ask) -> float:
    due = ask.created + app.queue.properties.preemption_delay
    return 0.0 if ask.required_node else max(0.0, round(due - partition.timers.now, 3))


def evicting_policy(partition: Partition, app: Application, seats: list[Ask]) -> Policy:
    pinned = len(seats) == 1 and seats[0].required_node
    return RequiredNode(partition, app, seats) if pinned else Guarantee(partition, app, seats)
