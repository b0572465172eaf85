"""YuniKorn's gang annotations."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal

import msgspec

from shim.model.gangs import DEFAULT_TIMEOUT_SECONDS, HARD_STYLE, MAX_GANG_SIZE, TaskGroup, Topology
from shim.model.meta import Slim
from shim.model.quantity import INT64_MAX
from shim.model.resources import PODS, add_into, from_quantities
from shim.model.rules import Affinity, ExtendedRequest, PodRules, SpreadConstraint
from shim.model.selectors import Toleration
from shim.model.text import natural_number
from shim.model.wire import write_resources
from si_proto import si_pb2

TASK_GROUPS = "yunikorn.apache.org/task-groups"
POLICY_PARAMETERS = "yunikorn.apache.org/schedulingPolicyParameters"
MAX_TIMEOUT_SECONDS = 10**9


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
    for entry in data if isinstance(data, list) else ():
        for key in entry if isinstance(entry, dict) else ():
            if key not in _KEYS:
                hint = "".join(f"; did you mean {near}?" for near in get_close_matches(key[:64], _KEYS, 1))
                mistakes.append(f"{TASK_GROUPS} has the unknown key {key[:64]!r}{hint}")
    groups = tuple(_task_group(group, member_labels) for group in msgspec.convert(data, list[_Group]))
    if len({group.name for group in groups}) < len(groups):
        raise ValueError("two task groups have the same name")
    if sum(group.min_member for group in groups) > MAX_GANG_SIZE:
        raise ValueError(f"a gang may have at most {MAX_GANG_SIZE} members")
    return groups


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
        raise ValueError("a task group has no name")
    amounts = from_quantities({name: str(quantity) for name, quantity in group.min_resource.items()})
    if group.min_member <= 0:
        raise ValueError(f"the minMember of {group.name} must be above 0")
    if PODS in amounts or any(amount < 0 for amount in amounts.values()):
        raise ValueError(f"the minResource of {group.name} may have no negative amount, and no `pods`")
    size = {name: amount for name, amount in sorted((amounts | {PODS: 1}).items()) if amount}
    rules = PodRules(
        group.node_selector,
        group.affinity,
        group.tolerations,
        group.topology_spread_constraints,
        extended_requests=tuple(ExtendedRequest("main", 0, name, size[name]) for name in size if "/" in name),
    )
    topology = Topology(group.topology.key, group.topology.mode == "Required") if group.topology else None
    labels = {**group.labels, **member_labels}
    return TaskGroup(group.name, group.min_member, size, labels, rules, group.resource_claim_template_name, topology)


def _read_parameters(text: str, mistakes: list[str]) -> tuple[bool, int]:
    hard, timeout = False, DEFAULT_TIMEOUT_SECONDS
    for word in text.split():
        key, _, value = word.partition("=")
        if key == "gangSchedulingStyle" and value in ("Soft", HARD_STYLE):
            hard = value == HARD_STYLE
        elif key == "placeholderTimeoutInSeconds" and (seconds := natural_number(value)) is not None:
            timeout = min(seconds, MAX_TIMEOUT_SECONDS) or DEFAULT_TIMEOUT_SECONDS
        else:
            known = "placeholderTimeoutInSeconds=SECONDS and gangSchedulingStyle=Soft or Hard"
            mistakes.append(f"{POLICY_PARAMETERS}: {word[:80]!r} is ignored; it takes {known}")
    return hard, timeout
