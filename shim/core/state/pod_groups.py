"""The pod group, which is the unit of scheduling: a gang, or a lone pod as a group of one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from shim.core.state.asks import Ask
from shim.model.gangs import DEFAULT_TIMEOUT_SECONDS, HARD_STYLE, GangSpec, GangState, TaskGroup
from shim.model.resources import Resources
from shim.model.rules import PodClaim, PodRules

if TYPE_CHECKING:
    from shim.core.state.applications import Application
    from shim.core.state.nodes import Node
    from shim.core.state.reservations import Reservation


class Template(NamedTuple):
    """What a member that does not exist is assumed to ask for."""

    resources: Resources
    claims: tuple[PodClaim, ...]
    rules: PodRules
    labels: Mapping[str, str]


@dataclass(slots=True, eq=False)
class Subgroup:
    """One task group in a gang's tree. A leaf needs `size` members, and has a placeholder for each that is missing.

    It is also the hint that is announced when it loses a member, and the timer of its next deadline.
    """

    spec: TaskGroup
    gang: Gang  # the one that it starts with
    reservation: Reservation
    parent: Subgroup | None = None
    children: list[Subgroup] = field(default_factory=list)  # those that count toward its minimum come first
    spare: Gang | None = None  # beyond its parent's minimum, it is a gang of its own once the rest have started
    passed_over: float = 0.0  # when it last gave way to a sibling, as it did not fit
    members: dict[str, Ask] = field(default_factory=dict)  # all the pods below it
    had_several: bool = False  # members at once, which showed what they share
    live: set[str] = field(default_factory=set)  # those that are not on their way out
    running: set[str] = field(default_factory=set)  # the live ones that have a node

    # The rest is for leaves.
    needed: bool = True  # its gang cannot start without it
    succeeded: int = 0
    failed: int = 0  # and not replaced yet
    to_come: int = 0  # members of an admitted gang that have never existed
    deleted: list[float] = field(default_factory=list)  # when each was, of those that are still waited for
    given_up: int = 0  # members that are no longer waited for
    given_up_at: float = 0.0
    arrived_at: float = 0.0  # its latest member, while the gang waits
    required: dict[str, Ask] = field(default_factory=dict)  # the pending members that count toward its size
    surplus: dict[str, Ask] = field(default_factory=dict)  # the other pending members
    unready: dict[str, None] = field(default_factory=dict)  # members that no node can take yet, as a claim is missing
    unreserved: dict[str, Ask] = field(default_factory=dict)  # the placeholders without a node
    lost: dict[str, tuple[Ask, Node]] = field(default_factory=dict)  # since the last review
    former_nodes: dict[str, Node] = field(default_factory=dict)  # by placeholder: of the lost member that it is like
    template: Template | None = None  # of the other placeholders
    made: int = 0  # placeholders, ever
    counts: Counter[str] = field(default_factory=Counter)  # of placeholders "replaced" and "timed out"

    @property
    def placeholders(self) -> dict[str, Ask]:
        return self.reservation.placeholders

    @property
    def size(self) -> int:
        return max(0, self.spec.min_member - (self.given_up if self.gang.admitted else 0)) if self.needed else 0

    @property
    def vacant(self) -> int:
        """How many more running members it needs."""
        return max(0, self.size - self.succeeded - len(self.running))

    @property
    def whole(self) -> bool:
        have = sum(child.whole for child in self.children) if self.children else len(self.running) + self.succeeded
        return have >= self.spec.min_member

    @property
    def lineage(self) -> list[Subgroup]:
        """It and the groups above it."""
        return [self, *self.parent.lineage] if self.parent else [self]

    @property
    def parts(self) -> list[object]:
        return [self.reservation, *self.children, *([self.spare] if self.spare else [])]

    def walk(self) -> Iterator[Subgroup]:
        yield self
        for child in self.children:
            yield from child.walk()

    def leaves(self) -> Iterator[Subgroup]:
        return (group for group in self.walk() if not group.children)

    def domain(self) -> str | None:
        """The value of its topology label where it already is."""
        key = self.spec.topology.key if self.spec.topology else ""
        asks = chain(self.members.values(), (ask for leaf in self.leaves() for ask in leaf.placeholders.values()))
        placed = (ask.node for ask in asks if ask.node and ask.stays)
        return next((node.facts.labels[key] for node in placed if key in node.facts.labels), None)

    def unplaced(self) -> list[Ask]:
        asks = (ask for leaf in self.leaves() for ask in chain(leaf.required.values(), leaf.unreserved.values()))
        return [ask for ask in asks if ask.node is None]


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
    spec: GangSpec
    parent: Gang | None = None  # if it is a spare subgroup of that one
    root: Subgroup = field(init=False)
    subgroups: dict[str, Subgroup] = field(default_factory=dict)  # the leaves, by name
    has_spares: bool = False  # some group in it has more children than it needs
    state: GangState = GangState.NEW
    reason: str = ""  # for its state
    waiting_since: float | None = None  # when its timeout began
    broken_since: float | None = None  # when the time for its repair began
    has_pods: bool = False  # that are not on their way out, as of its last review
    admitted_at: float = 0.0
    short: set[Subgroup] = field(default_factory=set)  # leaves in which a member has failed or a replacement waits
    claim_users: Counter[str] = field(default_factory=Counter)
    shared: set[str] = field(default_factory=set)  # the claims that two of its pods have used at once
    search: object = None  # for an arrangement, while it is not finished; it is a layer above
    saved: bytes = b""  # what the client has of its state

    @property
    def key(self) -> Gang:
        return self

    @property
    def id(self) -> str:
        """NAMESPACE/NAME, without the kind that a client may put before its name."""
        return f"{self.app.namespace}/{self.name.rpartition(' ')[2] or self.app.id}"

    @property
    def top(self) -> Gang:
        return self.parent.top if self.parent else self

    @property
    def pods(self) -> dict[str, Ask]:
        """Its members, and those that only wait for it to start."""
        return self.root.members

    @property
    def waiting(self) -> bool:
        return self.state is GangState.WAITING

    @property
    def admitted(self) -> bool:
        return self.state in (GangState.ADMITTED, GangState.RUNNING)

    @property
    def hard(self) -> bool:
        styles = (queue.properties.gang_style for queue in self.app.queue.lineage)
        return (self.spec.style or next(filter(None, styles), "")) == HARD_STYLE

    @property
    def must_be_whole(self) -> bool:
        return self.spec.must_be_whole or self.hard

    @property
    def timeout(self) -> float:
        """How long it waits to fit as a whole. 0 is for ever."""
        if self.parent or (self.must_be_whole and not self.hard):
            return 0
        return (self.spec.timeout if self.spec.style or not self.spec.must_be_whole else 0) or self._default_timeout

    @property
    def repair_timeout(self) -> float:
        """How long it waits, once it is admitted, for members that have failed or have never come."""
        return self.spec.timeout or self._default_timeout or DEFAULT_TIMEOUT_SECONDS

    @property
    def _default_timeout(self) -> float:
        return next(filter(None, (queue.properties.gang_timeout for queue in self.app.queue.lineage)), 0)

    @property
    def parts(self) -> list[object]:
        return [self.root]

    def with_spares(self) -> list[Gang]:
        return [self, *(group.spare for group in self.root.walk() if group.spare)] if self.has_spares else [self]

    def unplaced(self) -> list[Ask]:
        """Its other pods follow once these are placed."""
        return self.root.unplaced()

    def asks(self) -> list[Ask]:
        """Its pods and its placeholders."""
        return [*self.pods.values(), *(ask for each in self.subgroups.values() for ask in each.placeholders.values())]

    def __str__(self) -> str:
        own = f"gang {self.id if self.name else self.app.id}"
        return f"task group {self.root.spec.name} of {own}" if self.parent else own


def leaf_of(ask: Ask) -> Subgroup | None:
    gang = ask.app.gangs.get(ask.gang_name) if ask.app else None
    return gang.subgroups.get(ask.task_group) if gang else None


def gang_of(ask: Ask) -> Gang | None:
    """A pod that names no task group belongs only to the gang that covers its application."""
    if not (ask.app and (gang := ask.app.gangs.get(ask.gang_name))):
        return None
    leaf = gang.subgroups.get(ask.task_group)
    return leaf.gang if leaf else None if gang.name else gang


def pod_group_of(ask: Ask) -> PodGroup:
    """What one of our pending asks is placed with. Only a waiting gang goes whole."""
    assert ask.app
    gang = gang_of(ask) if ask.app.gangs else None
    return gang if gang and gang.waiting else PodGroup(ask.app, ask)


def subgroup_of(ask: Ask) -> Subgroup | None:
    leaf = leaf_of(ask)
    return leaf if leaf and leaf.gang.state is not GangState.DISSOLVED else None


def topology_of(ask: Ask) -> Subgroup | None:
    """The lowest of its groups that has a topology. This outlasts the gang's timeout, as any other constraint does."""
    group = leaf_of(ask)
    while group and not group.spec.topology:
        group = group.parent
    return group
