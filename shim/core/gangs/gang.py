"""What the core knows of one gang."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from shim.core.asks import Ask
from shim.model.gangs import TaskGroup


@dataclass(slots=True, eq=False)
class Group:
    """A group has `size` seats. A member fills one, or has by succeeding; a stand-in keeps one for a member to come."""

    spec: TaskGroup
    size: int
    members: dict[str, Ask] = field(default_factory=dict)
    stand_ins: dict[str, Ask] = field(default_factory=dict)
    seated: list[Ask] = field(default_factory=list)  # the pending members that have a seat; others come on top
    succeeded: int = 0
    made: int = 0  # stand-ins, ever
    counts: Counter[str] = field(default_factory=Counter)  # of stand-ins "replaced" and "timed out"

    def domain(self) -> str | None:
        """The value of the topology label where the group already is."""
        key = self.spec.topology.key if self.spec.topology else ""
        placed = (ask.node for ask in (*self.members.values(), *self.stand_ins.values()) if ask.node and ask.stays)
        return next((node.facts.labels[key] for node in placed if key in node.facts.labels), None)


@dataclass(slots=True, eq=False)
class Gang:
    groups: Mapping[str, Group]
    hard: bool
    timeout: float
    admitted: bool = False
    started: bool = False  # one of its pods has had a node since it was admitted
    dissolved: bool = False  # it timed out, and its pods are on their own

    @property
    def waiting(self) -> bool:
        return not self.admitted and not self.dissolved

    def open_seats(self) -> list[Ask]:
        """What must be placed together."""
        asks = (ask for group in self.groups.values() for ask in (*group.seated, *group.stand_ins.values()))
        return [ask for ask in asks if ask.node is None]
