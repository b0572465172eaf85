"""The topology domains that a task group could use, tightest first."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from shim.core.plugins.fit import served_by_devices
from shim.core.plugins.framework import Confinement, Framework
from shim.core.plugins.node_index import NodeLabels
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import node_label
from shim.core.state.nodes import NodeTable
from shim.core.state.pod_groups import Subgroup, subgroup_of, topology_of
from shim.core.state.reservations import shared_claims
from shim.model.selectors import Requirement


class Domains:
    def __init__(self, nodes: NodeTable, framework: Framework) -> None:
        self._nodes, self._framework = nodes, framework
        self._labels = NodeLabels(nodes)

    def choices(self, members: list[Ask], *, by_free_room: bool = True) -> list[Confinement | None]:
        """Where to try one group's members, in order; None is anywhere. Never empty, so that a refusal has a cause."""
        group = topology_of(members[0])
        topology = group.spec.topology if group else None
        if group is None or topology is None:
            return [None]
        if (value := group.domain()) is not None:
            values = [value]
        else:
            room = self._room(topology.key, members[0])
            roomiest = [value for value, _ in room.most_common()]
            # Pods that go one by one after a timeout need as much room as there is for those that follow.
            values = (
                self._tightest_first(room, group, members) if by_free_room and subgroup_of(members[0]) else roomiest
            )
            if topology.required and not values:
                values = roomiest[:1] or [""]
        confined: list[Confinement | None] = [self._confine(group, topology.key, value) for value in values]
        return confined if topology.required else [*confined, None]

    def might_hold(self, members: Sequence[Ask]) -> bool:
        """Whether there are as many places as these members, which are alike and of one group. It only counts."""
        group = subgroup_of(members[0])
        if group and (topology := group.spec.topology) and topology.required:
            return max(self._room(topology.key, members[0]).values(), default=0) >= len(members)
        return int(self._framework.copies(members[0]).sum()) >= len(members)

    def could_ever_hold(self, asks: Sequence[Ask]) -> bool:
        """False if the nodes would be too few or too small even without any pod. It counts only what they list."""
        kinds = Counter((ask.rules_json, *ask.resources.items()) for ask in asks)
        for kind, ask in {(ask.rules_json, *ask.resources.items()): ask for ask in asks}.items():
            copies, served = self._framework.could_ever(ask) * len(asks), served_by_devices(ask)
            for name, amount in ask.resources.items():
                if name not in served:
                    np.minimum(copies, self._nodes.size(name) // amount, out=copies)
            if copies.sum() < kinds[kind]:
                return False
        return True

    def _tightest_first(self, room: Counter[str], group: Subgroup, members: list[Ask]) -> list[str]:
        # A gang under repair is placed member by member, and the first must leave room for the rest.
        needed = max(len(members), len(group.unplaced()))
        values = sorted((value for value in room if room[value] >= needed), key=room.__getitem__)
        if len(set(map(self._framework.signature, members))) > 1 or shared_claims(members):
            # The largest member was counted, so a domain may hold more of them than it seems to.
            values += [value for value, count in room.most_common() if 0 < count < needed]
        return values

    def _room(self, key: str, member: Ask) -> Counter[str]:
        """At most how many such members each domain has room for."""
        copies = self._framework.copies(member)
        codes = self._labels.domains(key)
        totals = np.bincount(codes, copies)
        domains, samples = np.unique(codes, return_index=True)
        return Counter(
            {
                self._nodes.at(index).facts.labels[key]: int(totals[code])
                for code, index in zip(domains.tolist(), samples.tolist(), strict=True)
                if code
            }
        )

    def _confine(self, group: Subgroup, key: str, value: str) -> Confinement:
        text = f"outside the gang's {key} domain {value}" if value else f"without the gang's topology label {key}"
        mask = self._labels.meeting([Requirement(key, "In", (value,))])
        return mask, Cause("gang-topology", text, (node_label(key), group))
