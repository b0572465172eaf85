"""What the cache asks to have written to Kubernetes. Every call returns at once."""

from typing import Protocol

from shim.cache.records import Task
from si_proto import sync_pb2


class Actions(Protocol):
    def bind(self, task: Task) -> None:
        """Carry out `task.decision`, and then call the cache's `bound` or `not_bound`."""

    def interrupt(self, task: Task) -> None:
        """Its decision is no longer wanted: stop any long wait."""

    def report(self, task: Task) -> None:
        """Bring the pod's status in line with `task.refusal`."""

    def event(self, task: Task, reason: str, message: str, *, warning: bool = False) -> None: ...

    def evict(self, victims: list[Task], message: str) -> None:
        """Evict all or none, and tell the cache's `victims_stay` of any that stay."""

    def nominate(self, task: Task) -> None:
        """Bring the pod's `nominatedNodeName` in line with `task.nominated`."""

    def release_claim(self, claim: sync_pb2.StrandedClaim) -> None: ...
