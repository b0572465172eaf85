"""The search for victims for a pod group: member by member, each with a placeholder, and all or none."""

from collections import Counter, deque
from collections.abc import Generator, Hashable, Iterator
from functools import cache, partial
from itertools import takewhile

import numpy as np

from shim.core.actions.reclaim.on_node import MAX_FRUITLESS_NODES, MAX_NODES_PER_ROUND, NodeSearch, NodeVictims
from shim.core.actions.reclaim.policies import Policy
from shim.core.actions.reclaim.victims import Bundle, Resort, pods_of
from shim.core.gangs.fitting import by_level
from shim.core.partition import Partition
from shim.core.plugins.amounts import held
from shim.core.plugins.framework import Confinement
from shim.core.plugins.topology import Level
from shim.core.state.asks import Ask, Grants
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Mask, Node
from shim.core.state.reservations import Reservation, shared_claims
from shim.util.caches import LRU
from shim.util.ranking import Rank

Steps = Generator[None, None, bool]

MAX_REMEMBERED_SIGNATURES = 64
NODES_PER_STEP = 16
BUNDLES_PER_STEP = 128
# Topology domains are compared until so many members have been placed in them.
MAX_MEMBERS_WEIGHED = 128
# Nodes whose latest pods started within so long of each other count as equally young.
AGE_STEP_SECONDS = 600


class Memo:
    """What one search leaves for the next."""

    def __init__(self) -> None:
        self.cursor = 0  # the index of the node at which to begin
        self.failed = False
        self.victims: dict[Hashable, int] = {}  # how many the last choice took, by the signature of its ask
        self.left: deque[str] = deque(maxlen=NODES_PER_STEP)  # the nodes on which pods with devices last ended
        self._spent: LRU[Hashable, dict[Node, int]] = LRU(MAX_REMEMBERED_SIGNATURES)

    def spent(self, signature: Hashable, current: dict[Node, int]) -> dict[Node, int]:
        """The nodes whose terminating pods, at these versions, were not enough for such an ask."""
        known = self._spent.fetch(signature, dict)
        if len(known) > len(current):
            for node in [node for node in known if node not in current]:
                del known[node]
        return known

    def forget(self, node: Node) -> None:
        for known in self._spent.values():
            known.pop(node, None)


class VictimSearch:
    def __init__(self, partition: Partition, memo: Memo, policy: Policy, reservation: Reservation) -> None:
        self._partition, self._memo, self._arrival = partition, memo, partition.next_arrival()
        self.policy, self.reservation = policy, reservation
        self._placed: list[tuple[Ask, NodeVictims]] = []  # in the order of the reservation's placeholders
        self._bundles: list[Bundle] = []
        self._shared = shared_claims(policy.members) | {
            entry.claim
            for member in policy.members
            for entry in member.claims
            if self._is_allocated(member, entry.claim)
        }
        self._spent_by_us: set[tuple[Hashable, Node]] = set()

    @property
    def nodes(self) -> dict[Ask, Node]:
        return {member: choice.node for member, choice in self._placed}

    @property
    def _placeholders(self) -> list[Ask]:
        return list(self.reservation.placeholders.values())

    @property
    def victims(self) -> list[Ask]:
        return pods_of(self._current(self._bundles))

    @property
    def counted_on(self) -> list[Ask]:
        """The pods that must leave besides the victims, and are doing so."""
        return pods_of(self._current([choice.going for _, choice in self._placed], leaving=True))

    def run(self) -> Steps:
        """Yields whenever other work may go ahead. On success the reservation is filled and the victims are marked."""
        if not (yield from self._place_level(by_level(self._partition, self.policy.members), None)):
            return False
        for_quota = self.policy.for_quota(self._placeholders)
        self._choose(for_quota)
        chosen = len(self._bundles)
        # A lone member has just been proved to fit without exactly these victims.
        proved = len(self._placed) == 1 and not for_quota
        if not proved:
            yield from self._drop_needless()
        self.policy.unmark_all()
        if not self.policy.allows(self._placeholders, self._current(self._bundles)):
            return False
        self.policy.mark(self.victims)
        if len(self._bundles) < chosen:
            self._grant_again()
        return self.policy.within_quota(self._placeholders) if proved else self._all_fit()

    def abandon(self) -> None:
        self._back_to(0, 0)

    def _place_level(self, level: Level, within: Confinement | None) -> Steps:
        """In the domain whose victims cost the least, of the likeliest few that work."""
        mark, costs = (len(self._bundles), len(self._placed)), list[tuple[Rank, Confinement]]()
        domains = list(self._partition.domains.choices(level, within, by_free_capacity=False))
        anywhere = [domains.pop()] if domains[-1] is within else []
        for domain in self._idlest_first(level.members, domains):
            if (yield from self._place_all(level, domain)):
                if len(self._bundles) == mark[0] or len(domains) == 1:
                    return True
                victims = pods_of(self._bundles[mark[0] :])
                self._back_to(*mark)
                costs.append((self.policy.selection().cost([ask for ask in victims if ask.node]), domain))
                if len(costs) > 1 and len(costs) * len(level.members) >= MAX_MEMBERS_WEIGHED:
                    break
            self._back_to(*mark)
        for choice in [*(domain for _, domain in sorted(costs, key=lambda each: each[0])), *anywhere]:
            if (yield from self._place_all(level, choice)):
                return True
            self._back_to(*mark)
        return False

    def _idlest_first(self, members: list[Ask], domains: list[Confinement | None]) -> list[Confinement]:
        """By how much of the members' needs the best nodes of each have idle."""
        if len(domains) < 2:
            return list(filter(None, domains))
        idle = self._partition.amounts.idle_parts(members[0]) * self._partition.framework.could_ever(members[0])
        return sorted(
            filter(None, domains), key=lambda each: -np.sort(idle[np.flatnonzero(each[0])])[-len(members) :].sum()
        )

    def _place_all(self, level: Level, domain: Confinement | None) -> Steps:
        for inner in level.inner.values():
            if not (yield from self._place_level(inner, domain)):
                return False
        for member in level.own:
            if len(self.policy.members) > 1 or domain:
                yield
            if not (yield from self._place(member, domain)):
                return False
        return True

    def _place(self, member: Ask, domain: Confinement | None) -> Steps:
        partition, policy = self._partition, self.policy
        placeholder = partition.reservations.add_placeholder(self.reservation, member, self._shared, self._arrival)
        # In a large cluster, a node that is as cheap to clear as the last one will do.
        signature, large = partition.framework.signature(member), len(partition.nodes.by_name) > MAX_NODES_PER_ROUND
        good_enough = self._memo.victims.get(signature, 1) if large else 0
        on_node = NodeSearch(partition, member, placeholder, policy.headroom(member), policy.going, good_enough)
        choice = self._as_it_is(on_node, domain) or (yield from self._once_vacated(on_node, domain))
        choice = choice or (yield from self._clear(on_node, domain))
        if choice is None:
            self._memo.cursor, self._memo.failed = self._memo.cursor + MAX_FRUITLESS_NODES, True
            return False
        self._memo.failed = False
        if choice.bundles:
            self._memo.cursor, self._memo.victims = choice.node.index, {signature: len(pods_of(choice.bundles))}
        self._choose(choice.bundles)
        partition.transaction.allocate(placeholder, choice.node, choice.grants)
        self._placed.append((member, choice))
        return True

    def _as_it_is(self, on_node: NodeSearch, domain: Confinement | None) -> NodeVictims | None:
        within = (self._usable(on_node.ask, domain), domain[1]) if domain else None
        found = self._partition.framework.find(on_node.ask, on_node.headroom, within)
        return None if isinstance(found, Diagnosis) else on_node.without_victims(found.node)

    def _once_vacated(
        self, on_node: NodeSearch, domain: Confinement | None
    ) -> Generator[None, None, NodeVictims | None]:
        """Capacity that is being freed anyway, or for the members before this one."""
        versions, usable = self._partition.terminating.versions, self._usable(on_node.ask, domain)
        signature = self._partition.framework.signature(on_node.ask)
        spent = self._memo.spent(signature, versions)
        vacated = [*self.policy.vacated(), *self._with_claims_being_freed()]
        ours = [node for node in vacated if (signature, node) not in self._spent_by_us]
        others = [node for node, version in versions.items() if spent.get(node) != version]
        for number, node in enumerate([node for node in dict.fromkeys(ours + others) if usable[node.index]], 1):
            if choice := on_node.without_victims(node):
                return choice
            self._spent_by_us.add((signature, node))
            if node in versions:
                spent[node] = versions[node]
            if number % NODES_PER_STEP == 0:
                yield
        return None

    def _with_claims_being_freed(self) -> list[Node]:
        devices, nodes = self._partition.framework.devices, self._partition.nodes.by_name
        left = filter(None, map(nodes.get, dict.fromkeys(self._memo.left)))
        return [node for node in left if devices.store.being_freed(devices.reached_from(node))]

    def _clear(self, on_node: NodeSearch, domain: Confinement | None) -> Generator[None, None, NodeVictims | None]:
        """A later resort is tried only once all nodes have failed without it, and if it offers any more victims."""
        resort: Resort | None = Resort.PLAIN
        deferred: set[Resort] = set()
        while resort is not None:
            selection = partial(self.policy.selection, resort, deferred)
            if choice := (yield from on_node.search(self._candidates(on_node.ask, domain), selection)):
                return choice
            resort = min((each for each in deferred if each > resort), default=None)
        return None

    def _candidates(self, member: Ask, domain: Confinement | None) -> Iterator[Node]:
        """The lowest priorities and the youngest pods first, going round from where the last search ended."""
        table, usable = self._partition.nodes, self._usable(member, domain)
        for resource, amount in member.resources.items():
            # A resource that the node does not list may be served by devices.
            usable = usable & ((table.size(resource) >= amount) | ~table.offering(resource))
        if not (indexes := np.flatnonzero(usable)).size:
            return iter(())
        lowest = self._partition.lowest_priority.values()[indexes]
        # After a failure age must not count, or the same nodes would be tried again and again.
        age = (self._partition.timers.now - self._partition.latest_start.values()[indexes]) // AGE_STEP_SECONDS
        order = np.lexsort([(indexes - self._memo.cursor) % len(usable), age * (not self._memo.failed), lowest])
        reaches = cache(self.policy.reaches)
        within_reach = takewhile(lambda at: reaches(int(lowest[at])), order)
        return filter(None, (table.slots[indexes[at]] for at in within_reach))

    def _usable(self, member: Ask, domain: Confinement | None) -> Mask:
        usable = self._partition.framework.could_ever(member)
        # Nodes may have been added since the domain was chosen.
        return usable & np.pad(domain[0], (0, len(usable) - len(domain[0]))) if domain else usable

    def _choose(self, bundles: list[Bundle]) -> None:
        self._bundles += bundles
        self.policy.mark(pods_of(bundles))
        if freed := {ask.node for ask in pods_of(bundles)}:
            self._spent_by_us = {pair for pair in self._spent_by_us if pair[1] not in freed}

    def _choose_instead(self, bundles: list[Bundle]) -> None:
        self._bundles = bundles
        self.policy.unmark_all()
        self.policy.mark(self.victims)

    def _back_to(self, bundles: int, members: int) -> None:
        for _, choice in self._placed[members:]:
            self._memo.forget(choice.node)
        del self._placed[members:]
        self._spent_by_us.clear()
        self._partition.reservations.trim(self.reservation, members)
        self._choose_instead(self._bundles[:bundles])

    def _drop_needless(self) -> Iterator[None]:
        """A victim chosen for one member may be needless after those chosen for later members or for quota."""
        if len(self._bundles) < 2:
            return
        bundles_with = Counter(ask for bundle in self._bundles for ask in bundle)
        for index in reversed(range(len(self._bundles))):
            if (index + 1) % BUNDLES_PER_STEP == 0:
                yield
            before = self._bundles
            if self._overcommits([ask for ask in before[index] if bundles_with[ask] == 1]):
                continue
            yield
            self._choose_instead(before[:index] + before[index + 1 :])
            if self._all_fit():
                bundles_with.subtract(before[index])
            else:
                self._choose_instead(before)

    def _overcommits(self, staying: list[Ask]) -> bool:
        """Whether amounts alone show that a member needs these victims to go. It saves placing all members again."""
        amounts = self._partition.amounts
        for node in filter(None, dict.fromkeys(ask.node for ask in staying)):
            going = [ask for ask in self.policy.going(node) if ask not in staying and not ask.reservation]
            own = [ask for ask in node.asks.values() if ask.reservation is self.reservation]
            for name in {name for ask in own for name in amounts.needs(ask).on(node)}:
                cleared = amounts.idle(node, name) + sum(held(ask, name) for ask in going)
                if sum(held(ask, name) for ask in own) > cleared:
                    return True
        return False

    def _grant_again(self) -> None:
        """A placeholder may have been given the device of a pod that now stays."""
        placeholders = dict(zip(self._placeholders, self.nodes.values(), strict=True))
        for placeholder, grants in self._dry_run(placeholders).items():
            self._partition.transaction.deallocate(placeholder)
            self._partition.transaction.allocate(placeholder, placeholders[placeholder], grants)

    def _all_fit(self) -> bool:
        """The proof needed before anything is evicted: every member on its node, under all plugins and quotas."""
        return self.policy.within_quota(self._placeholders) and bool(self._dry_run(self.nodes))

    def _dry_run(self, nodes: dict[Ask, Node]) -> dict[Ask, Grants]:
        """What each ask would get on its node once all who are to go have gone. Empty unless they all fit."""
        framework, transaction = self._partition.framework, self._partition.transaction
        going = map(self.policy.going, dict.fromkeys(nodes.values()))
        leaving = pods_of([self._placeholders, self.victims, self.counted_on, *going])
        with transaction.checkpoint():
            for ask in leaving:
                transaction.evict(ask)
            for ask, node in nodes.items():
                framework.devices.store.assume_freed(framework.devices.reached_from(node))
                found = framework.find(ask, {}, framework.only(node))
                if isinstance(found, Diagnosis):
                    return {}
                transaction.allocate(ask, *found)
            return {ask: ask.grants for ask in nodes}

    def _current(self, bundles: list[Bundle], *, leaving: bool = False) -> list[Bundle]:
        """Between steps a pod may have changed, begun to leave or gone."""
        asks = self._partition.asks
        revised = ((ask if ask.node else asks.get(ask.key) for ask in bundle) for bundle in bundles)
        return [[ask for ask in bundle if ask and ask.node and ask.stays != leaving] for bundle in revised]

    def _is_allocated(self, member: Ask, name: str) -> bool:
        claim = self._partition.framework.devices.claim(f"{member.namespace}/{name}")
        return claim is not None and claim.status.allocation is not None
