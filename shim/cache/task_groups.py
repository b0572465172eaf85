"""YuniKorn's gang annotations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import Any, Literal

import msgspec

from shim.model.gangs import DEFAULT_TIMEOUT_SECONDS, HARD_STYLE, MAX_GANG_SIZE, TaskGroup, Topology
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

_INT32_MAX = 2**31 - 1
_SELECTOR_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
_TOLERATION_OPERATORS = ("", "Equal", "Exists", "Gt", "Lt")


class _Topology(Slim, frozen=True, forbid_unknown_fields=True):
    key: str
    mode: Literal["Required", "Preferred"] = "Required"


class _Group(Slim, frozen=True):
    name: str
    min_member: int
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


@dataclass(frozen=True)
class GangDefinition:
    groups: tuple[TaskGroup, ...]
    hard: bool
    timeout: int

    def group(self, name: str) -> TaskGroup | None:
        return next((group for group in self.groups if group.name == name), None)

    def write(self, request: si_pb2.AddApplicationRequest) -> None:
        total: dict[str, int] = {}
        for group in self.groups:
            add_into(total, group.min_resource, group.min_member)
        write_resources({name: min(amount, INT64_MAX) for name, amount in total.items()}, request.placeholderAsk)
        request.task_groups = msgspec.json.encode(self.groups)
        request.gangSchedulingStyle = HARD_STYLE if self.hard else "Soft"
        request.executionTimeoutMilliSeconds = self.timeout * 1000


def gang_definition(
    annotations: Mapping[str, str], member_labels: Mapping[str, str], mistakes: list[str]
) -> GangDefinition | None:
    """Adds to `mistakes` whatever the author should hear of. A definition that cannot be used gives no gang."""
    if not annotations.get(TASK_GROUPS):
        return None
    try:
        groups = _read_groups(annotations[TASK_GROUPS], member_labels, mistakes)
    except (ValueError, RecursionError) as error:
        mistakes.append(f"{TASK_GROUPS} is invalid, so the pods are scheduled without a gang: {error}")
        return None
    return (
        GangDefinition(groups, *_read_parameters(annotations.get(POLICY_PARAMETERS, ""), mistakes)) if groups else None
    )


def _read_groups(text: str, member_labels: Mapping[str, str], mistakes: list[str]) -> tuple[TaskGroup, ...]:
    data = _respell(msgspec.json.decode(text.removeprefix("\ufeff")), _SHAPE)
    mistakes += islice(_unknown_keys(data), MAX_MISTAKES)
    written = msgspec.convert(data, list[_Group])
    if len(written) > MAX_TASK_GROUPS or sum(group.min_member for group in written) > MAX_GANG_SIZE:
        raise ValueError(f"a gang may have at most {MAX_TASK_GROUPS} task groups and {MAX_GANG_SIZE} members")
    groups: dict[str, TaskGroup] = {}
    for group in written:
        try:
            if group.name in groups:
                raise ValueError("another has the same name")
            groups[group.name] = _task_group(group, member_labels)
        except ValueError as error:
            raise ValueError(f"task group {group.name[:64]!r}: {error}") from None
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
    if group.min_member <= 0:
        raise ValueError("its minMember must be above 0")
    if group.topology and not group.topology.key:
        raise ValueError("its topology needs the key of a node label")
    rules = PodRules(group.node_selector, group.affinity, group.tolerations, group.topology_spread_constraints)
    _check_rules(rules)
    return TaskGroup(
        group.name,
        group.min_member,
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


def _read_parameters(text: str, mistakes: list[str]) -> tuple[bool, int]:
    hard, timeout = False, DEFAULT_TIMEOUT_SECONDS
    for word in text.split():
        key, _, value = word.partition("=")
        if key == "gangSchedulingStyle" and value in ("Soft", HARD_STYLE):
            hard = value == HARD_STYLE
        elif key == "placeholderTimeoutInSeconds" and (seconds := natural_number(value)) is not None:
            timeout = min(seconds, MAX_TIMEOUT_SECONDS) or DEFAULT_TIMEOUT_SECONDS
        elif len(mistakes) < MAX_MISTAKES:
            known = "placeholderTimeoutInSeconds=SECONDS and gangSchedulingStyle=Soft or Hard"
            mistakes.append(f"{POLICY_PARAMETERS}: {word[:80]!r} is ignored; it takes {known}")
    return hard, timeout
