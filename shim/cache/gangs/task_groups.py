"""YuniKorn's gang annotations."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any, Literal

import msgspec

from shim.cache.gangs.controllers import run_of
from shim.cache.gangs.source import Definition, GangId, Membership, Objects, Source, Unusable, topology_of
from shim.cache.pod_facts import TASK_GROUP_NAME
from shim.cache.submission import application_labels, stated_id
from shim.kube.objects import Pod
from shim.model.gangs import MAX_GANG_SIZE, GangSpec, TaskGroup, Topology
from shim.model.meta import Slim
from shim.model.quantity import INT64_MAX
from shim.model.resources import PODS, add_into, from_quantities, kubernetes_name
from shim.model.rules import Affinity, PodRules, PodTerm, PreferredNodeTerm, PreferredPodTerm, SpreadConstraint
from shim.model.selectors import Requirement, Toleration
from shim.model.wire import write_resources
from shim.util.text import natural_number
from si_proto import si_pb2

TASK_GROUPS = "yunikorn.apache.org/task-groups"
POLICY_PARAMETERS = "yunikorn.apache.org/schedulingPolicyParameters"
MAX_TIMEOUT_SECONDS = 10**9
MAX_TASK_GROUPS = 256
MAX_MISTAKES = 5
TASK_GROUPS_ERROR = "TaskGroupsError"

Style = Literal["", "Soft", "Hard"]

_INT32_MAX = 2**31 - 1
_SELECTOR_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
_TOLERATION_OPERATORS = ("", "Equal", "Exists", "Gt", "Lt")


class _Topology(Slim, frozen=True, forbid_unknown_fields=True):
    key: str
    mode: Literal["Required", "Preferred"] = "Required"


class _Group(Slim, frozen=True):
    name: str
    min_member: int | str  # Helm templates quote it
    min_resource: dict[str, str | int | float]
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    resource_claim_template_name: str = ""
    topology: _Topology | None = None


_SHAPE = msgspec.inspect.type_info(list[_Group])
_KEYS = [field.encode_name for field in msgspec.structs.fields(_Group)]


def in_task_groups(pod: Pod, _: Objects) -> Membership | None:
    meta = pod.metadata
    text, task_group = meta.annotations.get(TASK_GROUPS, ""), meta.annotations.get(TASK_GROUP_NAME, "")
    if not (text or task_group):
        return None
    if app_id := stated_id(meta):
        return Membership(GangId(OF_APPLICATION, meta.namespace, app_id), task_group)
    # Without an id, pods are one gang if they have one controller, or have none and the same definition.
    name = run_of(pod) or f"{zlib.crc32(text.encode()):08x}"
    return Membership(GangId(WITHOUT_ID, meta.namespace, name), task_group, (meta.controller or meta).name)


def write_task_groups(spec: GangSpec, request: si_pb2.AddApplicationRequest) -> None:
    """The gang as YuniKorn's request has it, so that a queue which could never run it refuses the application."""
    groups = [group for group in spec.root.groups if group.min_member]
    total: dict[str, int] = {}
    for group in groups:
        add_into(total, group.min_resource, group.min_member)
    write_resources({name: min(amount, INT64_MAX) for name, amount in total.items()}, request.placeholderAsk)
    request.task_groups = msgspec.json.encode(groups) if groups else b""
    request.gangSchedulingStyle, request.executionTimeoutMilliSeconds = spec.style, spec.timeout * 1000


def _define(_: str, __: Objects, pod: Pod, ___: Collection[str]) -> Definition:
    meta = pod.metadata
    warnings: list[str] = []
    try:
        groups = read_groups(meta.annotations[TASK_GROUPS], application_labels(meta), warnings)
    except (ValueError, RecursionError) as error:
        raise Unusable("; ".join([f"{TASK_GROUPS} of pod {meta.name} is invalid: {error}", *warnings])) from None
    root = TaskGroup("/", len(groups), topology=topology_of(meta) if groups else None, groups=groups)
    return Definition(root, warnings=tuple(warnings))


OF_APPLICATION = Source("application", _define, covers_application=True)
WITHOUT_ID = Source("gang", _define, covers_application=True)


def read_groups(text: str, member_labels: Mapping[str, str], warnings: list[str]) -> tuple[TaskGroup, ...]:
    """Raises ValueError and RecursionError."""
    data = _respell(msgspec.json.decode(text.removeprefix("\ufeff")), _SHAPE)
    warnings += islice(_unknown_keys(data), MAX_MISTAKES)
    written = msgspec.convert(data, list[_Group])
    groups: dict[str, TaskGroup] = {}
    for group in written[:MAX_TASK_GROUPS]:
        try:
            if group.name in groups:
                raise ValueError("another has the same name")
            groups[group.name] = _task_group(group, member_labels)
        except ValueError as error:
            raise ValueError(f"task group {group.name[:64]!r}: {error}") from None
    if len(written) > MAX_TASK_GROUPS or sum(group.min_member for group in groups.values()) > MAX_GANG_SIZE:
        raise ValueError(f"a gang may have at most {MAX_TASK_GROUPS} task groups and {MAX_GANG_SIZE} members")
    return tuple(groups.values())


def _unknown_keys(data: Any) -> Iterator[str]:
    for entry in data if isinstance(data, list) else ():
        for key in entry if isinstance(entry, dict) else ():
            if key not in _KEYS:
                hint = "".join(f" (did you mean {near}?)" for near in get_close_matches(key[:64], _KEYS, 1))
                yield f"{TASK_GROUPS} has the unknown key {key[:64]!r}{hint}"


def _respell(data: Any, shape: msgspec.inspect.Type) -> Any:
    """As Go reads JSON: the names of fields ignore case, and a null field is absent."""
    if isinstance(shape, msgspec.inspect.UnionType):
        return _respell(data, shape.types[0])
    if isinstance(shape, msgspec.inspect.CollectionType) and isinstance(data, list):
        return [_respell(item, shape.item_type) for item in data]
    if not (isinstance(shape, msgspec.inspect.StructType) and isinstance(data, dict)):
        return data
    fields = {field.encode_name.lower(): field for field in shape.fields}
    known = ((fields.get(key.lower()), key, value) for key, value in data.items() if value is not None)
    return {
        field.encode_name if field else key: _respell(value, field.type) if field else value
        for field, key, value in known
    }


def _task_group(group: _Group, member_labels: Mapping[str, str]) -> TaskGroup:
    if not group.name:
        raise ValueError("it needs a name")
    size = natural_number(str(group.min_member).strip())
    if size is None:
        raise ValueError(f"its minMember must be a whole number, and is {str(group.min_member)[:40]!r}")
    if group.topology and not group.topology.key:
        raise ValueError("its topology needs the key of a node label")
    rules = PodRules(group.node_selector, group.affinity, group.tolerations, group.topology_spread_constraints)
    _check_rules(rules)
    return TaskGroup(
        group.name,
        size,
        _size(group.min_resource),
        {**group.labels, **member_labels},
        group.annotations,
        rules,
        group.resource_claim_template_name,
        Topology(group.topology.key, group.topology.mode == "Required") if group.topology else None,
    )


def _size(quantities: Mapping[str, str | int | float]) -> dict[str, int]:
    try:
        amounts = from_quantities({name: str(quantity) for name, quantity in quantities.items()})
    except ValueError as error:
        raise ValueError(f"its minResource cannot be read: {error}") from None
    if PODS in amounts:
        raise ValueError("its minResource may not name pods")
    for name, amount in amounts.items():
        if not 0 <= amount <= INT64_MAX:
            raise ValueError(f"its minResource has a negative or too large amount of {kubernetes_name(name)[:64]}")
    return {name: amount for name, amount in sorted((amounts | {PODS: 1}).items()) if amount}


def _check_rules(part: object) -> None:
    """The API server checks a pod's own rules, but not those in an annotation."""
    match part:
        case Requirement(operator=operator) if operator not in _SELECTOR_OPERATORS:
            raise ValueError(f"a selector has the unknown operator {operator[:64]!r}")
        case Toleration(operator=operator) if operator not in _TOLERATION_OPERATORS:
            raise ValueError(f"a toleration has the unknown operator {operator[:64]!r}")
        case PodTerm(topology_key="") | SpreadConstraint(topology_key=""):
            raise ValueError("an affinity term or a spread constraint has no topologyKey")
        case SpreadConstraint() if not (0 < part.max_skew <= _INT32_MAX and 0 < part.min_domains <= _INT32_MAX):
            raise ValueError("the maxSkew and minDomains of a spread constraint must be 32-bit numbers above 0")
        case PreferredNodeTerm(weight=weight) | PreferredPodTerm(weight=weight) if not 0 < weight <= 100:
            raise ValueError("the weight of a preferred term must be from 1 to 100")
        case Slim():
            _check_rules(msgspec.structs.astuple(part))
        case tuple():
            for inner in part:
                _check_rules(inner)


def read_parameters(annotations: Mapping[str, str], warnings: list[str]) -> tuple[Style, int]:
    """The style and the timeout in seconds. Each is empty unless it is stated."""
    style: Style = ""
    timeout = 0
    for word in annotations.get(POLICY_PARAMETERS, "").split():
        key, _, value = word.partition("=")
        if key == "gangSchedulingStyle" and value in ("Soft", "Hard"):
            style = "Hard" if value == "Hard" else "Soft"
        elif key == "placeholderTimeoutInSeconds" and (seconds := natural_number(value)) is not None:
            timeout = min(seconds, MAX_TIMEOUT_SECONDS)
        elif len(warnings) < MAX_MISTAKES:
            known = "placeholderTimeoutInSeconds=SECONDS and gangSchedulingStyle=Soft or Hard"
            warnings.append(f"{POLICY_PARAMETERS}: {word[:80]!r} is ignored; it takes {known}")
    return style, timeout
