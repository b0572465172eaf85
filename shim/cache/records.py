"""The cache's records of pods, applications and what runs on each node, and what its parts have in common."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import msgspec

from shim.cache.gangs.gang import Gang
from shim.cache.gangs.membership import ALONE
from shim.cache.gangs.source import Membership
from shim.cache.machines import Observer
from shim.cache.pod_facts import PodFacts
from shim.cache.states import AppState, TaskState
from shim.cache.submission import AppKey, Submission
from shim.kube.objects import Pod
from shim.model.resources import add_into
from shim.util.backoff import Backoff
from shim.util.timers import Timers
from si_proto import sync_pb2
from si_proto.extensions_pb2 import Decision

GANG_TIMEOUT = "ResourceReservationTimeout"


class View(msgspec.Struct, frozen=True, gc=False):
    """A pod as the core has it or should have it."""

    facts: PodFacts
    node: str  # empty while it is pending


class Refusal(NamedTuple):
    """What a pod's status should say: as a condition while it waits, or as the reason why it failed."""

    reason: str
    message: str


@dataclass(slots=True, eq=False)
class AppRecord:
    name: str
    key: AppKey
    state: str = AppState.NEW.value
    tasks: dict[Task, None] = field(default_factory=dict)
    submission: Submission | None = None  # from its first pod; later pods cannot change it
    originator: str = ""
    submitted: int = 0
    created_at: int = 0  # the batch that added it; zero while the core does not have it
    failure: Refusal | None = None
    gangs: dict[Gang, None] = field(default_factory=dict)
    passed_over: str = ""  # why it is not in the queue that it names
    recovery: str = ""  # why its new pods wait, while it is in the recovery queue
    tried: set[tuple[str, ...]] = field(default_factory=set)  # the queues and users that led there


@dataclass(slots=True, eq=False)
class Task:
    """Another scheduler's pod has one only once it is bound, and has no application and no state of its own."""

    pod: Pod
    facts: PodFacts
    app: AppRecord | None
    state: str = TaskState.NEW.value
    node: str = ""  # where it is bound, or is being bound
    gone: bool = False
    sent: View | None = None
    counted: View | None = None  # what it adds to its node's load
    revision: int = 0
    decision: Decision | None = None  # while it is Allocated
    objection: str = ""  # why that decision must not be carried out
    refusal: Refusal | None = None
    nominated: str = ""  # the node on which capacity is reserved for it
    yielding_since: float | None = None  # when it first let another scheduler's pods go first
    preemption: str = ""  # by whom and why, once it has been chosen as a victim
    setbacks: int = 0
    backoff: Backoff | None = None
    membership: Membership = ALONE
    gang: Gang | None = None
    awaits_owner: bool = False  # its Job has not been seen yet

    @property
    def name(self) -> str:
        return self.pod.metadata.key

    @property
    def uid(self) -> str:
        return self.pod.metadata.uid


@dataclass
class Shared:
    timers: Timers
    changed: Callable[[], None]  # there is something to send to the core
    observers: list[Observer] = field(default_factory=list)
    registration: str = ""
    # The core decides only between batches, so a decision has seen whatever was stamped with this, or has seen none.
    next_sequence: int = 1


@dataclass(slots=True)
class Load:
    used: dict[str, int] = field(default_factory=dict)  # by our pods, those being bound included
    occupied: dict[str, int] = field(default_factory=dict)  # by other schedulers' pods
    tasks: dict[Task, None] = field(default_factory=dict)
    # When a pod that we did not place last arrived, and when one that repels others did.
    arrival_at: int = 0
    repellent_at: int = 0


class Loads:
    def __init__(self) -> None:
        self.by_node: dict[str, Load] = {}

    def count(self, task: Task, sequence: int) -> None:
        """Bring the task's share in line with its node and size."""
        before = task.counted
        now = View(task.facts, task.node) if task.node else None
        if now == before:
            return
        if now:
            load = self.by_node.get(now.node) or self.by_node.setdefault(now.node, Load())
            add_into(load.used if task.app else load.occupied, now.facts.size)
            load.tasks[task] = None
            if not task.decision and not (before and before.node == now.node):
                load.arrival_at = sequence
                load.repellent_at = sequence if now.facts.repels else load.repellent_at
        if before:
            load = self.by_node[before.node]
            add_into(load.used if task.app else load.occupied, before.facts.size, -1)
            if before.node != task.node:
                del load.tasks[task]
            if not load.tasks:
                del self.by_node[before.node]
        task.counted = now

    def forget_sent(self) -> None:
        """A new core numbers from the start, and hears of every pod before it decides."""
        for load in self.by_node.values():
            load.arrival_at = load.repellent_at = 0

    def tasks_on(self, node: str) -> list[Task]:
        load = self.by_node.get(node)
        return list(load.tasks) if load else []


class Actions(Protocol):
    def bind(self, task: Task) -> None:
        """Carry out `task.decision`, and then call `Decisions.bound` or `Decisions.not_bound`."""

    def interrupt(self, task: Task) -> None:
        """Its decision is no longer wanted: stop any long wait."""

    def report(self, task: Task) -> None:
        """Bring the pod's status in line with `task.refusal`."""

    def event(self, task: Task, reason: str, message: str, *, warning: bool = False) -> None: ...

    def evict(self, victims: list[Task], message: str) -> None:
        """Evict all or none, and report any that stay to `Decisions.victims_stay`."""

    def nominate(self, task: Task) -> None:
        """Bring the pod's `nominatedNodeName` in line with `task.nominated`."""

    def release_claim(self, claim: sync_pb2.StrandedClaim) -> None: ...
