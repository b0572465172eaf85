"""A MachineDeployment read as a node group, from watched objects or from ones just fetched."""

from shim.autoscale.groups import GroupStatus, Instance, InstanceState, OutOfResources
from shim.autoscale.mcm.deletions import listed_machines
from shim.autoscale.mcm.inventory import PLACEHOLDER_PREFIX, Inventory
from shim.autoscale.mcm.objects import Machine, MachineDeployment, MachineSet
from shim.autoscale.objects import is_protected
from shim.util.text import natural_number

_REVISION = "deployment.kubernetes.io/revision"
_OUT_OF_RESOURCES = "ResourceExhausted"
_UNJOINED_PHASES = ("", "Pending", "CrashLoopBackOff")
_ENDING_PHASES = ("Failed", "Terminating")


class GroupView:
    def __init__(self, deployment: MachineDeployment, inventory: Inventory) -> None:
        self.deployment = deployment
        self.listed = listed_machines(deployment.metadata.annotations)
        self._inventory = inventory
        self._sets = inventory.sets.find("owner", deployment.metadata.uid)

    def status(self) -> GroupStatus:
        metadata = self.deployment.metadata
        controllers = self._inventory.controllers.by_key.values()
        return GroupStatus(
            exists=metadata.deletion_timestamp is None,
            target_size=max(0, self.deployment.spec.replicas),
            rolling=any(self._is_populated(machine_set) for machine_set in self._older_sets()),
            frozen=metadata.labels.get("freeze") == "True",
            paused=any(controller.status.available_replicas == 0 for controller in controllers),
        )

    def instances(self) -> list[Instance]:
        machines = self._inventory.machines_under(self.deployment)
        return sorted(map(self.instance, machines), key=lambda instance: instance.name)

    def instance(self, machine: Machine) -> Instance:
        name = machine.metadata.name
        node = self._inventory.node_of(machine)
        state = self._state(machine)
        return Instance(
            id=(node and node.spec.provider_id) or PLACEHOLDER_PREFIX + name,
            name=name,
            state=state,
            node_name=node.metadata.name if node else "",
            created=machine.metadata.creation_timestamp,
            error=_out_of_resources(machine) if state is InstanceState.CREATING else None,
        )

    def is_protected(self, instance: Instance) -> bool:
        machine = self._inventory.machines.by_key.get(self._inventory.key(instance.name))
        node = self._inventory.target.nodes.by_key.get(instance.node_name)
        return any(one and is_protected(one) for one in (machine, node))

    def _state(self, machine: Machine) -> InstanceState:
        phase = machine.status.current_status.phase
        if machine.metadata.deletion_timestamp or phase in _ENDING_PHASES or machine.metadata.name in self.listed:
            return InstanceState.DELETING
        return InstanceState.CREATING if phase in _UNJOINED_PHASES else InstanceState.RUNNING

    def _older_sets(self) -> list[MachineSet]:
        """All but the newest set. That one is old too if the class has changed and MCM has not yet acted on it."""
        current = [one for one in self._sets if one.spec.class_name in ("", self.deployment.spec.class_name)]
        newest = max(current, key=_recency, default=None)
        return [machine_set for machine_set in self._sets if machine_set is not newest]

    def _is_populated(self, machine_set: MachineSet) -> bool:
        replicas = machine_set.spec.replicas or machine_set.status.replicas
        return bool(replicas or self._inventory.machines_under(machine_set))


def _recency(machine_set: MachineSet) -> tuple[int, float, int, str]:
    """A rollback revives an old set under a new revision, so age comes second."""
    metadata = machine_set.metadata
    revision = natural_number(metadata.annotations.get(_REVISION)) or 0
    created = metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0
    return revision, created, machine_set.spec.replicas, metadata.name


def _out_of_resources(machine: Machine) -> OutOfResources | None:
    last = machine.status.last_operation
    if (last.type, last.state, last.error_code) != ("Create", "Failed", _OUT_OF_RESOURCES):
        return None
    return OutOfResources(last.error_code, last.description)
