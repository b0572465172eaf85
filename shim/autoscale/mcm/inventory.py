"""What is known of one namespace's MCM objects and of the nodes, and which of them belong together."""

from functools import partial

from shim.autoscale.mcm.objects import (
    MACHINE_DEPLOYMENT,
    MACHINE_NAME_LABEL,
    MACHINE_SET,
    Deployment,
    Machine,
    MachineClass,
    MachineDeployment,
    MachineSet,
)
from shim.autoscale.objects import CloudNode, DaemonSet, Indexed
from shim.kube.kinds import Kind
from shim.model.devices import ResourceSlice
from shim.model.meta import KubeObject

PLACEHOLDER_PREFIX = "requested://"


class TargetCluster:
    """The cluster that machines join."""

    def __init__(self) -> None:
        self.nodes: Indexed[CloudNode] = Indexed(
            provider_id=lambda node: node.spec.provider_id,
            machine=lambda node: node.metadata.labels.get(MACHINE_NAME_LABEL, ""),
        )
        self.slices: Indexed[ResourceSlice] = Indexed(node=lambda one: one.spec.node_name)
        self.daemon_sets: Indexed[DaemonSet] = Indexed()


class Inventory:
    def __init__(self, namespace: str, target: TargetCluster) -> None:
        self.namespace = namespace
        self.target = target
        self.deployments: Indexed[MachineDeployment] = Indexed(uid=_uid)
        self.classes: Indexed[MachineClass] = Indexed()
        self.controllers: Indexed[Deployment] = Indexed()
        self.sets: Indexed[MachineSet] = Indexed(uid=_uid, owner=partial(_owner_uid, MACHINE_DEPLOYMENT))
        self.machines: Indexed[Machine] = Indexed(
            owner=partial(_owner_uid, MACHINE_SET),
            provider_id=lambda machine: machine.spec.provider_id,
            node=lambda machine: machine.node_name,
        )

    def key(self, name: str) -> str:
        return f"{self.namespace}/{name}"

    def machines_for(self, node: CloudNode) -> list[Machine]:
        """The machines with the strongest tie to the node: as a rule one, or none."""
        provider_id = node.spec.provider_id
        if provider_id.startswith(PLACEHOLDER_PREFIX):
            return self._named(provider_id.removeprefix(PLACEHOLDER_PREFIX))
        if exact := self.machines.find("provider_id", provider_id):
            return exact
        if machine_name := node.metadata.labels.get(MACHINE_NAME_LABEL):
            return self._named(machine_name)
        return self.machines.find("node", node.metadata.name)

    def node_of(self, machine: Machine) -> CloudNode | None:
        nodes = self.target.nodes
        candidates = (
            *nodes.find("provider_id", machine.spec.provider_id),
            *nodes.find("machine", machine.metadata.name),
            nodes.by_key.get(machine.node_name),
        )
        # A node's name can pass to another machine while the old one still bears it as a label.
        return next((node for node in candidates if node and machine in self.machines_for(node)), None)

    def machines_under(self, owner: MachineDeployment | MachineSet) -> list[Machine]:
        sets = [owner] if isinstance(owner, MachineSet) else self.sets.find("owner", owner.metadata.uid)
        return [machine for one in sets for machine in self.machines.find("owner", one.metadata.uid)]

    def deployment_of(self, machine: Machine) -> MachineDeployment | None:
        for machine_set in self.sets.find("uid", _owner_uid(MACHINE_SET, machine)):
            for deployment in self.deployments.find("uid", _owner_uid(MACHINE_DEPLOYMENT, machine_set)):
                return deployment
        return None

    def _named(self, name: str) -> list[Machine]:
        machine = self.machines.by_key.get(self.key(name))
        return [machine] if machine else []


def _uid(owner: KubeObject) -> str:
    return owner.metadata.uid


def _owner_uid(kind: Kind, owned: KubeObject) -> str:
    reference = owned.metadata.controller
    return reference.uid if reference and reference.kind == kind.name else ""
