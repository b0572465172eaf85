"""One MachineDeployment as a node group."""

import asyncio
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog

from shim.autoscale.config import GroupSettings
from shim.autoscale.groups import GroupOptions, GroupStatus, Instance, ScaleError
from shim.autoscale.mcm import resizer
from shim.autoscale.mcm.deletions import DeletionFormat
from shim.autoscale.mcm.inventory import Inventory
from shim.autoscale.mcm.objects import MACHINE_DEPLOYMENT, ClassTemplate, Machine, MachineDeployment
from shim.autoscale.mcm.resizer import Decide, Resizer
from shim.autoscale.mcm.template import SAMPLE, Sample, build_template, encode_sample, sample_of, stored_sample
from shim.autoscale.mcm.view import GroupView, group_options
from shim.autoscale.objects import CloudNode
from shim.autoscale.ownership import Ownership, Role
from shim.autoscale.specs import GroupSpec
from shim.autoscale.templates import NodeTemplate
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.kinds import NODE

log = structlog.get_logger()

# An older node that lacks the devices of the stored sample shows that the sample is out of date.
_DEVICES_PUBLISHED_WITHIN = timedelta(minutes=30)


class McmGroup:
    def __init__(
        self,
        spec: GroupSpec,
        settings: GroupSettings,
        inventory: Inventory,
        *,
        control: KubeClient,
        target: KubeClient,
        role: Role,
        deletion_format: DeletionFormat,
    ) -> None:
        self.spec = spec
        self.ownership = Ownership(control, spec, role)
        self._settings, self._inventory = settings, inventory
        self._control, self._target = control, target
        self._key = inventory.key(spec.name)
        self._resizer = Resizer(control, spec, inventory, deletion_format)
        self._turn = asyncio.Lock()
        self._sample: Sample | None = None

    def status(self) -> GroupStatus:
        view = self._view()
        return view.status() if view else GroupStatus()

    def options(self) -> GroupOptions:
        deployment = self._deployment()
        return group_options(deployment.metadata.annotations if deployment else {})

    def instances(self) -> list[Instance]:
        view = self._view()
        return view.instances() if view else []

    def instance_of(self, node: CloudNode) -> Instance | None:
        machine, view = self._machine_of(node), self._view()
        return view.instance(machine) if machine and view else None

    def _machine_of(self, node: CloudNode) -> Machine | None:
        for machine in self._inventory.machines_for(node):
            deployment = self._inventory.deployment_of(machine)
            if deployment and deployment.metadata.name == self.spec.name:
                return machine
        return None

    def template(self) -> NodeTemplate:
        deployment = self._deployment()
        try:
            if deployment is None:
                raise ValueError("it does not exist")
            described = self._class_template(deployment)
            sample = self._sample_for(deployment) or stored_sample(deployment, described)
            daemon_sets = self._inventory.target.daemon_sets.by_key.values()
            return build_template(deployment, described, sample, self._settings, daemon_sets)
        except ValueError as error:
            raise ScaleError(f"node group {self.spec.id} has no template: {error}") from None

    def learn_from(self, node: CloudNode) -> None:
        """Remember the node's size and devices if it is one of ours, as the group may later shrink to nothing."""
        machine, deployment = self._machine_of(node), self._deployment()
        if machine and machine.metadata.deletion_timestamp:
            return  # Its devices may be gone already.
        if not (machine and deployment and machine.spec.machine_class.name in ("", deployment.spec.class_name)):
            return
        slices = self._inventory.target.slices.find("node", node.metadata.name)
        sample, known = sample_of(deployment.spec.class_name, node, slices), self._sample_for(deployment)
        created = node.metadata.creation_timestamp
        if known is None and created and datetime.now(UTC) - created < _DEVICES_PUBLISHED_WITHIN:
            known = stored_sample(deployment, self._class_template(deployment))
        if sample and (known is None or sample.completeness >= known.completeness):
            self._sample = sample

    async def claim(self) -> None:
        await self.ownership.claim()

    async def increase(self, count: int) -> None:
        await self._resize(partial(resizer.increase, self.spec, count), shrinks=False)

    async def decrease(self, count: int) -> None:
        await self._resize(partial(resizer.decrease, self.spec, count), shrinks=True)

    async def delete(self, instances: Sequence[Instance]) -> list[Instance]:
        change = await self._resize(partial(resizer.delete, self.spec, instances), shrinks=True)
        await self._cordon(change.victims)
        await self._store_sample()
        return [instance for instance in instances if instance.name in change.protected]

    async def refresh(self) -> None:
        await self._store_sample()
        if self.ownership.held and (view := self._view()) and view.listed:
            await self._cordon(instance for instance in view.instances() if instance.name in view.listed)

    async def annotate(self, key: str, value: str) -> None:
        """Only while the group is ours. A failure is logged."""
        patch = {"metadata": {"annotations": {key: value}}}
        try:
            if self.ownership.held:
                await self._control.patch(MACHINE_DEPLOYMENT.path(self.spec.namespace, self.spec.name), patch)
        except KubeError as error:
            log.warning("cannot annotate a node group", group=self.spec.id, annotation=key, cause=str(error))

    async def _resize(self, decide: Decide, shrinks: bool) -> resizer.Change:
        async with self._turn:
            await self.claim()
            change = await self._resizer.resize(decide, shrinks=shrinks)
        if change.delta:
            machines = [victim.name for victim in change.victims]
            log.info("resized a node group", group=self.spec.id, by=change.delta, deleting=machines)
        return change

    async def _cordon(self, instances: Iterable[Instance]) -> None:
        nodes = (self._inventory.target.nodes.by_key.get(instance.node_name) for instance in instances)
        await asyncio.gather(*(self._cordon_node(node) for node in nodes if node and not node.spec.unschedulable))

    async def _cordon_node(self, node: CloudNode) -> None:
        patch = {"metadata": {"uid": node.metadata.uid}, "spec": {"unschedulable": True}}
        try:
            await self._target.patch(NODE.path(name=node.metadata.name), patch)
        except KubeError as error:
            log.warning("cannot cordon a node that is being deleted", node=node.metadata.name, cause=str(error))

    async def _store_sample(self) -> None:
        """The next process then knows the nodes of a group at size zero. One no better than the last is not written."""
        deployment = self._deployment()
        if not (self.ownership.held and deployment and (sample := self._sample_for(deployment))):
            return
        described = self._class_template(deployment)
        stored = stored_sample(deployment, described)
        if stored is None or stored.completeness != sample.completeness:
            await self.annotate(SAMPLE, encode_sample(sample, described))

    def _class_template(self, deployment: MachineDeployment) -> ClassTemplate | None:
        machine_class = self._inventory.classes.by_key.get(self._inventory.key(deployment.spec.class_name))
        return machine_class.node_template if machine_class else None

    def _deployment(self) -> MachineDeployment | None:
        """The watched object, unless the watch has yet to catch up with what we last fetched or wrote."""
        watched, fetched = self._inventory.deployments.by_key.get(self._key), self._resizer.latest
        if watched and fetched and watched.metadata.uid == fetched.metadata.uid:
            return max(watched, fetched, key=lambda deployment: deployment.metadata.generation)
        return watched

    def _view(self) -> GroupView | None:
        deployment = self._deployment()
        return GroupView(deployment, self._inventory) if deployment else None

    def _sample_for(self, deployment: MachineDeployment) -> Sample | None:
        return self._sample if self._sample and self._sample.class_name == deployment.spec.class_name else None
