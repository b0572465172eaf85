"""From a MachineDeployment to the sizes of its MachineSets: the deletion list, and rolling updates."""

import hashlib
import json

from shim.sandbox.manifests import Manifest
from shim.sandbox.mcm import manifests
from shim.sandbox.mcm.sets import MARKED_AT, PRIORITY, SCALER_TIME
from shim.sandbox.mcm.world import World, annotations_of, is_terminating, name_of, phase_of, replicas_of

DELETION_LIST = "node.machine.sapcloud.io/trigger-deletion-by-mcm"
_SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_DISABLED_BY_MCM = f"{_SCALE_DOWN_DISABLED}-by-mcm"
_OUTDATED = {"key": "deployment.machine.sapcloud.io/prefer-no-schedule", "value": "True", "effect": "PreferNoSchedule"}
_SURGE = 1


def reconcile_deployment(world: World, deployment: Manifest) -> None:
    newest = _newest_set(world, deployment)
    older = [machine_set for machine_set in world.sets_of(deployment) if machine_set is not newest]
    _mark_listed(world, deployment)
    rolling = any(replicas_of(machine_set) or world.machines_of(machine_set) for machine_set in older)
    _mark_nodes(world, newest, older, rolling)
    if not deployment["spec"].get("paused"):
        _retire(world, deployment, older)
    wanted = replicas_of(deployment)
    room = wanted + _SURGE - sum(map(replicas_of, older))
    _resize(world, deployment, newest, min(wanted, max(room, replicas_of(newest))))


def _newest_set(world: World, deployment: Manifest) -> Manifest:
    digest = hashlib.sha256(json.dumps(deployment["spec"]["template"], sort_keys=True).encode()).hexdigest()
    name = f"{name_of(deployment)}-{digest[:5]}"
    sets = {name_of(machine_set): machine_set for machine_set in world.sets_of(deployment)}
    if name not in sets:
        sets[name] = world.create(manifests.machine_set(name, deployment))
        world.sets.append(sets[name])
    earlier = (int(annotations_of(one).get(manifests.REVISION, 0)) for key, one in sets.items() if key != name)
    world.annotate("MachineSet", sets[name], {manifests.REVISION: str(max(earlier, default=0) + 1)})
    return sets[name]


def _mark_listed(world: World, deployment: Manifest) -> None:
    """An entry is `name~time` or a bare name, and is pruned once its machine is on its way out."""
    annotations = annotations_of(deployment)
    machines = {name_of(machine): machine for machine in world.machines_of(*world.sets_of(deployment))}
    kept = []
    for entry in annotations.get(DELETION_LIST, "").split(","):
        name, _, time = entry.partition("~")
        machine = machines.get(name)
        if machine and not is_terminating(machine) and phase_of(machine) != "Failed":
            world.annotate("Machine", machine, {PRIORITY: "1", MARKED_AT: time or annotations.get(SCALER_TIME)})
            kept.append(entry)
    world.annotate("MachineDeployment", deployment, {DELETION_LIST: ",".join(kept) or None})


def _retire(world: World, deployment: Manifest, older: list[Manifest]) -> None:
    """Old machines go only as far as running ones can be spared."""
    sets = world.sets_of(deployment)
    spare = sum(_running(world, machine_set) for machine_set in sets) - replicas_of(deployment)
    for machine_set in older:
        running = _running(world, machine_set)
        going = max(0, min(spare, running))
        spare -= going
        _resize(world, deployment, machine_set, running - going)


def _running(world: World, machine_set: Manifest) -> int:
    machines = world.machines_of(machine_set)
    return min(replicas_of(machine_set), sum(phase_of(one) == "Running" for one in machines if not is_terminating(one)))


def _resize(world: World, deployment: Manifest, machine_set: Manifest, replicas: int) -> None:
    scaler_time = annotations_of(deployment).get(SCALER_TIME)
    if (replicas_of(machine_set), annotations_of(machine_set).get(SCALER_TIME)) != (replicas, scaler_time):
        changes = {"metadata": {"annotations": {SCALER_TIME: scaler_time}}, "spec": {"replicas": replicas}}
        world.patch("MachineSet", machine_set, changes)


def _mark_nodes(world: World, newest: Manifest, older: list[Manifest], rolling: bool) -> None:
    for machine_set in (newest, *older):
        for node in filter(None, (world.nodes.get(name_of(machine)) for machine in world.machines_of(machine_set))):
            annotations = annotations_of(node)
            if rolling and _SCALE_DOWN_DISABLED not in annotations:
                world.annotate("Node", node, {_SCALE_DOWN_DISABLED: "true", _DISABLED_BY_MCM: "true"})
            elif not rolling and _DISABLED_BY_MCM in annotations:
                world.annotate("Node", node, {_SCALE_DOWN_DISABLED: None, _DISABLED_BY_MCM: None})
            taints = node["spec"].get("taints", [])
            wanted = [taint for taint in taints if taint != _OUTDATED] + ([] if machine_set is newest else [_OUTDATED])
            if len(wanted) != len(taints):
                guard = {"resourceVersion": node["metadata"]["resourceVersion"]}
                world.patch("Node", node, {"metadata": guard, "spec": {"taints": wanted}})
