"""Places several asks together or not at all: each on its best node, and failing that by a search."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from shim.core.gangs.search import STEPS, GangSearch
from shim.core.partition import Partition
from shim.core.plugins.framework import Confinement
from shim.core.plugins.topology import Level, levels_of
from shim.core.state.accounts import over_quota
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, total_size
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import Gang, gang_of, leaf_of
from shim.core.state.reservations import shared_claims

Preferred = dict[str, list[Node]]  # by task group, the nodes that are tried first

# After so many tries besides two for each member, the other topology domains are left to the search.
SPARE_TRIES = 256
UNFINISHED = "the search for another arrangement is not finished, and goes on; "


class Misfit(NamedTuple):
    member: Ask
    diagnosis: Diagnosis
    placed: int = 0  # members that had found a node before it
    tries: int = 1


class Fitting:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._members: list[Ask] = []
        self._preferred: dict[Ask, Node | None] = {}
        self._tries = 0

    def fit(self, app: Application, members: list[Ask], preferred: Preferred) -> Misfit | None:
        """Places every member in the transaction, or none."""
        if not members:  # its minimum is 0, or its members have succeeded
            return None
        if len(members) > 1 and (cause := over_quota(app, total_size(members))):
            return Misfit(members[0], Diagnosis(cause))
        top = by_level(self._partition, members)
        self._members, self._tries = top.members, 0
        nodes = {name: iter(own) for name, own in preferred.items()}
        self._preferred = {ask: next(nodes[ask.task_group], None) for ask in top.members if ask.task_group in nodes}
        misfit = self._fit_level(app, top, None)
        gang = gang_of(members[0]) if len(members) > 1 else None
        if misfit and gang and self._may_have_missed(top, misfit):
            misfit = self._search(gang, misfit)
        elif gang:
            self._keep(gang, None)
        return misfit and misfit._replace(tries=self._tries)

    def _fit_level(self, app: Application, level: Level, within: Confinement | None) -> Misfit | None:
        """Gives the misfit of the domain in which most members found a node."""
        closest = None
        for domain in self._partition.domains.choices(level, within):
            if closest and domain is not within and self._has_tried_enough:
                continue
            with self._partition.transaction.checkpoint() as checkpoint:
                if (misfit := self._fit_within(app, level, domain)) is None:
                    checkpoint.commit()
                    return None
                if closest is None or misfit.placed > closest.placed:
                    closest = self._blame_quota(app, misfit)
        return closest

    @property
    def _has_tried_enough(self) -> bool:
        return len(self._members) > 1 and self._tries > 2 * len(self._members) + SPARE_TRIES

    def _fit_within(self, app: Application, level: Level, domain: Confinement | None) -> Misfit | None:
        partition, placed = self._partition, 0
        for inner in level.inner.values():
            if misfit := self._fit_level(app, inner, domain):
                return misfit._replace(placed=placed + misfit.placed)
            placed += len(inner.members)
        for number, member in enumerate(level.own, placed):
            self._tries += 1
            found, node = None, self._preferred.get(member) or _former_node(member)
            if node and (domain is None or domain[0][node.index]):
                found = partition.find(app, member, partition.framework.only(node))
            if found is None or isinstance(found, Diagnosis):
                found = partition.find(app, member, domain)
            if isinstance(found, Diagnosis):
                return Misfit(member, found, number)
            partition.transaction.allocate(member, *found)
        return None

    def _may_have_missed(self, top: Level, misfit: Misfit) -> bool:
        """Members that are alike and independent fit in any order if they fit at all."""
        members, rules = self._members, misfit.member.rules
        if misfit.diagnosis.blocker or not misfit.diagnosis.nodes:
            return False
        if rules.affinity.pod_affinity.required or self._has_tried_enough:
            return True
        levels = [top, *top.inner.values()]
        if len(levels) > 2 or levels[-1].inner or len(levels[-1].members) < len(members):
            return True
        unlike = len(set(map(self._partition.framework.signature, members))) > 1
        spreads = [each for each in rules.topology_spread_constraints if each.when_unsatisfiable == "DoNotSchedule"]
        return bool(misfit.placed and (unlike or len(spreads) > 1 or rules.volumes or shared_claims(members)))

    def _search(self, gang: Gang, misfit: Misfit) -> Misfit | None:
        """A dry run cannot come back later, so it has a search of its own and a larger budget."""
        dry = self._partition.transaction.dry
        earlier = gang.search if isinstance(gang.search, GangSearch) and not dry else None
        fresh = GangSearch(self._partition, self._members, earlier)
        search = earlier if earlier and earlier.is_as_good_as(fresh) else fresh
        placed = search.go_on(2 * STEPS if dry else STEPS)
        self._tries += search.tries
        if placed or (search.finished and search.is_current(fresh)):
            self._keep(gang, None)
            return None if placed else misfit
        self._keep(gang, fresh if search.finished else search)
        return misfit._replace(diagnosis=replace(misfit.diagnosis, preamble=UNFINISHED))

    def _keep(self, gang: Gang, search: GangSearch | None) -> None:
        partition = self._partition
        if not partition.transaction.dry:
            gang.search = search
            if search:
                partition.timers.set(("search", gang), search.pause, partial(partition.hints.announce, gang))

    def _blame_quota(self, app: Application, misfit: Misfit) -> Misfit:
        """Nodes ran out first, but more of them would not help if the devices of the rest exceed a quota."""
        if misfit.diagnosis.quota or not any(account.max for account in app.accounts):
            return misfit
        unplaced = [member for member in self._members if member.node is None]
        cause = over_quota(app, self._partition.amounts.least_demand(unplaced)) if len(unplaced) > 1 else None
        return misfit._replace(diagnosis=Diagnosis(cause)) if cause else misfit


def _former_node(member: Ask) -> Node | None:
    """Of the lost member that a placeholder is like, as its volumes may be there."""
    leaf = leaf_of(member) if member.reservation else None
    return leaf.former_nodes.get(member.key) if leaf else None


def by_subgroup(partition: Partition, members: list[Ask]) -> dict[str, list[Ask]]:
    """The largest members go first."""
    capacity = partition.nodes.capacity

    def largeness(member: Ask) -> tuple[int, float]:
        return len(member.claims), max(amount / capacity.get(name, 1) for name, amount in member.resources.items())

    groups: defaultdict[str, list[Ask]] = defaultdict(list)
    for member in sorted(members, key=largeness, reverse=True):
        groups[member.task_group].append(member)
    return groups


def by_level(partition: Partition, members: list[Ask]) -> Level:
    return levels_of([ask for own in by_subgroup(partition, members).values() for ask in own])
