"""Changing a MachineDeployment's size: fetch, decide, and write once, guarded by the version that was fetched.

`increase`, `decrease` and `delete` decide what to write, or raise ValueError with the reason not to.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec

from shim.autoscale.groups import Instance, InstanceState, ScaleError, ScaleRefusedError
from shim.autoscale.mcm.deletions import DeletionFormat, with_listed
from shim.autoscale.mcm.inventory import Inventory
from shim.autoscale.mcm.objects import MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET, Machine, MachineDeployment, MachineSet
from shim.autoscale.mcm.view import GroupView
from shim.autoscale.objects import Indexed, T
from shim.autoscale.specs import GroupSpec
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.kinds import Kind
from shim.kube.paging import json_page
from shim.kube.store import VersionStore
from shim.util.backoff import Backoff

# Together the pauses stay within the 5 s that cluster-autoscaler gives a call.
ATTEMPTS = 8
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 1.0


@dataclass(frozen=True)
class Change:
    delta: int
    victims: tuple[Instance, ...] = ()
    protected: frozenset[str] = frozenset()


Decide = Callable[[GroupView], Change]


def increase(spec: GroupSpec, count: int, view: GroupView) -> Change:
    _check_count(count)
    status = view.status()
    if status.growth_obstacle:
        raise ValueError(status.growth_obstacle)
    if status.target_size + count > spec.max_size:
        raise ValueError(f"{status.target_size} + {count} nodes would exceed its maximum of {spec.max_size}")
    return Change(count)


def decrease(spec: GroupSpec, count: int, view: GroupView) -> Change:
    """Every machine beyond the new target is named. Left to choose, MCM may remove one that is in use."""
    _check_count(count)
    _check_shrink(spec, count, view)
    unfulfilled = [
        one
        for one in view.instances()
        if one.state is InstanceState.CREATING and not one.node_name and not view.is_protected(one)
    ]
    machines, target = len(view.counted()), view.deployment.spec.replicas - count
    if target < (kept := machines - len(unfulfilled)):
        raise ValueError(f"a target of {target} would be below its {kept} registered nodes and failed machines")
    unfulfilled.sort(key=_withdrawal_order, reverse=True)
    return Change(-count, tuple(unfulfilled[: min(count, max(0, machines - target))]))


def delete(spec: GroupSpec, instances: Sequence[Instance], view: GroupView) -> Change:
    """An instance that is gone or on its way out has been subtracted already, or is being replaced."""
    names = {instance.name for instance in instances}
    staying = [one for one in view.instances() if one.name in names and one.is_active]
    if staying and view.status().shrink_obstacle:
        raise ValueError(view.status().shrink_obstacle)
    protected = frozenset(instance.name for instance in staying if view.is_protected(instance))
    victims = tuple(instance for instance in staying if instance.name not in protected)
    if victims:
        _check_shrink(spec, len(victims), view)
    return Change(-len(victims), victims, protected)


def _check_count(count: int) -> None:
    if count < 1:
        raise ValueError(f"the number of nodes must be positive, not {count}")


def _check_shrink(spec: GroupSpec, count: int, view: GroupView) -> None:
    status = view.status()
    if status.shrink_obstacle:
        raise ValueError(status.shrink_obstacle)
    if status.target_size - count < spec.min_size:
        raise ValueError(f"{status.target_size} - {count} nodes would be below its minimum of {spec.min_size}")


def _withdrawal_order(instance: Instance) -> tuple[bool, float]:
    return instance.error is not None, instance.created.timestamp() if instance.created else 0


class Resizer:
    def __init__(self, client: KubeClient, spec: GroupSpec, watched: Inventory, form: DeletionFormat) -> None:
        self.latest: MachineDeployment | None = None  # as last fetched or written
        self._client, self._spec, self._watched, self._deletion_format = client, spec, watched, form
        self._path = MACHINE_DEPLOYMENT.path(spec.namespace, spec.name)

    async def resize(self, decide: Decide, *, shrinks: bool) -> Change:
        backoff = Backoff(FIRST_PAUSE, LONGEST_PAUSE)
        unconfirmed: tuple[int, Change] | None = None  # A write that may have landed, with the size before it.
        for _ in range(ATTEMPTS):
            try:
                view = await self._fetch(with_machines=shrinks)
                if unconfirmed and self._has_landed(*unconfirmed, view):
                    return unconfirmed[1]
                change = self._decide(decide, view)
                try:
                    return await self._write(view.deployment, change)
                except KubeError as error:
                    if error.transient and error.status != HTTPStatus.TOO_MANY_REQUESTS:
                        unconfirmed = view.deployment.spec.replicas, change
                    raise
            except KubeError as error:
                failure = error
            if failure.status == HTTPStatus.NOT_FOUND:
                raise ScaleRefusedError(self._cannot("it does not exist"))
            if not (failure.transient or failure.status == HTTPStatus.CONFLICT):
                break
            await asyncio.sleep(failure.pause + backoff.next())
        raise ScaleError(self._cannot(failure))

    def _has_landed(self, before: int, change: Change, view: GroupView) -> bool:
        replicas = view.deployment.spec.replicas
        if replicas not in (before, before + change.delta):
            raise ScaleError(self._cannot("a write got no reply, and another writer has changed the size since"))
        return replicas != before

    def _decide(self, decide: Decide, view: GroupView) -> Change:
        try:
            return decide(view)
        except ValueError as reason:
            raise ScaleRefusedError(self._cannot(reason)) from None

    async def _fetch(self, with_machines: bool) -> GroupView:
        """The machines are read last. MCM ends a machine before it prunes its entry, so one or the other shows."""
        deployment = self._decode(await self._client.get(self._path))
        if not with_machines:
            return GroupView(deployment, self._watched)
        fresh = Inventory(self._spec.namespace, self._watched.target)
        fresh.controllers = self._watched.controllers
        await self._list(MACHINE_SET, MachineSet, fresh.sets)
        await self._list(MACHINE, Machine, fresh.machines)
        return GroupView(deployment, fresh)

    async def _list(self, kind: Kind, type: type[T], into: Indexed[T]) -> None:
        store = VersionStore(kind.name, type, into.put)
        for item in json_page(await self._client.get(kind.path(self._spec.namespace))).items:
            store.put(bytes(item))

    async def _write(self, deployment: MachineDeployment, change: Change) -> Change:
        if change.delta:
            metadata: dict[str, object] = {"resourceVersion": deployment.metadata.resource_version}
            if names := [victim.name for victim in change.victims]:
                annotations = deployment.metadata.annotations
                metadata["annotations"] = with_listed(annotations, names, self._deletion_format, datetime.now(UTC))
            spec = {"replicas": max(0, deployment.spec.replicas) + change.delta}
            self._decode(await self._client.patch(self._path, {"metadata": metadata, "spec": spec}))
        return change

    def _decode(self, raw: bytes) -> MachineDeployment:
        try:
            self.latest = msgspec.json.decode(raw, type=MachineDeployment)
        except (ValueError, RecursionError) as error:
            raise ScaleError(self._cannot(f"its MachineDeployment cannot be read: {error}")) from None
        return self.latest

    def _cannot(self, cause: object) -> str:
        return f"cannot resize node group {self._spec.id}: {cause}"
