"""What is simulated: the objects of some manifests, and when each workload arrives and how long its pods run."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from shim.autoscale.objects import CloudNode, CloudNodeStatus
from shim.cache.cache import KINDS
from shim.config.configmaps import CONFIGS_NAME, DEFAULTS_NAME, Settings, merge
from shim.kube.objects import Condition, ConfigMap
from shim.manifests import operators, reading, workloads
from shim.manifests.defaults import Defaults
from shim.manifests.reading import Manifest
from shim.manifests.specs import BudgetLimits, GivenBudget, GivenVolumeClaim
from shim.manifests.workloads import Workload, with_uid
from shim.model import yamltext
from shim.model.devices import ResourceSlice
from shim.model.meta import KubeObject, Metadata
from shim.model.times import parse_time
from shim.util.errors import UserError
from shim.util.text import shorten

ARRIVAL = "ykshim.io/arrival"
DURATION = "ykshim.io/duration"
MAX_PODS = 200_000
_BUDGET = "PodDisruptionBudget"


class _Times(msgspec.Struct, forbid_unknown_fields=True):
    arrival: str | int | float | None = None
    duration: str | int | float | None = None


class _TimesFile(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    workloads: dict[str, _Times] = {}


@dataclass(frozen=True)
class Timed:
    workload: Workload
    arrival: float
    duration: float | None  # none: its pods never end


@dataclass(frozen=True)
class Scenario:
    manifests: list[Manifest]
    objects: list[tuple[str, KubeObject]]
    workloads: list[Timed]
    defaults: Defaults
    settings: Settings  # from the scheduler's ConfigMaps, where the manifests have them
    warnings: list[str]

    def budget_limits(self) -> dict[str, BudgetLimits]:
        return {each.key: each.decode(GivenBudget).spec for each in self.manifests if each.kind == _BUDGET}


def load_scenario(files: Sequence[Path], times_file: Path | None, default_duration: float | None) -> Scenario:
    """Raises UserError. An object that cannot be read is left out, with a warning."""
    given = (manifest for path in files for manifest in reading.parse(*reading.read_file(path)))
    manifests = list({(manifest.kind, manifest.key): manifest for manifest in given}.values())
    times = _read_times(times_file) if times_file else {}
    warnings: list[str] = []
    defaults = Defaults()
    found: list[Workload] = []
    sound: list[Manifest] = []
    for each in manifests:
        _tolerating(warnings, partial(_read_with_parts, each, manifests, defaults, found, sound))
    objects = [(each.kind, _stored(each, defaults)) for each in sound if each.kind in KINDS and each.kind != "Pod"]
    timed = [_timed(workload, times, default_duration) for workload in workloads.without_owners(found)]
    timed = [each for each in timed if _tolerating(warnings, partial(each.workload.replica, 0, defaults))]
    if (pods := sum(each.workload.completions for each in timed)) > MAX_PODS:
        raise UserError(f"the workloads have {pods:,} pods, and the limit is {MAX_PODS:,}")
    if not timed:
        raise UserError(
            warnings[0] if warnings else "the files hold no Pod, Job, Deployment, StatefulSet or ReplicaSet"
        )
    keys = [_named(each.workload).key for each in timed]
    unused = [pattern for pattern in times if not any(_matches(key, pattern) for key in keys)]
    warnings += [f"{times_file}: {pattern} matches no workload" for pattern in unused]
    warnings += _slices_without_a_node(objects) + _unread_kinds(sound)
    maps = {each.name: each.decode(ConfigMap) for each in sound if _is_configuration(each)}
    return Scenario(sound, objects, timed, defaults, merge(maps.get(DEFAULTS_NAME), maps.get(CONFIGS_NAME)), warnings)


def _unread_kinds(manifests: list[Manifest]) -> list[str]:
    """A misspelt kind, or a workload such as a CronJob, would otherwise be missing from the figures unnoticed."""
    counts = Counter(each.kind for each in manifests if each.kind not in (*KINDS, *reading.NAMESPACED, "RuntimeClass"))
    listed = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    return [f"left out: {shorten(listed, 500)}"] if listed else []


def _slices_without_a_node(objects: list[tuple[str, KubeObject]]) -> list[str]:
    nodes = {each.metadata.name for kind, each in objects if kind == "Node"}
    return [
        f"ResourceSlice {each.metadata.name} is unused: the files hold no Node {each.spec.node_name!r}"
        for _, each in objects
        if isinstance(each, ResourceSlice) and each.spec.node_name and each.spec.node_name not in nodes
    ]


def _tolerating(warnings: list[str], check: Callable[[], object]) -> bool:
    try:
        check()
    except UserError as error:
        warnings.append(f"left out: {error}")
        return False
    return True


def _read_with_parts(
    manifest: Manifest, others: list[Manifest], defaults: Defaults, found: list[Workload], sound: list[Manifest]
) -> None:
    """Adds all of it to `found` and `sound`, or nothing."""
    whole = [manifest, *operators.parts(manifest, others)]
    own: list[Workload] = []
    for each in whole:
        _read(each, defaults, own)
    found += own
    sound += whole


def _read(manifest: Manifest, defaults: Defaults, found: list[Workload]) -> None:
    defaults.learn([manifest])
    if _is_configuration(manifest):
        manifest.decode(ConfigMap)
    elif manifest.kind in KINDS and manifest.kind != "Pod":
        manifest.decode(KINDS[manifest.kind])
    if manifest.kind == _BUDGET:
        manifest.decode(GivenBudget)
    if manifest.kind in workloads.KINDS:
        found.append(workloads.workload(manifest))


def _is_configuration(manifest: Manifest) -> bool:
    return manifest.kind == "ConfigMap" and manifest.name in (DEFAULTS_NAME, CONFIGS_NAME)


def _stored(manifest: Manifest, defaults: Defaults) -> KubeObject:
    stored: KubeObject
    if manifest.kind == "PersistentVolumeClaim":
        stored = defaults.admit_volume_claim(manifest.decode(GivenVolumeClaim))
    elif manifest.kind == "Node":
        stored = _as_a_kubelet_would(manifest.decode(CloudNode))
    else:
        stored = manifest.decode(KINDS[manifest.kind])
    return replace(stored, metadata=with_uid(manifest.kind, stored.metadata))


def _as_a_kubelet_would(node: CloudNode) -> CloudNode:
    """A node that is written by hand need say no more than its size."""
    status, meta = node.status, node.metadata
    allocatable = {"pods": "110", **(status.allocatable or status.capacity)}
    labelled = replace(meta, labels={"kubernetes.io/hostname": meta.name, **meta.labels})
    return CloudNode(
        labelled, node.spec, CloudNodeStatus(allocatable, status.conditions or (Condition("Ready", "True"),))
    )


def _read_times(path: Path) -> dict[str, _Times]:
    text, source = reading.read_file(path)
    try:
        files = [msgspec.convert(each, _TimesFile) for each in yamltext.load_all(text) if each is not None]
    except ValueError as error:
        raise UserError(f"{source}: {error}") from None
    if any(each.version != 1 for each in files):
        raise UserError(f"{source}: this release reads only version 1")
    return {pattern: times for each in files for pattern, times in each.workloads.items()}


def _matches(key: str, pattern: str) -> bool:
    return fnmatchcase(key if "/" in pattern else key.partition("/")[2], pattern)


def _named(workload: Workload) -> Metadata:
    """Of the object that the user wrote."""
    return workload.manifest.whole or workload.metadata


def _timed(workload: Workload, times: dict[str, _Times], default_duration: float | None) -> Timed:
    named = _named(workload)
    annotations = named.annotations | workload.template.metadata.annotations | workload.metadata.annotations
    listed = [entry for pattern, entry in times.items() if _matches(named.key, pattern)]

    def first(name: str, values: list[str | float | None]) -> float | None:
        try:
            return next((parse_time(value) for value in values if value is not None), None)
        except ValueError as error:
            raise workload.manifest.error(f"its {name}: {error}") from None

    arrival = first("arrival", [*(entry.arrival for entry in listed), annotations.get(ARRIVAL)])
    duration = first("duration", [*(entry.duration for entry in listed), annotations.get(DURATION)])
    ends = workload.manifest.kind in ("Job", "Pod") and not workload.template.spec.node_name
    return Timed(workload, arrival or 0.0, default_duration if duration is None and ends else duration)
