"""From a MachineDeployment to its MachineSets and their Machines: sizes, deletions, rollouts and freezes."""

import hashlib
import json
import math
import secrets

from shim.sandbox.manifests import Manifest
from shim.sandbox.mcm import manifests
from shim.sandbox.mcm.machines import PRESERVE, SCALE_DOWN_DISABLED, is_preserved
from shim.sandbox.mcm.world import World, annotations_of, is_terminating, name_of, phase_of, replicas_of

DELETION_LIST = "node.machine.sapcloud.io/trigger-deletion-by-mcm"
SCALER_TIME = "machine.sapcloud.io/last-deployment-replica-change-by-scaler-time"
_PRIORITY = "machinepriority.machine.sapcloud.io"
_MARKED_AT = "machine.sapcloud.io/marked-for-deletion-time"
_DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"
_DISABLED_BY_MCM = f"{SCALE_DOWN_DISABLED}-by-mcm"
_OUTDATED = {"key": "deployment.machine.sapcloud.io/prefer-no-schedule", "value": "True", "effect": "PreferNoSchedule"}
_PHASES_BY_WORTH = {"Failed": 1, "CrashLoopBackOff": 2, "Unknown": 3, "Pending": 4, "Running": 5}
_TOLERATED_OVERSHOOT = 1


def reconcile_deployment(world: World, deployment: Manifest) -> None:
    newest = _newest_set(world, deployment)
    older = [machine_set for machine_set in world.sets_of(deployment) if machine_set is not newest]
    _mark_listed(world, deployment)
    rolling = any(replicas_of(machine_set) or world.machines_of(machine_set) for machine_set in older)
    _mark_nodes(world, newest, older, rolling)
    for machine_set, replicas in _sizes(world, deployment, newest, older):
        _resize(world, deployment, machine_set, replicas)
    for machine_set in (newest, *older):
        _preserve_failed(world, deployment, machine_set)
        _reconcile_set(world, deployment, machine_set)


def check_overshoot(world: World, deployment: Manifest) -> None:
    """Freeze a group while it has far more machines than replicas. Terminating machines count."""
    most = replicas_of(deployment) + _rollout_limit(deployment, "maxSurge") + _TOLERATED_OVERSHOOT
    overshoots = any(len(world.machines_of(machine_set)) > most for machine_set in world.sets_of(deployment))
    if overshoots != _is_frozen(deployment):
        world.patch(
            "MachineDeployment", deployment, {"metadata": {"labels": {"freeze": "True" if overshoots else None}}}
        )


def _is_frozen(deployment: Manifest) -> bool:
    return bool(deployment["metadata"].get("labels", {}).get("freeze") == "True")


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
            world.annotate("Machine", machine, {_PRIORITY: "1", _MARKED_AT: time or annotations.get(SCALER_TIME)})
            kept.append(entry)
    world.annotate("MachineDeployment", deployment, {DELETION_LIST: ",".join(kept) or None})


def _sizes(world: World, deployment: Manifest, newest: Manifest, older: list[Manifest]) -> list[tuple[Manifest, int]]:
    """A change of the deployment's size is passed on first. Otherwise the rollout, if any, goes one step on."""
    wanted = replicas_of(deployment)
    most = wanted + _rollout_limit(deployment, "maxSurge")
    active = [one for one in (*older, newest) if replicas_of(one)]
    resized = any(annotations_of(one).get(_DESIRED_REPLICAS) != str(wanted) for one in active)
    if resized or not active or deployment["spec"].get("paused"):
        if len(active) <= 1:  # That may be an old set.
            return [(active[0] if active else newest, wanted)]
        spare = most - sum(map(replicas_of, active))
        return _shrunk(active, -spare) + ([(newest, replicas_of(newest) + spare)] if spare > 0 else [])
    # A machine that is draining still counts against the surge.
    grown = min(wanted, replicas_of(newest) + max(0, most - len(world.machines_of(newest, *older))))
    if grown != replicas_of(newest):
        return [(newest, grown)]
    needed = wanted - _rollout_limit(deployment, "maxUnavailable")
    return [(newest, grown), *_shrunk(older, sum(map(replicas_of, older)) + _running(world, newest) - needed)]


def _shrunk(machine_sets: list[Manifest], count: int) -> list[tuple[Manifest, int]]:
    sizes = []
    for machine_set in machine_sets:
        going = max(0, min(count, replicas_of(machine_set)))
        count -= going
        sizes.append((machine_set, replicas_of(machine_set) - going))
    return sizes


def _rollout_limit(deployment: Manifest, name: str) -> int:
    value = str(deployment["spec"].get("strategy", {}).get("rollingUpdate", {}).get(name, int(name == "maxSurge")))
    if not value.endswith("%"):
        return int(value)
    return (math.ceil if name == "maxSurge" else math.floor)(int(value[:-1]) * replicas_of(deployment) / 100)


def _running(world: World, machine_set: Manifest) -> int:
    machines = world.machines_of(machine_set)
    return min(replicas_of(machine_set), sum(phase_of(one) == "Running" for one in machines if not is_terminating(one)))


def _resize(world: World, deployment: Manifest, machine_set: Manifest, replicas: int) -> None:
    notes = {SCALER_TIME: annotations_of(deployment).get(SCALER_TIME), _DESIRED_REPLICAS: str(replicas_of(deployment))}
    world.annotate("MachineSet", machine_set, notes)
    if replicas_of(machine_set) != replicas:
        world.patch("MachineSet", machine_set, {"spec": {"replicas": replicas}})


def _preserve_failed(world: World, deployment: Manifest, machine_set: Manifest) -> None:
    machines = [one for one in world.machines_of(machine_set) if not is_terminating(one)]
    free = deployment["spec"].get("autoPreserveFailedMachineMax", 0) - sum(map(is_preserved, machines))
    for machine in [one for one in machines if phase_of(one) == "Failed" and not is_preserved(one)][: max(0, free)]:
        world.annotate("Machine", machine, {PRESERVE: "auto-preserved"})


def _reconcile_set(world: World, deployment: Manifest, machine_set: Manifest) -> None:
    """The surplus and the doomed are chosen apart, so a machine that nobody named can go along with a named one."""
    machines = world.machines_of(machine_set)
    world.set_status(machine_set, {"replicas": len(machines)})
    present = sorted((machine for machine in machines if not is_terminating(machine)), key=_worth)
    surplus = len(present) - replicas_of(machine_set)
    for index, machine in enumerate(present):
        if index < surplus or _is_doomed(machine, machine_set):
            world.delete("Machine", machine)
    for _ in range(0 if _is_frozen(deployment) else -surplus):
        world.create(manifests.machine(f"{name_of(machine_set)}-{secrets.token_hex(3)}", machine_set))


def _is_doomed(machine: Manifest, machine_set: Manifest) -> bool:
    """A marked machine goes even if the set has grown again since."""
    marks, scaler_time = annotations_of(machine), annotations_of(machine_set).get(SCALER_TIME, "")
    is_marked = marks.get(_PRIORITY) == "1" and _MARKED_AT in marks and marks[_MARKED_AT] <= scaler_time
    return is_marked or (phase_of(machine) == "Failed" and not is_preserved(machine))


def _worth(machine: Manifest) -> tuple[object, ...]:
    marks = annotations_of(machine)
    mark = int(marks.get(_PRIORITY, 3)), _MARKED_AT not in marks, marks.get(_MARKED_AT, "")
    phase = _PHASES_BY_WORTH.get(phase_of(machine), 0)
    return is_preserved(machine), *mark, phase, machine["metadata"]["creationTimestamp"]


def _mark_nodes(world: World, newest: Manifest, older: list[Manifest], rolling: bool) -> None:
    for machine_set in (newest, *older):
        for node in filter(None, (world.nodes.get(name_of(machine)) for machine in world.machines_of(machine_set))):
            annotations = annotations_of(node)
            if rolling and SCALE_DOWN_DISABLED not in annotations:
                world.annotate("Node", node, {SCALE_DOWN_DISABLED: "true", _DISABLED_BY_MCM: "true"})
            elif not rolling and _DISABLED_BY_MCM in annotations:
                world.annotate("Node", node, {SCALE_DOWN_DISABLED: None, _DISABLED_BY_MCM: None})
            taints = node["spec"].get("taints", [])
            wanted = [taint for taint in taints if taint != _OUTDATED] + ([] if machine_set is newest else [_OUTDATED])
            if len(wanted) != len(taints):
                guard = {"resourceVersion": node["metadata"]["resourceVersion"]}
                world.patch("Node", node, {"metadata": guard, "spec": {"taints": wanted}})
