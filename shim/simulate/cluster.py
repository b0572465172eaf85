"""A cluster in memory, where the real cache and core meet and every write succeeds at once."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

import msgspec
from msgspec.structs import replace

from shim.cache.cache import Cache
from shim.cache.records import Task
from shim.cache.states import TaskState
from shim.config.configmaps import Settings
from shim.core.machine import Core
from shim.kube.objects import Pod
from shim.model.devices import Allocation, ClaimStatus, Consumer, DeviceGrant, ResourceClaim
from shim.model.meta import KubeObject, Metadata
from shim.simulate.controllers import DisruptionController
from si_proto import sync_pb2
from si_proto.extensions_pb2 import Options

_STEPS = 1000


class Observer(Protocol):
    """Hears what becomes of pods. It must `end` those that are evicted or have failed."""

    def started(self, task: Task, allocations: list[Allocation]) -> None: ...

    def evicted(self, task: Task) -> None: ...

    def failed(self, task: Task) -> None: ...


class Cluster:
    """It is the cache's `Actions`. They are put off until the cache has finished what it was doing."""

    def __init__(
        self,
        scheduler_name: str,
        settings: Settings,
        options: Options,
        now: float,
        observer: Observer,
        budgets: DisruptionController,
    ) -> None:
        self.now, self._observer, self._budgets = now, observer, budgets
        self._writes: deque[Callable[[], None]] = deque()
        self._changed = True
        # They see what the cache sees.
        self.taps: list[Callable[[str, str, KubeObject | None], None]] = [budgets.watched]
        self.cache = Cache(scheduler_name, self, self._note_change, lambda: self.now)
        self.cache.tasks.gangs.awaits_owners = False  # A dump may hold pods without their Jobs.
        self.cache.configure(settings)
        self.core = Core(self.cache.registration(options), "simulation", now)
        self.cache.registered(self.core.registration)

    def put(self, kind: str, current: KubeObject) -> None:
        namespace = current.metadata.namespace
        if namespace and not self.cache.mirror.get("Namespace", namespace, KubeObject):
            self._show("Namespace", namespace, KubeObject(Metadata(namespace)))
        self._show(kind, current.metadata.key, current)

    def remove(self, kind: str, key: str) -> None:
        self._show(kind, key, None)

    def end(self, pod: Pod, *, succeeded: bool) -> None:
        """The pod goes, and its claims are cleaned up as the controller manager would."""
        meta = pod.metadata
        if succeeded:
            self.put("Pod", replace(pod, status=replace(pod.status, phase="Succeeded")))
        self.remove("Pod", meta.key)
        for claim in self.claims_of(pod):
            users = tuple(user for user in claim.status.reserved_for if user.uid != meta.uid)
            if claim.metadata.controller and claim.metadata.controller.uid == meta.uid:
                self.remove("ResourceClaim", claim.metadata.key)
            elif users != claim.status.reserved_for:
                self._set_status(claim, ClaimStatus(claim.status.allocation, users) if users else ClaimStatus())

    def claims_of(self, pod: Pod) -> list[ResourceClaim]:
        status = pod.status
        entries = (*pod.spec.resource_claims, *status.resource_claim_statuses, status.extended_resource_claim_status)
        found = (self._claim(f"{pod.metadata.namespace}/{entry.resource_claim_name}") for entry in entries if entry)
        return [claim for claim in found if claim]

    def settle(self) -> None:
        """Run until nothing more happens at this moment."""
        busy = True  # the core has work of its own
        while busy or self._changed or self._writes:
            while self._writes:
                self._writes.popleft()()
            for budget in self._budgets.changed():
                self.put("PodDisruptionBudget", budget)
            # As in the live scheduler, each side works only when it has news or a deadline.
            if self._changed or self.cache.idle_time() == 0:
                self._changed = False
                for request in self.cache.differences():
                    self.core.receive(request, self.now)
                    busy = True
            if busy:
                busy = self.core.run(self.now, _STEPS)
                for response in self.core.take():
                    self.cache.receive(response)

    def next_deadline(self) -> float | None:
        deadlines = (self.core.next_deadline, self.cache.shared.timers.next_deadline)
        return min((deadline for deadline in deadlines if deadline is not None), default=None)

    def bind(self, task: Task) -> None:
        self._writes.append(partial(self._bind, task))

    def report(self, task: Task) -> None:
        if task.state == TaskState.REJECTED:
            self._writes.append(partial(self._unless_gone, task, self._observer.failed))

    def evict(self, victims: list[Task], message: str) -> None:
        self._writes += [partial(self._unless_gone, task, self._observer.evicted) for task in victims]

    def release_claim(self, claim: sync_pb2.StrandedClaim) -> None:
        if stranded := self._claim(claim.key):
            self._writes.append(partial(self._set_status, stranded, ClaimStatus()))

    def _nothing_to_write(self, *_: object, **__: object) -> None:
        pass

    interrupt = event = nominate = _nothing_to_write

    def _show(self, kind: str, key: str, current: KubeObject | None) -> None:
        for watched in (self.cache.watched, *self.taps):
            watched(kind, key, current)

    def _bind(self, task: Task) -> None:
        assert task.decision
        if objection := self.cache.decisions.objection(task):
            self.cache.decisions.not_bound(task, objection, stale=True)
            return
        pod = task.pod
        grant = msgspec.json.decode(task.decision.grants.get("devices", b"{}"), type=DeviceGrant)
        for granted in grant.claims:
            if claim := self._claim(f"{pod.metadata.namespace}/{granted.name}"):
                users = dict.fromkeys((*claim.status.reserved_for, Consumer("pods", pod.metadata.name, task.uid)))
                self._set_status(claim, ClaimStatus(granted.allocation, tuple(users)))
        self.put("Pod", replace(pod, spec=replace(pod.spec, node_name=task.node)))
        self.cache.decisions.bound(task)
        self._observer.started(task, grant.allocations)

    def _unless_gone(self, task: Task, notify: Callable[[Task], None]) -> None:
        if not task.gone:
            notify(task)

    def _claim(self, key: str) -> ResourceClaim | None:
        return self.cache.mirror.get("ResourceClaim", key, ResourceClaim)

    def _set_status(self, claim: ResourceClaim, status: ClaimStatus) -> None:
        self.put("ResourceClaim", replace(claim, status=status))

    def _note_change(self) -> None:
        self._changed = True
