"""States a gang and the nodes as amounts, ties and spreadings, which is all that the search for an arrangement sees."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shim.core.gangs.arrangement import MemberKind, Tie
from shim.core.gangs.spreading import Spreading, skew_bounds
from shim.core.partition import Partition
from shim.core.plugins.candidates import Counts
from shim.core.plugins.plugin import Plugin
from shim.core.plugins.pod_affinity import PodAffinity
from shim.core.plugins.pod_index import term_query
from shim.core.plugins.spread import Constraint, Spread
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Mask
from shim.core.state.pod_groups import Subgroup, leaf_of
from shim.core.state.reservations import shared_claims
from shim.model.gangs import MAX_GANG_SIZE
from shim.model.quantity import INT64_MAX
from shim.model.rules import PodTerm
from shim.model.selectors import HOSTNAME_LABEL

_NODE = ""  # the key of a tie to one node


class _Resource(NamedTuple):
    name: str
    served: bool = False  # devices serve it on the nodes that list none
    exclusive: bool = False  # each node has one: it is a host port, or anti-affinity among the members


class FitProblem:
    """The members and the nodes as amounts: those that are free now, or with `empty` those of nodes without pods."""

    def __init__(self, partition: Partition, members: Sequence[Ask], *, empty: bool = False) -> None:
        self._partition, self._empty, self._shared = partition, empty, shared_claims(members)
        self.version = partition.nodes.described.version
        alike: dict[Hashable, list[Ask]] = {}
        for ask in members:
            alike.setdefault((ask.task_group, partition.framework.signature(ask)), []).append(ask)
        self.members = list(alike.values())
        self._samples = [own[0] for own in self.members]
        self._masks = list(map(self._usable, self._samples))
        found = dict.fromkeys((key, tuple(tied)) for key, tied in self._ties())
        ties = sorted(found, key=lambda tie: -sum(len(self.members[kind]) for kind in tie[1]))
        self.ties = [Tie(key, self._domains(key).copy()) for key, _ in ties]
        ties_of: list[list[int]] = [[] for _ in self.members]
        for number, (_, tied) in enumerate(ties):
            for kind in tied:
                ties_of[kind].append(number)
        self.spreadings: list[Spreading] = []
        self.too_strict = False  # the spreadings may rule out an arrangement that the plugins would accept
        spreadings_of: list[tuple[int, ...]] = [() for _ in self.members]
        for spreading, counted in () if empty else (*self._spread_constraints(), *self._anti_affinities()):
            for kind in counted:
                spreadings_of[kind] += (len(self.spreadings),)
            self.spreadings.append(spreading)
        needs, bounds = zip(*map(self._needs, self._samples), strict=True)
        names = list(dict.fromkeys(name for own in needs for name in own))
        self.free = np.array(list(map(self._column, names))).T
        self.kinds = [
            MemberKind(len(own), tuple(need.get(name, 0) for name in names), mask * most, tuple(tied), counted)
            for own, need, mask, most, tied, counted in zip(
                self.members, needs, self._masks, bounds, ties_of, spreadings_of, strict=True
            )
        ]

    @property
    def fingerprint(self) -> Hashable:
        arrays = (self.free, *(kind.most for kind in self.kinds), *(each.pods for each in self.spreadings))
        return self.version, *(each.tobytes() for each in arrays)

    def _usable(self, ask: Ask) -> Mask:
        """The company that it needs may not be there yet, so pod affinity and spread are not filtered by."""
        framework = self._partition.framework
        if self._empty:
            return framework.could_ever(ask)
        skipped = (Spread, PodAffinity) if ask.rules.affinity.pod_affinity.required else Spread
        return self._filtered(ask, [plugin for plugin in ask.plugins if not isinstance(plugin, skipped)])

    def _spread_constraints(self) -> Iterator[tuple[Spreading, list[int]]]:
        """Each with the kinds that both have it and count in it. Others that count in it are placed after those."""
        partition, plugin = self._partition, self._partition.framework.plugin(Spread)
        owners: dict[Hashable, tuple[Constraint, Counts, list[int]]] = {}
        for kind, ask in enumerate(self._samples):
            for constraint, around in plugin.pods_around(ask):
                spec = constraint.spec
                key = spec.topology_key, spec.max_skew, spec.min_domains, constraint.pod_set, around.tobytes()
                owners.setdefault(key, (constraint, around, []))[2].append(kind)
                self._masks[kind] = self._masks[kind] & (around >= 0)
        includes = partition.context.pod_index.includes
        for (spec, pod_set), around, kinds in owners.values():
            domains = self._domains(spec.topology_key).copy()
            selected = [kind for kind, ask in enumerate(self._samples) if includes(pod_set, ask)]
            if not selected:  # so no member changes what it allows
                fewest = 0 if len(set(domains[around >= 0])) < max(spec.min_domains, 1) else around[around >= 0].min()
                for kind in kinds:
                    self._masks[kind] &= around - fewest <= spec.max_skew
            counted = [kind for kind in selected if kind in kinds]
            self.too_strict |= counted != selected
            pods = np.full(domains.max() + 1, -1)
            np.maximum.at(pods, domains, around)
            if members := sum(len(self.members[kind]) for kind in counted):
                choices = list(skew_bounds(pods, members, spec.max_skew, spec.min_domains))
                yield Spreading(spec.topology_key, domains, pods, choices), counted

    def _anti_affinities(self) -> Iterator[tuple[Spreading, list[int]]]:
        """Among members, over domains that are wider than a node. Each may get one, and a node in none any number."""
        owners: dict[tuple[str, Hashable], list[int]] = {}
        for kind, ask in enumerate(self._samples):
            for term in ask.rules.affinity.pod_anti_affinity.required:
                if term.topology_key != HOSTNAME_LABEL and _selects(term, ask, ask):
                    owners.setdefault((term.topology_key, term_query([term], ask)), []).append(kind)
        for (key, _), kinds in owners.items():
            domains = self._domains(key).copy()
            none = np.zeros(domains.max() + 1, np.int64)
            yield Spreading(key, domains, none, [(none, np.r_[MAX_GANG_SIZE, none[1:] + 1])]), kinds

    def _filtered(self, ask: Ask, plugins: list[Plugin]) -> Mask:
        candidates = self._partition.framework.filter(ask, {}, plugins=plugins)
        return np.zeros_like(candidates.mask) if candidates.blocker else candidates.mask

    def _needs(self, ask: Ask) -> tuple[dict[_Resource, int], Counts | int]:
        """Also gives at most how many fit on each node. Claims that are shared are left to the ties."""
        partition = self._partition
        with partition.amounts.without_claims(ask, self._shared) as alone:
            needs = partition.amounts.needs(alone)
            most = MAX_GANG_SIZE if self._empty else partition.framework.copies(alone)
        terms = ask.rules.affinity.pod_anti_affinity.required
        apart = [term_query([it], ask) for it in terms if it.topology_key == HOSTNAME_LABEL and _selects(it, ask, ask)]
        ports = [port for port in ask.rules.host_ports if port.port > 0]
        exclusive = {_Resource(repr(each), exclusive=True): 1 for each in (*apart, *ports)}
        return exclusive | {_Resource(name, name in needs.served): min(n, INT64_MAX) for name, n in needs.amounts}, most

    def _column(self, resource: _Resource) -> Counts:
        nodes, amounts, name = self._partition.nodes, self._partition.amounts, resource.name
        if resource.exclusive:
            return np.ones(len(nodes.slots), np.int64)
        column = amounts.by_node(amounts.size if self._empty else amounts.free, name)
        return np.where(nodes.offering(name), column, INT64_MAX) if resource.served else column

    def _domains(self, key: str) -> Counts:
        return self._partition.domains.codes(key) if key else np.arange(len(self._partition.nodes.present)) + 1

    def _ties(self) -> Iterator[tuple[str, list[int]]]:
        """Which kinds must share a value of which node label: by a topology, by pod affinity or by what they share."""
        by_group: dict[Subgroup, list[int]] = {}
        by_term: dict[Hashable, tuple[PodTerm, list[int]]] = {}
        by_claim: dict[tuple[str, str], list[int]] = {}
        for kind, ask in enumerate(self._samples):
            for group in leaf.lineage if (leaf := leaf_of(ask)) else ():
                by_group.setdefault(group, []).append(kind)
            for term in ask.rules.affinity.pod_affinity.required:
                by_term.setdefault((term.topology_key, term_query([term], ask)), (term, []))[1].append(kind)
            for claim in () if self._empty else _claims(ask, self._shared):
                by_claim.setdefault(claim, []).append(kind)
        for group, kinds in by_group.items():
            if (topology := group.spec.topology) and topology.required:
                yield topology.key, kinds
                if (value := group.domain()) is not None:
                    for kind in kinds:
                        self._masks[kind] = self._masks[kind] & self._partition.domains.mask(topology.key, value)
        for term, kinds in by_term.values():
            owner = self._samples[kinds[0]]
            if selected := [kind for kind, ask in enumerate(self._samples) if _selects(term, owner, ask)]:
                yield term.topology_key, sorted({*kinds, *selected})
        for kinds in by_claim.values():
            users = [ask for kind in kinds for ask in self.members[kind]]
            if len(users) > 1 and (key := self._reach(users[0], users[1], self._masks[kinds[0]])) is not None:
                yield key, kinds

    def _reach(self, first: Ask, second: Ask, usable: Mask) -> str | None:
        """The label that says how far what they share reaches once the first has it. None if it limits nothing."""
        partition, framework = self._partition, self._partition.framework
        if isinstance(found := framework.find(first, {}), Diagnosis):
            return None
        plugins = [plugin for plugin in second.plugins if plugin in (framework.volumes, framework.devices)]
        usable = usable & self._filtered(second, plugins)
        with partition.transaction.checkpoint():
            partition.transaction.allocate(first, *found)
            reached = usable & self._filtered(second, plugins)
        reached[found.node.index] = usable[found.node.index] = True
        if (reached == usable).all():
            return None
        sizes = {_NODE: 1} if reached.sum() == 1 else {}
        for key, value in found.node.facts.labels.items():
            if ((domain := partition.domains.mask(key, value)) & usable == reached).all():
                sizes[key] = int(domain.sum())
        return min(sizes, key=sizes.__getitem__, default=None)


def _selects(term: PodTerm, owner: Ask, ask: Ask) -> bool:
    return all(each.matches(ask.labels) for each in term_query([term], owner).requirements)


def _claims(ask: Ask, shared: set[str]) -> list[tuple[str, str]]:
    volumes = (volume.persistent_volume_claim for volume in ask.rules.volumes)
    devices = [("devices", entry.claim) for entry in ask.claims if entry.claim in shared]
    return list(dict.fromkeys([*devices, *(("volume", each.claim_name) for each in volumes if each)]))
