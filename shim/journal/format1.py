"""Format 1 recorded only the event of a transition. This works out its states and cause from the records before it."""

import msgspec

from shim.cache import inputs
from shim.journal import records
from shim.kube.objects import Pod

UNKNOWN = "the journal does not give the cause"
_ENDS = ("Removed", "Completed")

# The events of that format: the state that one leaves unless the journal shows another, the state it enters, and why.
_EVENTS = {
    "RecoverNode": ("New", "Recovering", "sent to the core"),
    "NodeAccepted": ("Recovering", "Accepted", "the core accepted it"),
    "NodeRejected": ("Recovering", "Rejected", UNKNOWN),
    "RetryNode": ("Rejected", "New", "its back-off is over"),
    "NodeReady": ("Accepted", "Healthy", "its Ready condition is True"),
    "NodeNotReady": ("Healthy", "NotReady", "its Ready condition is not True"),
    "DrainNode": ("Healthy", "Draining", "cordoned"),
    "RestoreNode": ("Draining", "Healthy", "uncordoned"),
    "CoreLost": ("Healthy", "New", UNKNOWN),
    "RemoveNode": ("New", "Removed", "deleted"),
    "SubmitApplication": ("New", "Submitted", "sent to the core"),
    "AcceptApplication": ("Submitted", "Accepted", "the core accepted it"),
    "RejectApplication": ("Submitted", "Rejected", UNKNOWN),
    "RunApplication": ("Accepted", "Running", "its first pod has a node"),
    "LastTaskGone": ("Running", "Completing", "its last pod is gone"),
    "FailApplication": ("Accepted", "Failed", "its gang timed out"),
    "ResubmitApplication": ("Running", "New", "one of its pods is bound"),
    "CompleteApplication": ("New", "Completed", "it has no pod left"),
    "InitTask": ("New", "Pending", "created"),
    "SubmitTask": ("Pending", "Scheduling", "sent to the core"),
    "TaskAllocated": ("Scheduling", "Allocated", "the core chose {node}"),
    "TaskBound": ("Allocated", "Bound", "bound to {node}"),
    "RecoverTask": ("New", "Bound", "found on {node}"),
    "WithdrawTask": ("Scheduling", "Pending", UNKNOWN),
    "TaskRejected": ("Pending", "Rejected", "its application was rejected or failed"),
    "CompleteTask": ("Pending", "Completed", "{end}"),
}
_CAUSE_BY_SOURCE = {
    ("NodeReady", "Accepted"): "its pods and claims are counted",
    ("RunApplication", "Completing"): "a new pod joined it",
}
_CAUSED_BY_INPUT = ("CoreLost", "ResubmitApplication", "WithdrawTask", "CompleteApplication")


class MissingDetails:
    """Of the transitions in one segment, every record of which it must be shown."""

    def __init__(self) -> None:
        self._states: dict[tuple[str, str], str] = {}
        self._nodes: dict[str, str] = {}  # by pod
        self._end = self._cause = ""

    def show(self, record: records.Record, *, in_snapshot: bool) -> None:
        if isinstance(record, records.Decided):
            self._nodes[record.pod] = record.node
        elif isinstance(record, inputs.Input) and not isinstance(record, inputs.Settled):
            self._cause = record.cause if isinstance(record, inputs.Lost | inputs.NotBound | records.Afresh) else ""
            self._end = "deleted"
        if isinstance(record, records.Seen) and record.kind == "Pod" and record.object != records.GONE:
            pod = msgspec.json.decode(record.object, type=Pod)
            self._end = pod.status.phase.lower() if pod.status.phase in ("Succeeded", "Failed") else "deleted"
            if pod.spec.node_name:
                self._nodes[record.key] = pod.spec.node_name
                self._states |= {("task", record.key): "Bound"} if in_snapshot else {}

    def complete(self, moved: records.Moved) -> records.Moved:
        source, target, cause = _EVENTS.get(moved.event, ("", "", UNKNOWN))
        source = self._states.pop((moved.kind, moved.name), source)
        if target not in _ENDS:
            self._states[moved.kind, moved.name] = target
        cause = _CAUSE_BY_SOURCE.get((moved.event, source), cause)
        cause = cause.format(node=self._nodes.get(moved.name, "a node"), end=self._end)
        if moved.event in _CAUSED_BY_INPUT:
            cause = self._cause or cause
        return records.Moved(moved.kind, moved.name, moved.event, source, target, cause)
