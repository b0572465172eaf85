"""What the core knows of one gang."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shim.core.state.asks import Ask
from shim.model.gangs import TaskGroup
from shim.model.resources import Resources
from shim.model.rules import PodClaim, PodRules


class Needs(NamedTuple):
    """What a member that does not exist yet is assumed to ask for."""

    resources: Resources
    claims: tuple[PodClaim, ...]
    rules: PodRules
    labels: Mapping[str, str]


@dataclass(slots=True, eq=False)
class Group:
    """A group has `size` seats. A member fills one, or has by succeeding; a stand-in keeps one for a member to come.

    It is also the hint that is announced when it loses a member, and the timer that runs while members are arriving.
    """

    spec: TaskGroup
    size: int
    members: dict[str, Ask] = field(default_factory=dict)
    stand_ins: dict[str, Ask] = field(default_factory=dict)
    seated: list[Ask] = field(default_factory=list)  # the pending members that have a seat; others come on top
    unready: dict[str, None] = field(default_factory=dict)  # members that no node can take yet, as a claim is missing
    needs: Needs | None = None
    succeeded: int = 0
    made: int = 0  # stand-ins, ever
    counts: Counter[str] = field(default_factory=Counter)  # of stand-ins "replaced" and "timed out"

    def domain(self) -> str | None:
        """The value of the topology label where the group already is."""
        key = self.spec.topology.key if self.spec.topology else ""
        placed = (ask.node for ask in (*self.members.values(), *self.stand_ins.values()) if ask.node and ask.stays)
        return next((node.facts.labels[key] for node in placed if key in node.facts.labels), None)

    def open_seats(self) -> list[Ask]:
        return [ask for ask in (*self.seated, *self.stand_ins.values()) if ask.node is None]


@dataclass(slots=True, eq=False)
class Gang:
    """It is also the hint that is announced when it should be tried again."""

    groups: Mapping[str, Group]
    hard: bool
    timeout: float
    admitted: bool = False
    started: bool = False  # one of its pods has had a node since it was admitted
    overdue: bool = False  # its timer has run out
    dissolved: bool = False  # it timed out, and its pods are on their own
    shared: set[str] = field(default_factory=set)  # the claims that two of its pods have used at once
    scarce: Sequence[Ask] = ()  # seats that, when it was refused, outnumbered the places for them

    @property
    def waiting(self) -> bool:
        return not self.admitted and not self.dissolved

    def open_seats(self) -> list[Ask]:
        """What must be placed together."""
        return [ask for group in self.groups.values() for ask in group.open_seats()]


def group_of(ask: Ask) -> Group | None:
    gang = ask.app.gang if ask.app else None
    return gang.groups.get(ask.task_group) if gang and not gang.dissolved else None


def topology_group_of(ask: Ask) -> Group | None:
    """Its group, if that has a topology. This outlasts the gang's timeout, as any other placement rule does."""
    group = ask.app.gang.groups.get(ask.task_group) if ask.app and ask.app.gang else None
    return group if group and group.spec.topology else None
