"""From a MachineDeployment to its MachineSets and their Machines: sizes, deletions, rollouts and freezes."""

import hashlib
import json
import math
import secrets

from shim.sandbox.manifests import Manifest
from shim.sandbox.mcm import manifests
from shim.sandbox.mcm.machines import PRESERVE, SCALE_DOWN_DISABLED, is_preserved
from shim.sandbox.mcm.snapshot import Snapshot, annotations_of, is_terminating, name_of, phase_of, replicas_of

DELETION_LIST = "node.machine.sapcloud.io/trigger-deletion-by-mcm"
SCALER_TIME = "machine.sapcloud.io/last-deployment-replica-change-by-scaler-time"
_PRIORITY = "machinepriority.machine.sapcloud.io"
_MARKED_AT = "machine.sapcloud.io/marked-for-deletion-time"
_DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"
_DISABLED_BY_MCM = f"{SCALE_DOWN_DISABLED}-by-mcm"
_OUTDATED = {"key": "deployment.machine.sapcloud.io/prefer-no-schedule", "value": "True", "effect": "PreferNoSchedule"}
_PHASES_BY_WORTH = {"Failed": 1, "CrashLoopBackOff": 2, "Unknown": 3, "Pending": 4, "Running": 5}
_TOLERATED_OVERSHOOT = 1


def reconcile_deployment(snapshot: Snapshot, deployment: Manifest) -> None:
    newest = _newest_set(snapshot, deployment)
    older = [machine_set for machine_set in snapshot.sets_of(deployment) if machine_set is not newest]
    _mark_listed(snapshot, deployment)
    rolling = any(replicas_of(machine_set) or snapshot.machines_of(machine_set) for machine_set in older)
    _mark_nodes(snapshot, newest, older, rolling)
    for machine_set, replicas in _sizes(snapshot, deployment, newest, older):
        _resize(snapshot, deployment, machine_set, replicas)
    for machine_set in (newest, *older):
        _preserve_failed(snapshot, deployment, machine_set)
        _reconcile_set(snapshot, deployment, machine_set)


def check_overshoot(snapshot: Snapshot, deployment: Manifest) -> None:
    """Freeze a group while it has far more machines than replicas. Terminating machines count."""
    most = replicas_of(deployment) + _rollout_limit(deployment, "maxSurge") + _TOLERATED_OVERSHOOT
    overshoots = any(len(snapshot.machines_of(machine_set)) > most for machine_set in snapshot.sets_of(deployment))
    if overshoots != _is_frozen(deployment):
        snapshot.patch(
            "MachineDeployment", deployment, {"metadata": {"labels": {"freeze": "True" if overshoots else None}}}
        )


def _is_frozen(deployment: Manifest) -> bool:
    return bool(deployment["metadata"].get("labels", {}).get("freeze") == "True")


def _newest_set(snapshot: Snapshot, deployment: Manifest) -> Manifest:
    digest = hashlib.sha256(json.dumps(deployment["spec"]["template"], sort_keys=True).encode()).hexdigest()
    name = f"{name_of(deployment)}-{digest[:5]}"
    sets = {name_of(machine_set): machine_set for machine_set in snapshot.sets_of(deployment)}
    if name not in sets:
        sets[name] = snapshot.create(manifests.machine_set(name, deployment))
        snapshot.sets.append(sets[name])
    earlier = (int(annotations_of(one).get(manifests.REVISION, 0)) for key, one in sets.items() if key != name)
    snapshot.annotate("MachineSet", sets[name], {manifests.REVISION: str(max(earlier, default=0) + 1)})
    return sets[name]


def _mark_listed(snapshot: Snapshot, deployment: Manifest) -> None:
    """An entry is `name~time` or a bare name, and is pruned once its machine is on its way out."""
    annotations = annotations_of(deployment)
    machines = {name_of(machine): machine for machine in snapshot.machines_of(*snapshot.sets_of(deployment))}
    kept = []
    for entry in annotations.get(DELETION_LIST, "").split(","):
        name, _, time = entry.partition("~")
        machine = machines.get(name)
        if machine and not is_terminating(machine) and phase_of(machine) != "Failed":
            snapshot.annotate("Machine", machine, {_PRIORITY: "1", _MARKED_AT: time or annotations.get(SCALER_TIME)})
            kept.append(entry)
    snapshot.annotate("MachineDeployment", deployment, {DELETION_LIST: ",".join(kept) or None})


def _sizes(
    snapshot: Snapshot, deployment: Manifest, newest: Manifest, older: list[Manifest]
) -> list[tuple[Manifest, int]]:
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
    grown = min(wanted, replicas_of(newest) + max(0, most - len(snapshot.machines_of(newest, *older))))
    if grown != replicas_of(newest):
        return [(newest, grown)]
    needed = wanted - _rollout_limit(deployment, "maxUnavailable")
    return [(newest, grown), *_shrunk(older, sum(map(replicas_of, older)) + _running(snapshot, newest) - needed)]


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


def _running(snapshot: Snapshot, machine_set: Manifest) -> int:
    machines = snapshot.machines_of(machine_set)
    return min(replicas_of(machine_set), sum(phase_of(one) == "Running" for one in machines if not is_terminating(one)))


def _resize(snapshot: Snapshot, deployment: Manifest, machine_set: Manifest, replicas: int) -> None:
    notes = {SCALER_TIME: annotations_of(deployment).get(SCALER_TIME), _DESIRED_REPLICAS: str(replicas_of(deployment))}
    snapshot.annotate("MachineSet", machine_set, notes)
    if replicas_of(machine_set) != replicas:
        snapshot.patch("MachineSet", machine_set, {"spec": {"replicas": replicas}})


def _preserve_failed(snapshot: Snapshot, deployment: Manifest, machine_set: Manifest) -> None:
    machines = [one for one in snapshot.machines_of(machine_set) if not is_terminating(one)]
    free = deployment["spec"].get("autoPreserveFailedMachineMax", 0) - sum(map(is_preserved, machines))
    for machine in [one for one in machines if phase_of(one) == "Failed" and not is_preserved(one)][: max(0, free)]:
        snapshot.annotate("Machine", machine, {PRESERVE: "auto-preserved"})


def _reconcile_set(snapshot: Snapshot, deployment: Manifest, machine_set: Manifest) -> None:
    """The surplus and the doomed are chosen apart, so a machine that nobody named can go along with a named one."""
    machines = snapshot.machines_of(machine_set)
    snapshot.set_status(machine_set, {"replicas": len(machines)})
    present = sorted((machine for machine in machines if not is_terminating(machine)), key=_worth)
    surplus = len(present) - replicas_of(machine_set)
    for index, machine in enumerate(present):
        if index < surplus or _is_doomed(machine, machine_set):
            snapshot.delete("Machine", machine)
    for _ in range(0 if _is_frozen(deployment) else -surplus):
        snapshot.create(manifests.machine(f"{name_of(machine_set)}-{secrets.token_hex(3)}", machine_set))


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


def _mark_nodes(snapshot: Snapshot, newest: Manifest, older: list[Manifest], rolling: bool) -> None:
    for machine_set in (newest, *older):
        for node in filter(
            None, (snapshot.nodes.get(name_of(machine)) for machine in snapshot.machines_of(machine_set))
        ):
            annotations = annotations_of(node)
            if rolling and SCALE_DOWN_DISABLED not in annotations:
                snapshot.annotate("Node", node, {SCALE_DOWN_DISABLED: "true", _DISABLED_BY_MCM: "true"})
            elif not rolling and _DISABLED_BY_MCM in annotations:
                snapshot.annotate("Node", node, {SCALE_DOWN_DISABLED: None, _DISABLED_BY_MCM: None})
            taints = node["spec"].get("taints", [])
            wanted = [taint for taint in taints if taint != _OUTDATED] + ([] if machine_set is newest else [_OUTDATED])
            if len(wanted) != len(taints):
                guard = {"resourceVersion": node["metadata"]["resourceVersion"]}
                snapshot.patch("Node", node, {"metadata": guard, "spec": {"taints": wanted}})
