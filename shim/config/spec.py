"""A valid queue configuration, in the form that the core loads."""

from dataclasses import dataclass, field

from shim.model.resources import Resources

WILDCARD = "*"
DEFAULT_PARTITION = "default"
DEFAULT_WEIGHTS = {"vcore": 1.0, "memory": 1.0}


@dataclass(frozen=True)
class Acl:
    text: str = ""
    everyone: bool = False
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def admits(self, user: str, groups: tuple[str, ...]) -> bool:
        return self.everyone or user in self.users or not self.groups.isdisjoint(groups)


@dataclass(frozen=True)
class Limit:
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    max_resources: Resources = field(default_factory=dict)
    max_applications: int = 0


@dataclass(frozen=True)
class Allowance:
    """What a queue, or a template for dynamic queues, may use. A resource left out is unconstrained."""

    guaranteed: Resources = field(default_factory=dict)
    max: Resources = field(default_factory=dict)  # empty also where the document gives only zeros
    max_applications: int = 0
    properties: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class QueueSpec:
    name: str  # lower case
    parent: bool = False  # also true for root and for any queue with children
    allowance: Allowance = field(default_factory=Allowance)
    child_template: Allowance | None = None
    submit_acl: Acl = Acl()
    admin_acl: Acl = Acl()
    limits: tuple[Limit, ...] = ()
    children: tuple["QueueSpec", ...] = ()


@dataclass(frozen=True)
class RuleFilter:
    """Passes those it lists, or with `deny` all others."""

    deny: bool = False
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    user_pattern: str = ""  # RE2, unanchored
    group_pattern: str = ""


@dataclass(frozen=True)
class RuleSpec:
    name: str  # provided, user, fixed or tag
    create: bool = False
    value: str = ""  # lower case
    filter: RuleFilter | None = None
    parent: "RuleSpec | None" = None


@dataclass(frozen=True)
class PartitionSpec:
    name: str
    root: QueueSpec
    rules: tuple[RuleSpec, ...]  # never empty: with none given, `provided`
    preemption: bool = True
    quota_preemption: bool = False
    node_sort: str = "fair"
    resource_weights: dict[str, float] = field(default_factory=DEFAULT_WEIGHTS.copy)
    group_resolver: str = ""


@dataclass(frozen=True)
class QueueConfiguration:
    text: str
    checksum: str
    partitions: tuple[PartitionSpec, ...]
    source: dict[str, object]  # the document as plain data, for the REST `/config` route

    @property
    def partition(self) -> PartitionSpec:
        """The one partition that is scheduled: `default`, or else the first."""
        return next((each for each in self.partitions if each.name == DEFAULT_PARTITION), self.partitions[0])
