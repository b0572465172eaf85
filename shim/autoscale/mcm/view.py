"""A MachineDeployment read as a node group, from watched objects or from ones just fetched."""

from collections.abc import Callable, Mapping
from functools import cached_property

import msgspec

from shim.autoscale.groups import CreationError, Decision, GroupOptions, GroupStatus, Instance, InstanceState
from shim.autoscale.mcm.deletions import listed_machines
from shim.autoscale.mcm.inventory import PLACEHOLDER_PREFIX, Inventory
from shim.autoscale.mcm.objects import Machine, MachineDeployment, MachineSet
from shim.autoscale.objects import is_protected
from shim.model.times import parse_duration
from shim.util.text import natural_number, printable, shorten

_OPTION_PREFIX = "autoscaler.gardener.cloud/"
LAST_DECISION = "ykshim.io/last-decision"
_REVISION = "deployment.kubernetes.io/revision"
_DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"
_PRIORITY = "machinepriority.machine.sapcloud.io"
_PRESERVE = "node.machine.sapcloud.io/preserve"
# MCM retries these after 5 s, and any other after 3 min or more.
_TRANSIENT_CODES = ("Unknown", "DeadlineExceeded", "Aborted", "Unavailable", "Uninitialized")
_UNJOINED_PHASES = ("", "Pending", "CrashLoopBackOff")
_ENDING_PHASES = ("Failed", "Terminating")


class GroupView:
    def __init__(self, deployment: MachineDeployment, inventory: Inventory) -> None:
        self.deployment = deployment
        self.listed = listed_machines(deployment.metadata.annotations)
        self._inventory = inventory
        self._sets = inventory.sets.find("owner", deployment.metadata.uid)

    @cached_property
    def _machines(self) -> list[Machine]:
        return self._inventory.machines_under(self.deployment)

    def status(self) -> GroupStatus:
        metadata = self.deployment.metadata
        controllers = self._inventory.controllers.by_key.values()
        rolling = any(self._is_populated(machine_set) for machine_set in self._older_sets())
        return GroupStatus(
            exists=metadata.deletion_timestamp is None,
            target_size=max(0, self.deployment.spec.replicas),
            rolling=rolling,
            frozen=metadata.labels.get("freeze") == "True",
            paused=any(controller.status.available_replicas == 0 for controller in controllers),
            held_back=self._held_back() if rolling else 0,
            first_to_go=min((one.metadata.name for one in self.counted() if _outranks_our_victims(one)), default=""),
            last_decision=_last_decision(self.deployment),
        )

    def counted(self) -> list[Machine]:
        """The machines that MCM counts against `replicas`, failed ones too, less those that we have subtracted."""
        return [one for one in self._machines if one.phase != "Terminating" and one.metadata.name not in self.listed]

    def instances(self) -> list[Instance]:
        return sorted(map(self.instance, self._machines), key=lambda instance: instance.name)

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
            error=_creation_error(machine) if state in (InstanceState.CREATING, InstanceState.PRESERVED) else None,
        )

    def is_protected(self, instance: Instance) -> bool:
        """MCM puts a preserved machine last, so naming one would cost another machine as well."""
        machine = self._inventory.machines.by_key.get(self._inventory.key(instance.name))
        node = self._inventory.target.nodes.by_key.get(instance.node_name)
        return bool(machine and machine.is_preserved) or any(
            is_protected(one) or one.metadata.annotations.get(_PRESERVE) == "now" for one in (machine, node) if one
        )

    def _state(self, machine: Machine) -> InstanceState:
        if machine.metadata.deletion_timestamp or machine.metadata.name in self.listed:
            return InstanceState.DELETING
        if machine.phase == "Failed" and machine.is_preserved:
            return InstanceState.PRESERVED
        if machine.phase in _ENDING_PHASES:
            return InstanceState.DELETING
        return InstanceState.CREATING if machine.phase in _UNJOINED_PHASES else InstanceState.RUNNING

    def _held_back(self) -> int:
        """A draining machine counts against `maxSurge`, which can leave the sets smaller than the deployment.

        The sets say which size MCM last acted on. Replicas that were added since then will get their machines.
        """
        active = [one for one in self._sets if one.spec.replicas > 0]
        desired = min(
            (natural_number(one.metadata.annotations.get(_DESIRED_REPLICAS)) or 0 for one in active), default=0
        )
        draining = sum(one.metadata.deletion_timestamp is not None for one in self._machines)
        return max(0, min(draining, desired - sum(one.spec.replicas for one in active)))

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


def _last_decision(deployment: MachineDeployment) -> Decision | None:
    try:
        decision = msgspec.json.decode(deployment.metadata.annotations[LAST_DECISION], type=Decision)
    except (KeyError, ValueError, RecursionError):
        return None
    return Decision(1, shorten(printable(decision.text), 1000), decision.time) if 0 <= decision.time < 2**33 else None


def _outranks_our_victims(machine: Machine) -> bool:
    """MCM gives the machines that we name priority 1, and removes the lowest priority first."""
    priority = machine.metadata.annotations.get(_PRIORITY, "")
    return priority == "0" or priority.startswith("-")


def _creation_error(machine: Machine) -> CreationError | None:
    last = machine.status.last_operation
    if (last.type, last.state) != ("Create", "Failed"):
        return None
    return CreationError(last.error_code, last.description or last.error_code, last.error_code in _TRANSIENT_CODES)


def group_options(annotations: Mapping[str, str]) -> GroupOptions:
    """A value that cannot be read, or is out of range, overrides nothing."""

    def read(name: str, parse: Callable[[str], float], most: float = float("inf")) -> float | None:
        try:
            value = parse(annotations.get(_OPTION_PREFIX + name, ""))
        except ValueError:
            return None
        return value if 0 <= value <= most else None

    return GroupOptions(
        utilization_threshold=read("scale-down-utilization-threshold", float, 1),
        gpu_utilization_threshold=read("scale-down-gpu-utilization-threshold", float, 1),
        unneeded_time=read("scale-down-unneeded-time", parse_duration),
        unready_time=read("scale-down-unready-time", parse_duration),
        provision_time=read("max-node-provision-time", parse_duration),
    )
