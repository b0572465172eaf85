"""From a MachineSet to its Machines."""

import secrets

from shim.sandbox.manifests import Manifest
from shim.sandbox.mcm import manifests
from shim.sandbox.mcm.world import World, annotations_of, is_terminating, name_of, phase_of, replicas_of

PRIORITY = "machinepriority.machine.sapcloud.io"
MARKED_AT = "machine.sapcloud.io/marked-for-deletion-time"
SCALER_TIME = "machine.sapcloud.io/last-deployment-replica-change-by-scaler-time"
_PHASES_BY_WORTH = {"Failed": 0, "CrashLoopBackOff": 1, "Unknown": 2, "": 3, "Pending": 3, "Running": 4}


def reconcile_set(world: World, machine_set: Manifest, frozen: bool) -> None:
    machines = world.machines_of(machine_set)
    world.set_status(machine_set, {"replicas": len(machines)})
    present = sorted((machine for machine in machines if not is_terminating(machine)), key=_worth, reverse=True)
    wanted = replicas_of(machine_set)
    staying = [machine for machine in present if not _is_doomed(machine, machine_set)][:wanted]
    for machine in present:
        if machine not in staying:
            world.delete("Machine", machine)
    for _ in range(0 if frozen else wanted - len(staying)):
        world.create(manifests.machine(f"{name_of(machine_set)}-{secrets.token_hex(3)}", machine_set))


def _is_doomed(machine: Manifest, machine_set: Manifest) -> bool:
    """A marked machine goes even if the set has grown again since."""
    marks, scaler_time = annotations_of(machine), annotations_of(machine_set).get(SCALER_TIME, "")
    is_marked = marks.get(PRIORITY) == "1" and MARKED_AT in marks and marks[MARKED_AT] <= scaler_time
    return is_marked or phase_of(machine) == "Failed"


def _worth(machine: Manifest) -> tuple[str, str, int, str]:
    marks = annotations_of(machine)
    phase = _PHASES_BY_WORTH.get(phase_of(machine), 0)
    return marks.get(PRIORITY, "3"), marks.get(MARKED_AT, ""), phase, machine["metadata"]["creationTimestamp"]
