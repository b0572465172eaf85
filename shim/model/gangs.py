"""A gang and its tree of task groups, as they are sent to the core."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Literal

from shim.model.meta import Slim
from shim.model.rules import PodRules

DEFAULT_TIMEOUT_SECONDS = 900
MAX_GANG_SIZE = 10_000
MAX_TASK_GROUPS = 4096  # of one gang, at all levels
MAX_GROUP_DEPTH = 8
HARD_STYLE = "Hard"
GANG_EVENT = "GangScheduling"


class GangState(StrEnum):
    NEW = "New"
    WAITING = "Waiting"  # it holds nothing, and is placed whole or not at all
    ADMITTED = "Admitted"  # every member has a node, but only placeholders are there yet
    RUNNING = "Running"  # members that are lost are replaced one by one, before other work
    DISSOLVED = "Dissolved"  # it timed out, and its pods are on their own
    FAILED = "Failed"  # it timed out, and its pods are not placed
    REMOVED = "Removed"


class GangEvent(StrEnum):
    DEFINE = "DefineGang"
    ADMIT = "AdmitGang"
    START = "StartGang"
    STOP = "StopGang"
    RELEASE = "ReleaseGang"
    DISSOLVE = "DissolveGang"
    FAIL = "FailGang"
    REMOVE = "RemoveGang"


_S = GangState
# From any of these states, to this one. The core runs it, and the shim keeps the history.
GANG_TRANSITIONS: Mapping[str, tuple[tuple[GangState, ...], GangState]] = {
    GangEvent.DEFINE: ((_S.NEW,), _S.WAITING),
    GangEvent.ADMIT: ((_S.WAITING,), _S.ADMITTED),
    GangEvent.START: ((_S.ADMITTED,), _S.RUNNING),
    GangEvent.STOP: ((_S.ADMITTED, _S.RUNNING), _S.WAITING),
    GangEvent.RELEASE: ((_S.RUNNING,), _S.WAITING),
    GangEvent.DISSOLVE: ((_S.WAITING,), _S.DISSOLVED),
    GangEvent.FAIL: ((_S.WAITING,), _S.FAILED),
    GangEvent.REMOVE: ((_S.WAITING, _S.ADMITTED, _S.RUNNING, _S.DISSOLVED, _S.FAILED), _S.REMOVED),
}


class Topology(Slim, frozen=True):
    key: str  # the node label whose value all members share
    required: bool = True


class TaskGroup(Slim, frozen=True):
    """A group of pods, or with `groups` a group of groups. Pods name a leaf.

    It is whole when `min_member` of its pods, or of its groups, are. Further pods start one by one, and further groups
    each as a whole.
    """

    name: str
    min_member: int
    # The size of a member that does not exist yet, in the interface's units. If it is empty, such a member is like the
    # group's other pods in size, claims, labels and rules.
    min_resource: dict[str, int] = {}
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    rules: PodRules = PodRules()
    claim_template: str = ""
    topology: Topology | None = None  # for all pods below it
    groups: "tuple[TaskGroup, ...]" = ()

    def leaves(self) -> "Iterator[TaskGroup]":
        if not self.groups:
            yield self
        for group in self.groups:
            yield from group.leaves()


class GangSpec(Slim, frozen=True):
    root: TaskGroup
    style: Literal["", "Soft", "Hard"] = ""  # empty if it states none
    timeout: int = 0  # in seconds; 0 if it states none
    # It is useless in part: no default lets its pods go one by one, and it is released if it cannot be repaired.
    must_be_whole: bool = False
    evict_singly: bool = False  # preemption may take some members and leave the rest


def placeholder_prefix(app_id: str, group: str) -> str:
    return f"tg-{app_id[:28]}-{group[:20]}-"
