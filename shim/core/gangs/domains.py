"""The topology domains that a task group could use, tightest first."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from shim.core.gangs.gang import Group, group_of, topology_group_of
from shim.core.partition import Partition
from shim.core.plugins.framework import Confinement
from shim.core.plugins.node_index import NodeLabels
from shim.core.stand_ins import shared_claims
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import node_label
from shim.model.selectors import Requirement


class Domains:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._labels = NodeLabels(partition.nodes)

    def choices(self, seats: list[Ask], *, by_free_room: bool = True) -> list[Confinement | None]:
        """Where to try one group's seats, in order; None is anywhere. Never empty, so that a refusal has a cause."""
        group = topology_group_of(seats[0])
        topology = group.spec.topology if group else None
        if group is None or topology is None:
            return [None]
        if (value := group.domain()) is not None:
            values = [value]
        else:
            room = self._room(topology.key, seats[0])
            roomiest = [value for value, _ in room.most_common()]
            # Pods that go one by one after a timeout need as much room as there is for those that follow.
            values = self._tightest_first(room, group, seats) if by_free_room and group_of(seats[0]) else roomiest
            if topology.required and not values:
                values = roomiest[:1] or [""]
        confined: list[Confinement | None] = [self._confine(group, topology.key, value) for value in values]
        return confined if topology.required else [*confined, None]

    def might_hold(self, seats: Sequence[Ask]) -> bool:
        """Whether there are as many places as these seats, which are alike and of one group. It only counts."""
        group = group_of(seats[0])
        if group and (topology := group.spec.topology) and topology.required:
            return max(self._room(topology.key, seats[0]).values(), default=0) >= len(seats)
        return int(self._partition.framework.copies(seats[0]).sum()) >= len(seats)

    def _tightest_first(self, room: Counter[str], group: Group, seats: list[Ask]) -> list[str]:
        # A gang under repair is placed seat by seat, and the first must leave room for the rest.
        needed = max(len(seats), len(group.open_seats()))
        values = sorted((value for value in room if room[value] >= needed), key=room.__getitem__)
        if len(set(map(self._partition.framework.signature, seats))) > 1 or shared_claims(seats):
            # The largest seat was counted, so a domain may hold more of them than it seems to.
            values += [value for value, count in room.most_common() if 0 < count < needed]
        return values

    def _room(self, key: str, seat: Ask) -> Counter[str]:
        """At most how many such seats each domain has room for."""
        partition = self._partition
        copies = partition.framework.copies(seat)
        codes = self._labels.domains(key)
        totals = np.bincount(codes, copies)
        domains, samples = np.unique(codes, return_index=True)
        return Counter(
            {
                partition.nodes.at(index).facts.labels[key]: int(totals[code])
                for code, index in zip(domains.tolist(), samples.tolist(), strict=True)
                if code
            }
        )

    def _confine(self, group: Group, key: str, value: str) -> Confinement:
        text = f"outside the gang's {key} domain {value}" if value else f"without the gang's topology label {key}"
        mask = self._labels.meeting([Requirement(key, "In", (value,))])
        return mask, Cause("gang-topology", text, (node_label(key), group))
