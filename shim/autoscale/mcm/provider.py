"""The MCM provider: it watches the control cluster and keeps the groups' view current."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any

import msgspec
import structlog

from shim.autoscale.config import GroupsConfig, GroupSettings
from shim.autoscale.groups import Decision, ScaleError
from shim.autoscale.mcm import objects
from shim.autoscale.mcm.group import McmGroup
from shim.autoscale.mcm.inventory import Inventory, TargetCluster
from shim.autoscale.mcm.template import GPU_RESOURCE
from shim.autoscale.mcm.view import LAST_DECISION
from shim.autoscale.objects import DAEMON_SET, CloudNode, Indexed, T
from shim.autoscale.ownership import RENEW_SECONDS, Role
from shim.kube.client import KubeClient, connect
from shim.kube.informer import Informer, start_all
from shim.kube.kinds import NODE, RESOURCE_SLICE, Kind
from shim.model.devices import ResourceSlice
from shim.model.meta import KubeObject

log = structlog.get_logger()

RELEASE_SECONDS = 3.0
STALE_SECONDS = 150.0
GPU_LABEL = "gardener.cloud/accelerator"


@contextlib.asynccontextmanager
async def open_provider(config: GroupsConfig, target: KubeClient, role: Role) -> AsyncIterator["McmProvider"]:
    """Connects to the control cluster, if that is another one. The provider still has to be run."""
    if config.control_kubeconfig is None:
        yield McmProvider(config, target, target, role)
        return
    async with await connect(config.control_kubeconfig) as control:
        control.permit = target.permit
        await control.check()
        yield McmProvider(config, control, target, role)


class McmProvider:
    def __init__(self, config: GroupsConfig, control: KubeClient, target: KubeClient, role: Role) -> None:
        self._control = control
        self._target = TargetCluster()
        specs = [spec for spec in config.specs if spec.max_size > 0]
        self._inventories = {spec.namespace: Inventory(spec.namespace, self._target) for spec in specs}
        self._informers = [each for inventory in self._inventories.values() for each in self._informers_for(inventory)]
        self.groups = {
            spec.id: McmGroup(
                spec,
                config.settings.get(spec.id, GroupSettings()),
                self._inventories[spec.namespace],
                control=control,
                target=target,
                role=role,
                deletion_format=config.deletion_format,
            )
            for spec in specs
        }

    @property
    def gpu_label(self) -> str:
        nodes = list(self._target.nodes.by_key.values())
        for group in self.groups.values():
            with contextlib.suppress(ScaleError):
                template = group.template()
                if template.slice_specs and GPU_LABEL in template.labels:
                    return ""
                nodes.append(template.node(group.spec.name))
        labelled = (node for node in nodes if GPU_LABEL in node.metadata.labels)
        return GPU_LABEL if all(GPU_RESOURCE in node.status.allocatable for node in labelled) else ""

    def group_of(self, node: CloudNode) -> McmGroup | None:
        for inventory in self._inventories.values():
            for machine in inventory.machines_for(node):
                deployment = inventory.deployment_of(machine)
                if deployment and (group := self.groups.get(f"{inventory.namespace}.{deployment.metadata.name}")):
                    return group
        return None

    def trouble(self) -> str:
        for informer in self._informers:
            if not informer.synced.is_set():
                return f"still listing {informer.kind.plural}"
            if informer.silence > STALE_SECONDS:
                return f"no news of {informer.kind.plural} for {informer.silence:.0f} s"
        return ""

    def watched(self, kind: str, key: str, value: KubeObject | None) -> None:
        stores: dict[str, Indexed[Any]] = {
            NODE.name: self._target.nodes,
            RESOURCE_SLICE.name: self._target.slices,
            DAEMON_SET.name: self._target.daemon_sets,
        }
        self._store(stores[kind], key, value)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                await start_all(tasks, self._informers)
                self._report_missing()
                for group in self.groups.values():
                    tasks.create_task(_repeat(group.ownership.renew))
                tasks.create_task(_repeat(self.refresh))
        finally:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RELEASE_SECONDS):
                    await asyncio.gather(*(group.ownership.release() for group in self.groups.values()))

    async def synced(self) -> None:
        for informer in self._informers:
            await informer.synced.wait()

    async def refresh(self) -> None:
        await asyncio.gather(*(group.refresh() for group in self.groups.values()))

    async def record(self, group: str, decision: Decision) -> None:
        await self.groups[group].annotate(LAST_DECISION, msgspec.json.encode(decision).decode())

    def _report_missing(self) -> None:
        for group in self.groups.values():
            if not group.status().exists:
                log.warning("a node group has no MachineDeployment, and is idle until it does", group=group.spec.id)

    def _informers_for(self, inventory: Inventory) -> list[Informer[Any]]:
        def informer(kind: Kind, type: type[T], store: Indexed[T], field_selector: str = "") -> Informer[T]:
            handler = partial(self._store, store)
            return Informer(
                self._control, kind, type, handler, namespace=inventory.namespace, field_selector=field_selector
            )

        controller = f"metadata.name={objects.CONTROLLER_NAME}"
        return [
            informer(objects.MACHINE_DEPLOYMENT, objects.MachineDeployment, inventory.deployments),
            informer(objects.MACHINE_SET, objects.MachineSet, inventory.sets),
            informer(objects.MACHINE, objects.Machine, inventory.machines),
            informer(objects.MACHINE_CLASS, objects.MachineClass, inventory.classes),
            informer(objects.DEPLOYMENT, objects.Deployment, inventory.controllers, controller),
        ]

    def _store(self, store: Indexed[T], key: str, value: T | None) -> None:
        old = store.by_key.get(key)
        store.put(key, value)
        for node in self._nodes_shown_by(value, old):
            if group := self.group_of(node):
                group.learn_from(node)

    def _nodes_shown_by(self, value: KubeObject | None, old: KubeObject | None) -> Iterable[CloudNode]:
        """The nodes of which there may be more to learn. The watches are unordered, so any link can come last."""
        match value:
            case CloudNode():
                return [value]
            case ResourceSlice():
                return filter(None, [self._target.nodes.by_key.get(value.spec.node_name)])
            case objects.Machine():
                return filter(None, [self._inventories[value.metadata.namespace].node_of(value)])
            case objects.MachineSet() | objects.MachineDeployment() if _is_new_link(value, old):
                inventory = self._inventories[value.metadata.namespace]
                return filter(None, map(inventory.node_of, inventory.machines_under(value)))
        return ()


def _is_new_link(owner: objects.MachineSet | objects.MachineDeployment, old: KubeObject | None) -> bool:
    """False for a mere change of size or status, which is frequent."""
    return not (
        isinstance(old, type(owner))
        and old.spec.class_name == owner.spec.class_name
        and old.metadata.controller == owner.metadata.controller
    )


async def _repeat(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(RENEW_SECONDS)
        await chore()
