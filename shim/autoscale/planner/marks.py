"""What a scale-down writes on a node. The note is all that is needed to undo the rest, also after a crash.

It does not cordon, since an administrator's cordon on top of ours would write nothing, and be lifted with ours.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec

from shim.autoscale.objects import CloudNode
from shim.model.meta import Slim
from shim.model.selectors import DRAINING_TAINT, Taint

NOTE = "ykshim.io/scale-down"
UNNEEDED_TAINT = "DeletionCandidateOfClusterAutoscaler"


class _Note(Slim, frozen=True):
    version: int
    was_cordoned: bool = True  # only in version 1, whose removals cordoned the node


@dataclass(frozen=True)
class Marks:
    cordoned: bool
    taint: Taint | None = None
    note: str | None = None

    @classmethod
    def none(cls, node: CloudNode) -> Self:
        return cls(_cordoned_by_others(node))

    @classmethod
    def unneeded(cls, node: CloudNode, since: float) -> Self:
        return cls(_cordoned_by_others(node), Taint(UNNEEDED_TAINT, str(int(since)), "PreferNoSchedule"))

    @classmethod
    def draining(cls, node: CloudNode, since: float) -> Self:
        note = msgspec.json.encode(_Note(2)).decode()
        return cls(_cordoned_by_others(node), Taint(DRAINING_TAINT, str(int(since)), "NoSchedule"), note)

    def patch(self, taints: Sequence[Mapping[str, object]]) -> dict[str, dict[str, object]]:
        """A merge patch for a Node that has these taints."""
        kept = [taint for taint in taints if taint.get("key") not in (DRAINING_TAINT, UNNEEDED_TAINT)]
        own = [msgspec.to_builtins(self.taint)] if self.taint else []
        return {
            "metadata": {"annotations": {NOTE: self.note}},
            "spec": {"unschedulable": self.cordoned, "taints": [*kept, *own]},
        }


def is_marked_draining(node: CloudNode) -> bool:
    return NOTE in node.metadata.annotations


def is_marked_unneeded(node: CloudNode) -> bool:
    return any(taint.key == UNNEEDED_TAINT for taint in node.spec.taints)


def _cordoned_by_others(node: CloudNode) -> bool:
    """A note that cannot be read does not prove that the cordon is ours."""
    if not (node.spec.unschedulable and is_marked_draining(node)):
        return node.spec.unschedulable
    try:
        return msgspec.json.decode(node.metadata.annotations[NOTE], type=_Note).was_cordoned
    except (msgspec.DecodeError, RecursionError):
        return True
