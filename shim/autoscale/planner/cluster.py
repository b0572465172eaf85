"""All that the planner does to the world, apart from what it asks of the provider."""

from typing import Protocol

from shim.autoscale.objects import CloudNode
from shim.autoscale.planner.marks import Marks
from shim.kube.objects import Pod
from shim.model.scaling import Emptying, EmptyingQuestion, Growth, GrowthQuestion


class Cluster(Protocol):
    """Every coroutine raises ScaleError if it fails."""

    def trouble(self) -> str:
        """Why the cache or the core may be out of date. Empty when neither is."""

    async def pause(self) -> None:
        """Let other work go on."""

    async def catch_up(self) -> None:
        """Return once the cache and the core have seen every change made before the call."""

    async def growth(self, question: GrowthQuestion) -> Growth: ...

    async def emptying(self, question: EmptyingQuestion) -> Emptying: ...

    async def mark(self, node: CloudNode, marks: Marks) -> None:
        """Write `marks.patch`, unless the node has changed since this version of it."""

    async def evict(self, pod: Pod) -> None:
        """A pod that is gone already is no failure."""
