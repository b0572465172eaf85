"""A pod as the core sees it, whether it waits or is placed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shim.model.resources import Resources, add_into
from shim.model.rules import PodClaim, PodRules
from shim.model.selectors import Labels
from shim.model.wire import CREATED_TAG, LABEL_TAG_PREFIX, NAMESPACE_TAG, POD_NAME_TAG

if TYPE_CHECKING:
    from shim.core.state.applications import Application
    from shim.core.state.nodes import Node
    from shim.core.state.reservations import Reservation

# What a plugin chose for a pod on its node, by the plugin's name. Each value can be encoded as JSON.
Grants = dict[str, object]

# Before the name of a claim, in place of a template's: the placeholder has a claim with the same requests.
COPY_PREFIX = "="


@dataclass(slots=True, eq=False)
class Ask:
    """The fields down to `arrival` never change: a pod that does is replaced by a new ask with the same key."""

    key: str  # the pod's UID
    resources: Resources
    app: Application | None = None  # none for another scheduler's pod
    namespace: str = ""
    name: str = ""
    labels: Labels = field(default_factory=dict)
    created_tag: str = ""  # as it was sent
    tags: Mapping[str, str] = field(default_factory=dict)  # the allocation tags other than those above
    rules: PodRules = PodRules()
    rules_json: bytes = b""  # equal for equal rules, and hashable
    claims: tuple[PodClaim, ...] = ()
    required_node: str = ""
    terminating: bool = False
    priority: int = 0
    gang_name: str = ""
    task_group: str = ""
    placeholder: bool = False
    reservation: Reservation | None = None  # for a placeholder that the core made, which is sent to no client
    nominated_node: str = ""
    originator: bool = False
    may_preempt: bool = False
    preemptible: bool = False
    time_limit: int = 0  # in seconds from its start
    deadline: int = 0  # in seconds since the epoch
    controlled: bool = False  # something would make it again after an eviction
    unready: bool = False
    starting: bool = False  # it is unready, and in the phase Pending
    endless: bool = False  # it belongs to a service
    workload_kind: str = ""
    deferred_growth: Resources = field(default_factory=dict)  # of `resources`, what its node cannot give yet
    revision: int = 0
    created: float = 0.0
    arrival: int = 0  # unique, and rising in the order in which the core met the pods

    node: Node | None = None
    grants: Grants = field(default_factory=dict)
    placed_at: float = 0.0
    plugins: tuple[Any, ...] = ()  # those that apply to it; they are a layer above
    device_charge: Resources = field(default_factory=dict)
    reported: str = ""  # the last reason for waiting that was sent
    reported_at: float = 0.0
    urgent: bool = False  # it repairs a running gang, so it goes before other work
    preempted: bool = False
    replaced_placeholder: bool = False

    @property
    def stays(self) -> bool:
        return not (self.terminating or self.preempted)

    def __repr__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.name else self.key


def total_size(asks: Iterable[Ask]) -> dict[str, int]:
    total: dict[str, int] = {}
    for ask in asks:
        add_into(total, ask.resources)
    return total


def footprint(ask: Ask) -> dict[str, int]:
    """All that a placed ask is charged."""
    total = dict(ask.resources)
    add_into(total, ask.device_charge)
    return total


def all_tags(ask: Ask) -> dict[str, str]:
    """The allocation tags as they were sent."""
    named = {NAMESPACE_TAG: ask.namespace, POD_NAME_TAG: ask.name, CREATED_TAG: ask.created_tag}
    labels = {LABEL_TAG_PREFIX + key: value for key, value in ask.labels.items()}
    return {**{tag: value for tag, value in named.items() if value}, **labels, **ask.tags}


def is_driver(ask: Ask) -> bool:
    """A first pod that pods of another size follow. It may wait for those, and they are lost without it."""
    app = ask.app
    if not (ask.originator and app):
        return False
    last = next(reversed(app.asks.values()))
    return last.resources != ask.resources or bool(last.claims) != bool(ask.claims)
