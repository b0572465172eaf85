"""One queue of the tree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from shim.config.properties import parse_properties
from shim.config.spec import WILDCARD, Acl, Allowance, Limit
from shim.core.state.accounts import Account
from shim.core.state.applications import Application, AppState
from shim.model.resources import Resources
from shim.util.ranking import Rank

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


class Start(NamedTuple):
    """Of the jobs of one size and priority that a leaf has had placed. It shows backfill who was passed over."""

    arrivals: int  # how many asks had arrived when the latest was placed
    youngest: int  # the highest of their own arrivals
    priority: int
    size: Resources
    rank: Rank  # in its leaf
    rank_after: Rank  # of its application, once it held what was placed
    queue_ranks: tuple[Rank, ...]  # of each queue of its lineage among its siblings


class Queue:
    def __init__(self, name: str, parent: Queue | None, *, is_leaf: bool) -> None:
        self.name = name
        self.parent = parent
        self.path: str = f"{parent.path}.{name}" if parent else name
        self.lineage: tuple[Queue, ...] = (self, *parent.lineage) if parent else (self,)
        self.children: dict[str, Queue] = {}
        self.apps: dict[str, Application] = {}
        self.is_leaf = is_leaf
        self.managed = False  # named by the configuration, rather than made by a placement rule
        self.dropped = False  # no longer named by the configuration
        self.guaranteed: Resources = {}
        self.raw_properties: dict[str, str] = {}
        self.properties = parse_properties({})
        self.template: Allowance | None = None
        self.namespace_tags: dict[str, dict[str, str]] = {}  # those that set limits, by namespace; the latest last
        self.acls: tuple[Acl, ...] = ()
        self.user_limits: dict[str, Limit] = {}
        self.group_limits: dict[str, Limit] = {}
        self.account = Account(f"queue {self.path}", is_queue=True)
        self.users: dict[str, Account] = {}
        self.groups: dict[str, Account] = {}
        self.pending: dict[str, int] = {}
        self.leaving: dict[str, int] = {}  # what pods that are on their way out are still charged
        self.reserved: dict[str, int] = {}  # the part of its usage that placeholders hold
        self.starts: dict[Hashable, Start] = {}  # the latest last
        self.outcomes: Counter[AppState] = Counter()
        self.allocations = self.releases = 0

    @property
    def draining(self) -> bool:
        return any(queue.dropped for queue in self.lineage)

    @property
    def parts(self) -> list[object]:
        return [self.account, *self.users.values(), *self.groups.values(), *self.children.values()]

    def admits(self, user: str, groups: tuple[str, ...]) -> bool:
        """Whether an ACL of this queue or of an ancestor lets the user submit."""
        return any(acl.admits(user, groups) for queue in self.lineage for acl in queue.acls)

    def allow(self, allowance: Allowance, properties: dict[str, str]) -> None:
        self.guaranteed = allowance.guaranteed
        self.account.max, self.account.max_applications = allowance.max, allowance.max_applications
        self.raw_properties, self.properties = properties, parse_properties(properties)

    def limit(self, limits: tuple[Limit, ...]) -> None:
        self.user_limits = {user: limit for limit in limits for user in limit.users}
        self.group_limits = {group: limit for limit in limits for group in limit.groups}

    def charged_group(self, groups: tuple[str, ...]) -> str:
        """From this queue up, the first limited group that the user is in, or that level's wildcard."""
        for queue in self.lineage:
            for group in queue.group_limits:
                if group in groups or group == WILDCARD:
                    return group
        return ""

    def join(self, user: str, group: str) -> list[Account]:
        """The accounts that an application of this user and group is charged to here."""
        user_limit = self.user_limits.get(user) or self.user_limits.get(WILDCARD)
        accounts = [self.account, self._open(self.users, "user", user, user_limit)]
        if group:
            accounts.append(self._open(self.groups, "group", group, self.group_limits.get(group)))
        return accounts

    def leave(self, user: str, group: str) -> None:
        for accounts, name in ((self.users, user), (self.groups, group)):
            if account := accounts.get(name):
                account.members -= 1
                if not account.members:
                    del accounts[name]

    def _open(self, accounts: dict[str, Account], kind: str, name: str, limit: Limit | None) -> Account:
        if name not in accounts:
            accounts[name] = Account(f"{kind} {name} in queue {self.path}")
        account, limit = accounts[name], limit or Limit()
        account.max, account.max_applications = limit.max_resources, limit.max_applications
        account.members += 1
        return account

    def __repr__(self) -> str:
        return self.path


Side = tuple[Queue, ...]  # a leaf and the queues above it, short of a common ancestor


def side_of(leaf: Queue, other: Queue) -> Side:
    return tuple(queue for queue in leaf.lineage if queue not in other.lineage)


def queue_priority(queue: Queue, highest_within: int) -> int:
    """The priority that the queue shows to its parent."""
    properties = queue.properties
    within = 0 if properties.priority_fence else highest_within
    return max(INT32_MIN, min(INT32_MAX, within + properties.priority_offset))


def priority_through(side: Iterable[Queue], priority: int) -> int:
    for queue in side:
        priority = queue_priority(queue, priority)
    return priority


def priority_lead(leaf: Queue, priority: int, other: Queue, other_priority: int) -> int:
    """By how much the first priority is the higher, as the common ancestor of the two leaves sees them."""
    return priority_through(side_of(leaf, other), priority) - priority_through(side_of(other, leaf), other_priority)


def leaves_in_use(queue: Queue) -> Iterator[Queue]:
    if queue.apps:
        yield queue
    for child in queue.children.values():
        if child.account.allocated:
            yield from leaves_in_use(child)
