"""Node groups in a simulation: the real planner, over machines that always come and go at once."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from shim.autoscale.config import GroupsConfig, GroupSettings
from shim.autoscale.groups import GroupOptions, GroupStatus, Instance, InstanceState
from shim.autoscale.mcm.objects import MachineClass, MachineDeployment
from shim.autoscale.mcm.template import build_template
from shim.autoscale.mcm.view import group_options
from shim.autoscale.objects import CloudNode, DaemonSet
from shim.autoscale.planner.marks import NOTE, Marks
from shim.autoscale.planner.planner import Planner
from shim.autoscale.planner.policy import Policy
from shim.autoscale.specs import GroupSpec
from shim.autoscale.templates import NodeTemplate
from shim.core.views.registry import query
from shim.kube.objects import Pod
from shim.manifests.reading import Manifest
from shim.model import scaling
from shim.model.selectors import Taint
from shim.simulate.simulation import Simulation
from shim.util.errors import UserError

T = TypeVar("T")

ROUND_SECONDS = 10.0


@dataclass(frozen=True)
class Design:
    spec: GroupSpec
    template: NodeTemplate
    options: GroupOptions


def designs(config: GroupsConfig, manifests: Sequence[Manifest]) -> list[Design]:
    """From each group's MachineDeployment and MachineClass among the manifests. Raises UserError."""

    def find(kind: str, namespace: str, name: str) -> Manifest:
        if found := [each for each in manifests if (each.kind, each.key) == (kind, f"{namespace}/{name}")]:
            return found[0]
        raise UserError(f"--nodes needs the {kind} {namespace}/{name}, and no file has it")

    daemon_sets = [each.decode(DaemonSet) for each in manifests if each.kind == "DaemonSet"]
    found = []
    for spec in config.specs:
        manifest = find("MachineDeployment", spec.namespace, spec.name)
        deployment = manifest.decode(MachineDeployment)
        described = find("MachineClass", spec.namespace, deployment.spec.class_name).decode(MachineClass).node_template
        try:
            settings = config.settings.get(spec.id, GroupSettings())
            template = build_template(deployment, described, None, settings, daemon_sets)
        except ValueError as error:
            raise manifest.error(str(error)) from None
        found.append(Design(spec, template, group_options(deployment.metadata.annotations)))
    return found


@dataclass
class _Group:
    design: Design
    simulation: Simulation
    provision_seconds: float
    machines: dict[str, Instance] = field(default_factory=dict)
    serials: "count[int]" = field(default_factory=count)

    @property
    def spec(self) -> GroupSpec:
        return self.design.spec

    def status(self) -> GroupStatus:
        return GroupStatus(exists=True, target_size=len(self.machines))

    def options(self) -> GroupOptions:
        return self.design.options

    def template(self) -> NodeTemplate:
        return self.design.template

    def instances(self) -> list[Instance]:
        return [self.machines[name] for name in sorted(self.machines)]

    def instance_of(self, node: CloudNode) -> Instance | None:
        return self.machines.get(node.metadata.name)

    async def claim(self) -> None:
        """There is no other scaler."""

    async def increase(self, count: int) -> None:
        self.order(count, self.provision_seconds)

    async def decrease(self, count: int) -> None:
        await self.delete([each for each in self.machines.values() if not each.node_name][:count])

    async def delete(self, instances: Sequence[Instance]) -> list[Instance]:
        for instance in instances:
            del self.machines[instance.name]
            self.simulation.agenda.cancel(("join", instance.name))
            if instance.node_name:
                self.simulation.remove_node(instance.name, self.template().slices(instance.name))
        return []

    def order(self, machines: int, delay: float) -> None:
        now = datetime.fromtimestamp(self.simulation.cluster.now, UTC)
        for _ in range(machines):
            name = f"{self.spec.id}-{next(self.serials)}"
            self.machines[name] = Instance(name, name, InstanceState.CREATING, created=now)
            self.simulation.agenda.set(("join", name), delay, partial(self._join, name))

    def _join(self, name: str) -> None:
        self.machines[name] = Instance(name, name, InstanceState.RUNNING, name, self.machines[name].created)
        self.simulation.add("Node", self.template().node(name))
        for published in self.template().slices(name):
            self.simulation.add("ResourceSlice", published)


class Scaler:
    """The planner's provider and its cluster in one. Each group starts at its minimum size."""

    def __init__(self, simulation: Simulation, planned: list[Design], policy: Policy, provision_seconds: float) -> None:
        self._simulation, self._cluster = simulation, simulation.cluster
        self.groups = {each.spec.id: _Group(each, simulation, provision_seconds) for each in planned}
        self._planner = Planner(policy, self, self, self._cluster.cache)
        self._cluster.taps.append(self._planner.watched)
        self._runner = asyncio.Runner()
        for group in self.groups.values():
            group.order(group.spec.min_size, 0)

    def round(self) -> None:
        self._runner.run(self._planner.round(self._cluster.now))

    def close(self) -> None:
        self._runner.close()

    def trouble(self) -> str:
        return ""

    async def pause(self) -> None:
        """Nothing else is going on."""

    async def catch_up(self) -> None:
        self._cluster.settle()

    async def growth(self, question: scaling.GrowthQuestion) -> scaling.Growth:
        return self._ask(scaling.GROWTH_QUERY, question, scaling.Growth)

    async def emptying(self, question: scaling.EmptyingQuestion) -> scaling.Emptying:
        return self._ask(scaling.EMPTYING_QUERY, question, scaling.Emptying)

    async def mark(self, node: CloudNode, marks: Marks) -> None:
        written = marks.patch(msgspec.to_builtins(node.spec.taints))["spec"]["taints"]
        spec = replace(node.spec, unschedulable=marks.cordoned, taints=msgspec.convert(written, tuple[Taint, ...]))
        metadata = replace(node.metadata, annotations={NOTE: marks.note} if marks.note else {})
        self._cluster.put("Node", replace(node, metadata=metadata, spec=spec))

    async def evict(self, pod: Pod) -> None:
        if task := self._cluster.cache.tasks.by_uid.get(pod.metadata.uid):
            self._simulation.evicted(task, "moved")

    def _ask(self, name: str, question: object, answer: type[T]) -> T:
        self._cluster.settle()
        records = query(self._cluster.core, name, {"question": msgspec.to_builtins(question)})
        return next(record for record in records if isinstance(record, answer))
