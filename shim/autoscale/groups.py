"""What a provider of node groups offers to whoever scales them.

Reads are synchronous, come from watched objects, and show our own writes as soon as those have returned. Writes look
at the live objects again, so the bounds hold whatever the reads said.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Literal, Protocol

from shim.autoscale.objects import CloudNode
from shim.autoscale.specs import GroupSpec
from shim.autoscale.templates import NodeTemplate
from shim.model.meta import KubeObject, Slim
from shim.util.errors import UserError

OUT_OF_RESOURCES = "ResourceExhausted"


class ScaleError(UserError):
    """A group could not do what was asked. The message names the group and the cause."""


class ScaleRefusedError(ScaleError):
    """Nothing was written, as a bound or the group's state forbids it."""


class InstanceState(StrEnum):
    CREATING = "creating"
    RUNNING = "running"
    DELETING = "deleting"
    """Named for deletion, terminating, or failed and about to be replaced."""
    PRESERVED = "preserved"
    """Failed, and kept for debugging. It still counts toward the target, so nothing replaces it."""


@dataclass(frozen=True)
class CreationError:
    """Why the last attempt to create an instance failed."""

    code: str
    message: str
    transient: bool = False
    """It is tried again within seconds."""


@dataclass(frozen=True)
class Instance:
    id: str
    """The Node's provider ID, or a placeholder until it has one."""
    name: str
    """Unique in its group, and the same from request to deletion."""
    state: InstanceState
    node_name: str = ""
    """Empty until its Node has registered."""
    created: datetime | None = None
    error: CreationError | None = None

    @property
    def is_active(self) -> bool:
        """Whether it is, or may become, usable capacity."""
        return self.state in (InstanceState.CREATING, InstanceState.RUNNING)


@dataclass(frozen=True)
class GroupOptions:
    """Overrides of the scaler's defaults. Thresholds are fractions, times are seconds."""

    utilization_threshold: float | None = None
    gpu_utilization_threshold: float | None = None
    unneeded_time: float | None = None
    unready_time: float | None = None
    provision_time: float | None = None


class Decision(Slim, frozen=True):
    """What the planner last did with a group. It is stored, so that it outlives the process."""

    version: Literal[1]
    text: str
    time: float


@dataclass(frozen=True)
class GroupStatus:
    exists: bool = False
    target_size: int = 0
    """Includes requests that have no instance yet, and no instance that we have named for deletion."""
    rolling: bool = False
    """Its machines are being replaced, so it cannot shrink."""
    frozen: bool = False
    """No machines are being created, so it cannot grow."""
    paused: bool = False
    """Its controller is down, so it can do neither."""
    held_back: int = 0
    """Replicas that a rollout leaves without a machine until an old one has drained."""
    first_to_go: str = ""
    """A machine that its controller would remove before any that we name, so it cannot shrink."""
    last_decision: Decision | None = None

    @property
    def growth_obstacle(self) -> str:
        return self._obstacle or ("it is frozen" if self.frozen else "")

    @property
    def shrink_obstacle(self) -> str:
        if self._obstacle or self.rolling:
            return self._obstacle or "a rolling update is in progress"
        return self.first_to_go and f"machine {self.first_to_go} has a priority below 1, and would be removed first"

    @property
    def _obstacle(self) -> str:
        if not self.exists:
            return "it does not exist"
        return "its machine controller has no available replica" if self.paused else ""


class NodeGroup(Protocol):
    """Every coroutine raises ScaleError if it fails."""

    @property
    def spec(self) -> GroupSpec: ...

    def status(self) -> GroupStatus: ...

    def options(self) -> GroupOptions: ...

    def instances(self) -> list[Instance]:
        """In order of name."""

    def instance_of(self, node: CloudNode) -> Instance | None: ...

    def template(self) -> NodeTemplate:
        """Raises ScaleError if too little is known of the group's machines."""

    async def claim(self) -> None:
        """Become the group's only scaler until the provider stops. Every write below does so first."""

    async def increase(self, count: int) -> None:
        """Ask for `count` more nodes: all of them, or none."""

    async def decrease(self, count: int) -> None:
        """Withdraw `count` requests that no Node has fulfilled."""

    async def delete(self, instances: Sequence[Instance]) -> list[Instance]:
        """Remove these and lower the target, in one write that is safe to repeat.

        Returns those that stay because they are protected from scale-down.
        """


class Groups(Protocol):
    """All that the planner needs of a provider."""

    @property
    def groups(self) -> Mapping[str, NodeGroup]:
        """By id, in the order given. A group whose maximum is 0 is left out, and its nodes are not ours."""

    def trouble(self) -> str:
        """Why reads may be incomplete or stale now. Empty when they are fresh."""


class Provider(Groups, Protocol):
    @property
    def gpu_label(self) -> str:
        """The key of the label that names a node's kind of GPU. Empty if nodes with only DRA devices bear it too."""

    def group_of(self, node: CloudNode) -> NodeGroup | None:
        """None for a node that is not ours."""

    def watched(self, kind: str, key: str, value: KubeObject | None) -> None:
        """Take a change to a Node (as `CloudNode`), ResourceSlice or DaemonSet. The caller runs those informers."""

    async def run(self) -> None:
        """Follow the groups until cancelled, then release them. Raises UserError for a missing permission or API."""

    async def record(self, group: str, decision: Decision) -> None:
        """Store it, for the `status` of later processes. A failure is only logged."""

    async def synced(self) -> None:
        """Wait until `run` has listed everything once."""

    async def refresh(self) -> None:
        """Make up for whatever best-effort writes have failed. `run` also does so now and then."""
