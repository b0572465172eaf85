"""The pod group, which is the unit of scheduling: a gang, or a lone pod as a group of one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from shim.core.state.asks import Ask
from shim.model.gangs import TaskGroup
from shim.model.resources import Resources
from shim.model.rules import PodClaim, PodRules

if TYPE_CHECKING:
    from shim.core.state.applications import Application
    from shim.core.state.reservations import Reservation

MAX_HISTORY = 50


class GangState(StrEnum):
    WAITING = "Waiting"  # it holds nothing, and is placed whole or not at all
    ADMITTED = "Admitted"  # every member has a node, but only placeholders are there yet
    RUNNING = "Running"  # members that are lost are replaced one by one, before other work
    DISSOLVED = "Dissolved"  # it timed out, and its pods are on their own
    FAILED = "Failed"  # it timed out, and its pods are not placed


class GangEvent(StrEnum):
    ADMIT = "admit"
    START = "start"
    STOP = "stop"
    DISSOLVE = "dissolve"
    FAIL = "fail"


TRANSITIONS: Mapping[tuple[GangState, GangEvent], GangState] = {
    (GangState.WAITING, GangEvent.ADMIT): GangState.ADMITTED,
    (GangState.WAITING, GangEvent.DISSOLVE): GangState.DISSOLVED,
    (GangState.WAITING, GangEvent.FAIL): GangState.FAILED,
    (GangState.ADMITTED, GangEvent.START): GangState.RUNNING,
    (GangState.ADMITTED, GangEvent.STOP): GangState.WAITING,
    (GangState.RUNNING, GangEvent.STOP): GangState.WAITING,
}


class Transition(NamedTuple):
    time: float
    event: GangEvent
    state: GangState
    reason: str


class Template(NamedTuple):
    """What a member that does not exist yet is assumed to ask for."""

    resources: Resources
    claims: tuple[PodClaim, ...]
    rules: PodRules
    labels: Mapping[str, str]


@dataclass(slots=True, eq=False)
class Subgroup:
    """One task group of a gang. It needs `size` members, and has a placeholder for each that is still to come.

    It is also the hint that is announced when it loses a member, and the timer that runs while members are arriving.
    """

    spec: TaskGroup
    size: int
    reservation: Reservation
    members: dict[str, Ask] = field(default_factory=dict)
    required: list[Ask] = field(default_factory=list)  # the pending members that count toward its size
    unready: dict[str, None] = field(default_factory=dict)  # members that no node can take yet, as a claim is missing
    template: Template | None = None
    succeeded: int = 0
    made: int = 0  # placeholders, ever
    counts: Counter[str] = field(default_factory=Counter)  # of placeholders "replaced" and "timed out"

    @property
    def placeholders(self) -> dict[str, Ask]:
        return self.reservation.placeholders

    def domain(self) -> str | None:
        """The value of the topology label where the subgroup already is."""
        key = self.spec.topology.key if self.spec.topology else ""
        placed = (ask.node for ask in (*self.members.values(), *self.placeholders.values()) if ask.node and ask.stays)
        return next((node.facts.labels[key] for node in placed if key in node.facts.labels), None)

    def unplaced(self) -> list[Ask]:
        return [ask for ask in (*self.required, *self.placeholders.values()) if ask.node is None]


class PodGroup:
    """What the cycle places together or not at all. This class is a group of one, which lasts for one attempt."""

    def __init__(self, app: Application, ask: Ask) -> None:
        self.app, self._ask = app, ask

    @property
    def key(self) -> Gang | str:
        """What its reservation is found by. It outlasts the revisions of a pod."""
        return self._ask.key

    def unplaced(self) -> list[Ask]:
        """The asks that must be placed together."""
        return [self._ask]

    def __str__(self) -> str:
        return f"pod {self._ask!r}"


@dataclass(eq=False)
class Gang(PodGroup):
    """A group of several pods. It is also the hint that is announced when it should be tried again."""

    app: Application
    name: str  # empty for the gang that covers its whole application
    hard: bool
    timeout: float
    subgroups: dict[str, Subgroup] = field(default_factory=dict)
    pods: dict[str, Ask] = field(default_factory=dict)  # its members, and those that only wait for it to start
    state: GangState = GangState.WAITING
    history: list[Transition] = field(default_factory=list)
    overdue: bool = False  # its timer has run out
    shared: set[str] = field(default_factory=set)  # the claims that two of its pods have used at once
    scarce: Sequence[Ask] = ()  # members that, when it was refused, outnumbered the places for them

    @property
    def key(self) -> Gang:
        return self

    @property
    def waiting(self) -> bool:
        return self.state is GangState.WAITING

    @property
    def admitted(self) -> bool:
        return self.state in (GangState.ADMITTED, GangState.RUNNING)

    @property
    def parts(self) -> Iterator[object]:
        for subgroup in self.subgroups.values():
            yield from (subgroup, subgroup.reservation)

    def unplaced(self) -> list[Ask]:
        """Its other pods follow once these are placed."""
        return [ask for subgroup in self.subgroups.values() for ask in subgroup.unplaced()]

    def asks(self) -> list[Ask]:
        """Its pods and its placeholders."""
        return [*self.pods.values(), *(ask for each in self.subgroups.values() for ask in each.placeholders.values())]

    def fire(self, event: GangEvent, now: float, reason: str) -> None:
        if (self.state, event) not in TRANSITIONS:
            raise ValueError(f"{self} cannot {event} while it is {self.state}")
        self.state = TRANSITIONS[self.state, event]
        self.history = [*self.history[1 - MAX_HISTORY :], Transition(now, event, self.state, reason)]

    def __str__(self) -> str:
        return f"gang {self.name or self.app.id}"


def gang_of(ask: Ask) -> Gang | None:
    return ask.app.gangs.get(ask.gang_name) if ask.app else None


def pod_group_of(ask: Ask) -> PodGroup:
    """What one of our pending asks is placed with. Only a waiting gang goes whole."""
    assert ask.app
    gang = ask.app.gangs.get(ask.gang_name)
    return gang if gang and gang.waiting else PodGroup(ask.app, ask)


def subgroup_of(ask: Ask) -> Subgroup | None:
    gang = gang_of(ask)
    return gang.subgroups.get(ask.task_group) if gang and gang.state is not GangState.DISSOLVED else None


def topology_of(ask: Ask) -> Subgroup | None:
    """Its subgroup, if that has a topology. This outlasts the gang's timeout, as any other constraint does."""
    gang = gang_of(ask)
    subgroup = gang.subgroups.get(ask.task_group) if gang else None
    return subgroup if subgroup and subgroup.spec.topology else None
