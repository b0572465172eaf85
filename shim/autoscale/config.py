"""What flags say about node groups, and the admin's file of what their nodes reserve and which devices they have."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import structlog
from msgspec import inspect

from shim.autoscale.mcm.deletions import DeletionFormat
from shim.autoscale.specs import GroupSpec, check_name, parse_specs
from shim.kube.objects import Quantities
from shim.model import yamltext
from shim.model.devices import Attribute, Capacity, Consumption, CounterSet, DeviceSpec, SliceSpec
from shim.model.meta import Slim
from shim.model.quantity import nanos
from shim.model.selectors import Taint
from shim.model.yamltext import Map, Node, Scalar, Seq, YamlError
from shim.util.errors import UserError
from shim.util.files import read_bounded
from shim.util.text import printable, shorten

log = structlog.get_logger()

FORMAT_VERSION = 1
# What a ConfigMap can hold.
MAX_FILE_BYTES = 2**20
MAX_DEVICES_PER_NODE = 1024


@dataclass(frozen=True)
class GroupSettings:
    reserved: Quantities = field(default_factory=dict)
    slices: tuple[SliceSpec, ...] = ()


@dataclass(frozen=True)
class GroupsConfig:
    specs: tuple[GroupSpec, ...]
    settings: Mapping[str, GroupSettings] = field(default_factory=dict)
    control_kubeconfig: str | None = None
    deletion_format: DeletionFormat = DeletionFormat.NAMES


def load_config(
    nodes: Iterable[str], node_groups: Path | None, control_kubeconfig: str | None, deletion_format: DeletionFormat
) -> GroupsConfig:
    """Raises UserError."""
    specs = parse_specs(nodes)
    settings = read_group_settings(node_groups) if node_groups else {}
    if unused := sorted(settings.keys() - {spec.id for spec in specs}):
        log.warning("ignoring the settings of groups that no --nodes names", file=str(node_groups), groups=unused)
    return GroupsConfig(specs, settings, control_kubeconfig, deletion_format)


class _Devices(Slim, frozen=True):
    name: str
    count: int | None = None
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[Consumption, ...] = ()
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool = False

    def __post_init__(self) -> None:
        check_name("device's name", self.name)
        if self.count is not None and self.count < 1:
            raise ValueError("count must be at least 1")
        for name, attribute in self.attributes.items():
            if sum(value is not None for value in msgspec.structs.astuple(attribute)) != 1:
                raise ValueError(f"attribute {name!r} needs exactly one of string, int, bool and version")
        for capacity in self.capacity.values():
            nanos(capacity.value)
        for consumption in self.consumes_counters:
            for counter in consumption.counters.values():
                nanos(counter.value)

    def spell_out(self) -> list[DeviceSpec]:
        common = {name: getattr(self, name) for name in self.__struct_fields__ if name not in ("name", "count")}
        names = [self.name] if self.count is None else [f"{self.name}-{index}" for index in range(self.count)]
        return [DeviceSpec(name, **common) for name in names]


class _Slice(Slim, frozen=True):
    driver: str
    devices: tuple[_Devices, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()

    def __post_init__(self) -> None:
        check_name("driver", self.driver.lower())
        for counter_set in self.shared_counters:
            for counter in counter_set.counters.values():
                nanos(counter.value)

    def spell_out(self) -> SliceSpec:
        devices = tuple(device for alike in self.devices for device in alike.spell_out())
        return SliceSpec(self.driver, devices=devices, shared_counters=self.shared_counters)


class _Group(Slim, frozen=True):
    reserved: Quantities = {}
    slices: tuple[_Slice, ...] = ()

    def __post_init__(self) -> None:
        for name, amount in self.reserved.items():
            if nanos(amount) < 0:
                raise ValueError(f"the reservation of {name!r} is negative")
        if sum(alike.count or 1 for one in self.slices for alike in one.devices) > MAX_DEVICES_PER_NODE:
            raise ValueError(f"a node has more than the limit of {MAX_DEVICES_PER_NODE} devices")
        seen = set()
        for one in self.slices:
            for device in one.spell_out().devices:
                if (one.driver, device.name) in seen:
                    raise ValueError(f"driver {one.driver!r} has two devices named {device.name!r}")
                seen.add((one.driver, device.name))


class _Document(Slim, frozen=True):
    version: str
    groups: dict[str, _Group] = {}


def read_group_settings(path: Path) -> dict[str, GroupSettings]:
    """By group id. Raises UserError."""
    try:
        return _settings(read_bounded(path, MAX_FILE_BYTES))
    except ValueError as error:
        raise UserError(printable(f"{path}: {shorten(str(error), 300)}")) from None


def _settings(data: bytes) -> dict[str, GroupSettings]:
    documents = [document for document in yamltext.parse(yamltext.decode(data)) if not yamltext.is_null(document)]
    if not documents:
        raise ValueError(f"the file is empty; it needs 'version: {FORMAT_VERSION}' and 'groups'")
    settings = {}
    for document in documents:
        _check_version(document)
        read = _read(document, inspect.type_info(_Document))
        assert isinstance(read, _Document)
        for group_id, group in read.groups.items():
            if group_id in settings:
                raise YamlError(f"group {group_id!r} is already in an earlier document", document.line)
            settings[group_id] = GroupSettings(group.reserved, tuple(one.spell_out() for one in group.slices))
    return settings


def _check_version(document: Node) -> None:
    version = document.entries.get("version") if isinstance(document, Map) else None
    if not isinstance(version, Scalar):
        raise YamlError(f"a document must be a mapping with 'version: {FORMAT_VERSION}' and 'groups'", document.line)
    if version.text not in (f"{FORMAT_VERSION}", f"{FORMAT_VERSION}.0"):
        raise YamlError(
            f"format version {version.text!r} is unknown; this ykshim reads version {FORMAT_VERSION}", version.line
        )


def _read(node: Node, expected: inspect.Type) -> object:
    """Unlike msgspec's own conversion, this names lines, refuses unknown keys, and takes `cpu: 2` as the text 2."""
    match node, expected:
        case _, inspect.UnionType(types=(optional, _)):
            return _read(node, optional)
        case Scalar(), inspect.StrType() if not yamltext.is_null(node):
            return node.text
        case Scalar(), inspect.IntType() | inspect.BoolType():
            return _convert(node, int if isinstance(expected, inspect.IntType) else bool)
        case Seq(), inspect.VarTupleType(item_type=item_type):
            return tuple(_read(item, item_type) for item in node.items)
        case Map(), inspect.DictType(value_type=value_type):
            return {key: _read(value, value_type) for key, value in _entries(node).items()}
        case Map(), inspect.StructType():
            return _read_struct(node, expected)
    shapes = {inspect.VarTupleType: "a list", inspect.DictType: "a mapping", inspect.StructType: "a mapping"}
    raise YamlError(f"{shapes.get(type(expected), 'a single value')} is needed here", node.line)


def _convert(node: Scalar, wanted: type) -> object:
    try:
        return msgspec.convert(node.value, wanted, strict=False)
    except msgspec.ValidationError:
        raise YamlError(
            f"{node.text!r} is not {'a whole number' if wanted is int else 'true or false'}", node.line
        ) from None


def _read_struct(node: Map, expected: inspect.StructType) -> object:
    fields = {one.encode_name: one for one in expected.fields}
    values = {}
    for key, value in _entries(node).items():
        if key not in fields:
            raise YamlError(f"unknown key {key!r}; the keys here are {', '.join(fields)}", node.keys[key].line)
        if not yamltext.is_null(value):
            values[fields[key].name] = _read(value, fields[key].type)
        elif not isinstance(fields[key].type, inspect.DictType | inspect.VarTupleType):
            raise YamlError(f"{key!r} has no value", value.line)
    for key, one in fields.items():
        if one.required and one.name not in values:
            raise YamlError(f"{key!r} is missing", node.line)
    try:
        return expected.cls(**values)
    except ValueError as error:
        raise YamlError(str(error), node.line) from None


def _entries(node: Map) -> dict[str, Node]:
    for key in node.repeated:
        raise YamlError(f"the key {key.text!r} appears twice", key.line)
    return node.entries
