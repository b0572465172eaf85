"""The cache's record of a pod, and of the application that it belongs to."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from shim.cache.gangs.gang import Gang
from shim.cache.gangs.membership import ALONE
from shim.cache.gangs.source import Membership
from shim.cache.pod_facts import PodFacts
from shim.cache.states import AppState, TaskState
from shim.cache.submission import AppKey, Submission
from shim.kube.objects import Pod
from shim.util.backoff import Backoff
from si_proto.extensions_pb2 import Decision

GANG_TIMEOUT = "ResourceReservationTimeout"


class View(NamedTuple):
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
    told: View | None = None
    counted: View | None = None  # what it adds to its node's load
    revision: int = 0
    decision: Decision | None = None  # while it is Allocated
    objection: str = ""  # why that decision must not be carried out
    refusal: Refusal | None = None
    nominated: str = ""  # the node on which room is kept for it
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
