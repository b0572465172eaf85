"""The topology domains that the members of a gang could use, level by level and tightest first."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from shim.core.plugins.framework import Confinement, Framework
from shim.core.plugins.node_index import Codes, NodeLabels
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import ANY_CHANGE, Hint, node_label
from shim.core.state.nodes import Mask, NodeTable
from shim.core.state.pod_groups import Subgroup, leaf_of, subgroup_of
from shim.core.state.reservations import shared_claims
from shim.model.selectors import Requirement


@dataclass(slots=True, eq=False)
class Level:
    """The members that are to be placed within one domain. The top level has no group, and is the whole cluster."""

    group: Subgroup | None
    members: list[Ask] = field(default_factory=list)
    inner: dict[Subgroup, "Level"] = field(default_factory=dict)
    own: list[Ask] = field(default_factory=list)  # the members that are in no inner level


def topologies_of(ask: Ask) -> list[Subgroup]:
    """Its groups that have a topology, outermost first."""
    leaf = leaf_of(ask)
    return [group for group in reversed(leaf.lineage) if group.spec.topology] if leaf else []


def levels_of(members: list[Ask]) -> Level:
    top = Level(None, members)
    for ask in members:
        level = top
        for group in topologies_of(ask):
            level = level.inner.get(group) or level.inner.setdefault(group, Level(group))
            level.members.append(ask)
        level.own.append(ask)
    return top


class Domains:
    def __init__(self, nodes: NodeTable, framework: Framework) -> None:
        self._nodes, self._framework = nodes, framework
        self._labels = NodeLabels(nodes)

    def codes(self, key: str) -> Codes:
        return self._labels.domains(key)

    def mask(self, key: str, value: str) -> Mask:
        return self._labels.meeting([Requirement(key, "In", (value,))])

    def choices(
        self, level: Level, within: Confinement | None, *, by_free_capacity: bool = True
    ) -> Iterator[Confinement | None]:
        """Where to try its members, in order; None is anywhere. Never empty, so that a refusal has a cause."""
        group, first = level.group, level.members[0]
        if group is None or (topology := group.spec.topology) is None:
            yield within
            return
        key, hints = topology.key, (node_label(topology.key), group)
        if (value := group.domain()) is not None:
            values = [value]
        else:
            places = self._places(key, first, within)
            values = emptiest = sorted(places, key=places.__getitem__, reverse=True)
            # Pods that go one by one after a timeout need all the capacity there is for those that follow.
            if by_free_capacity and subgroup_of(first):
                # A gang under repair is placed member by member, and the first must leave capacity for the rest.
                members = max(level.members, group.unplaced(), key=len)
                values = self._tightest_first(places, members)
                if topology.required and emptiest and not values and len(members) > len(level.members):
                    text = f"in no {key} domain with capacity for {len(members)} members of the gang"
                    yield np.zeros_like(self._nodes.present), Cause("gang-topology", text, (*hints, ANY_CHANGE))
                    return
            if topology.required and not emptiest:
                yield self._confine(self.codes(key) > 0, f"without the gang's topology label {key}", hints, within)
            values = values or (emptiest[:1] if topology.required else [])
        for value in values:
            yield self._confine(self.mask(key, value), f"outside the gang's {key} domain {value}", hints, within)
        if not topology.required:
            yield within

    def _confine(self, mask: Mask, text: str, hints: tuple[Hint, ...], within: Confinement | None) -> Confinement:
        if within:
            mask, hints = mask & _padded(within[0], mask), (*hints, *within[1].hints)
        return mask, Cause("gang-topology", text, hints)

    def _tightest_first(self, places: dict[str, int], members: list[Ask]) -> list[str]:
        values = sorted((value for value in places if places[value] >= len(members)), key=places.__getitem__)
        if len(set(map(self._framework.signature, members))) > 1 or shared_claims(members):
            # The largest member was counted, so a domain may hold more of them than it seems to.
            fewer = (value for value in places if 0 < places[value] < len(members))
            values += sorted(fewer, key=places.__getitem__, reverse=True)
        return values

    def _places(self, key: str, member: Ask, within: Confinement | None) -> dict[str, int]:
        """At most how many such members each domain has capacity for, of those with a node that suits them."""
        suitable = self._framework.could_ever(member)
        indexes = np.flatnonzero(suitable & _padded(within[0], suitable) if within else suitable)
        codes = self.codes(key)[indexes]
        totals = np.bincount(codes, self._framework.copies(member)[indexes])
        domains, samples = np.unique(codes, return_index=True)
        return {
            self._nodes.at(index).facts.labels[key]: int(totals[code])
            for code, index in zip(domains.tolist(), indexes[samples].tolist(), strict=True)
            if code
        }


def _padded(earlier: Mask, current: Mask) -> Mask:
    """Nodes may have been added since an outer domain was chosen."""
    return earlier if len(earlier) == len(current) else np.pad(earlier, (0, len(current) - len(earlier)))
