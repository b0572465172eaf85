"""Reads manifests from YAML or JSON, and decodes them into slim objects with errors that name the place."""

import json
import re
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from shim.kube import kinds, workloads
from shim.model import yamltext
from shim.model.meta import Metadata
from shim.model.quantity import QuantityError, nanos
from shim.util.errors import UserError
from shim.util.text import shorten

T = TypeVar("T")
Body = dict[str, Any]

STANDARD_INPUT = "-"
NAMESPACED = frozenset(
    {
        *("Pod", "Job", "Deployment", "StatefulSet", "ReplicaSet", "PodDisruptionBudget", "LimitRange", "ConfigMap"),
        *("ResourceClaim", "ResourceClaimTemplate", "PersistentVolumeClaim", "CSIStorageCapacity"),
        *("DaemonSet", "MachineDeployment", "MachineClass", "RayCluster", "ResourceQuota", *workloads.KINDS),
    }
)
# Every number below one of these fields is a quantity, which the API server would turn into text.
_QUANTITY_FIELDS = frozenset(
    {
        *("requests", "limits", "overhead", "capacity", "allocatable", "allocatedResources", "consumedCapacity"),
        *("counters", "maximumVolumeSize", "podFixed"),
    }
)
# Elsewhere these names mean other things.
_QUANTITY_PATHS = re.compile(r"spec\.hard|status\.used|spec\.limits\[\d+]\.(min|max|default)\w*")
_FREE_FORM_FIELDS = frozenset({"parameters", "labels", "annotations", "matchLabels", "nodeSelector", "attributes"})
_SURROGATE_PAIR = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class Milestone(NamedTuple):
    """All Jobs of one of a JobSet's replicated jobs have the status Ready or Complete."""

    job_set: str  # its UID
    replicated_job: str
    status: str


@dataclass(frozen=True)
class Manifest:
    place: str  # the file, and the line where it is known
    kind: str
    body: Body
    whole: Metadata | None = None  # of the JobSet, LeaderWorkerSet or RayCluster that this is a part of
    awaits: tuple[Milestone, ...] = ()  # before its JobSet makes it

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"].get("namespace", ""))

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def title(self) -> str:
        return f"{self.kind} {self.key}"

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.place}: {shorten(self.kind, 80)} {shorten(self.name, 253)}: {shorten(problem, 500)}")

    def decode(self, model: type[T], body: Body | None = None) -> T:
        """Its body, or another in its place. Raises UserError, naming the field."""
        try:
            normal = _normal(body or self.body, "", quantities=False)
            return msgspec.json.decode(msgspec.json.encode(normal), type=model)
        except (ValueError, OverflowError) as error:
            problem, _, field = str(error).partition(" - at `$.")
            raise self.error(f"{field.rstrip('`')}: {problem}" if field else problem) from None


def read_file(path: str | Path) -> tuple[str, str]:
    """The text of a file, or of standard input for `-`, and what to call it. Raises UserError."""
    piped = str(path) == STANDARD_INPUT
    source = "standard input" if piped else str(path)
    try:
        with sys.stdin.buffer if piped else Path(path).open("rb") as stream:
            return yamltext.decode(stream.read(yamltext.MAX_SIZE + 1)), source
    except OSError as error:
        raise UserError(f"cannot read {source}: {error.strerror}") from None
    except yamltext.YamlError as error:
        raise UserError(f"{source}: {error}") from None


def parse(text: str, source: str, namespace: str = "default", max_values: int = yamltext.MAX_VALUES) -> list[Manifest]:
    """Every object, with lists flattened. One that should have a namespace and names none gets `namespace`."""
    try:
        documents = list(_documents(text, source, max_values))
    except yamltext.YamlError as error:
        raise UserError(f"{source}: {error}") from None
    return [manifest for place, document in documents for manifest in objects_in(document, place, namespace)]


def objects_in(document: object, place: str, namespace: str) -> list[Manifest]:
    """Of one decoded document. Raises UserError."""
    return list(_objects(document, place, namespace, ""))


def _documents(text: str, source: str, max_values: int) -> Iterator[tuple[str, object]]:
    if text.lstrip().startswith(("{", "[")):  # JSON may escape a character as two halves, which YAML may not
        text = _SURROGATE_PAIR.sub(lambda match: json.loads(f'"{match[1]}"') if match[1] else match[0], text)
        if (document := _sound_json(text, max_values)) is not None:
            line = 1 + text.count("\n", 0, len(text) - len(text.lstrip()))
            yield f"{source}:{line}", document
            return
    for node in yamltext.parse(text if text.strip() else "", max_values):
        yield f"{source}:{node.line}", yamltext.to_plain(node)


def _sound_json(text: str, max_values: int) -> object:
    """One JSON document, read ten times as fast as YAML. None for all else, which the YAML reader reads or explains."""
    if len(text) > yamltext.MAX_SIZE or _SURROGATE.search(text):
        return None
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats, parse_constant=str)
    except (ValueError, RecursionError):
        return None
    level, values = [document], 1
    for _ in range(yamltext.MAX_DEPTH - 1):
        values += sum(len(each) * (2 if type(each) is dict else 1) for each in level)
        items = (item for each in level for item in (each.values() if type(each) is dict else each))
        level = [item for item in items if type(item) in (dict, list)]
    return None if level or values > max_values else document


def _without_repeats(pairs: list[tuple[str, object]]) -> Body:
    if len(body := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return body


def _objects(document: object, place: str, namespace: str, implied_kind: str) -> Iterator[Manifest]:
    match document:
        case None:
            return
        case list(items):
            for number, item in enumerate(items):
                yield from _objects(item, f"{place}: item {number + 1}", namespace, implied_kind)
        case {"kind": str(kind), "items": list() | None as items} if kind.endswith("List"):
            yield from _objects(items, place, namespace, kind.removesuffix("List"))
        case dict(body) if isinstance(kind := body.get("kind") or implied_kind, str) and kind:
            yield _manifest(body, kinds.name_of(kind, str(body.get("apiVersion") or "")), place, namespace)
        case _:
            raise UserError(f"{place}: this is not a Kubernetes object, as it has no kind")


def _manifest(body: Body, kind: str, place: str, namespace: str) -> Manifest:
    match body.get("metadata"):
        case {"name": str(name)} if name:
            pass
        case {"generateName": str(prefix)} if prefix:
            name = f"{prefix}{zlib.crc32(place.encode(errors='replace')) >> 12:05x}"
        case _:
            raise UserError(f"{place}: {shorten(kind, 80)}: metadata.name must be given, as text")
    metadata = {**body["metadata"], "name": name}
    metadata["namespace"] = (metadata.get("namespace") or namespace) if kind in NAMESPACED else ""
    return Manifest(place, kind, {**body, "metadata": metadata})


def _normal(value: object, path: str, *, quantities: bool) -> object:
    """As the API server stores it: without nulls, and with quantities as text. Raises ValueError."""
    if isinstance(value, dict):
        return {key: _field(key, item, path, quantities) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_normal(item, f"{path}[{index}]", quantities=quantities) for index, item in enumerate(value)]
    return _quantity(str(value), path) if quantities else value


def _field(key: str, value: object, path: str, quantities: bool) -> object:
    if key in _FREE_FORM_FIELDS and isinstance(value, dict):
        return value
    # A claim's requests and a LimitRange's limits are lists, and a CSINode's allocatable holds a count.
    counted = key == "allocatable" and isinstance(value, dict) and "count" in value
    holds_quantities = key in _QUANTITY_FIELDS and not isinstance(value, list) and not counted
    path = f"{path}.{key}" if path else key
    holds_quantities |= isinstance(value, dict) and _QUANTITY_PATHS.fullmatch(path) is not None
    return _normal(value, path, quantities=quantities or holds_quantities)


def _quantity(text: str, path: str) -> str:
    try:
        if nanos(text.strip()) < 0:
            raise ValueError(f"{path}: {text} is negative")
    except QuantityError as error:
        raise ValueError(f"{path}: {error}") from None
    return text.strip()
