"""The topology domains that a task group could use, tightest first."""

from collections import Counter

import numpy as np

from shim.core.asks import Ask
from shim.core.gangs.gang import Group
from shim.core.nodes import Mask
from shim.core.partition import Partition
from shim.core.placement.node_index import NodeLabels
from shim.core.placement.placer import Confinement
from shim.core.verdicts import Cause
from shim.core.wakes import node_label
from shim.model.selectors import Requirement


class Domains:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._labels = NodeLabels(partition.nodes)

    def choices(self, group: Group | None, seats: list[Ask], *, by_free_room: bool = True) -> list[Confinement | None]:
        """Where to try the group's seats, in order; None is anywhere. Never empty, so that a refusal has a cause."""
        topology = group.spec.topology if group else None
        if group is None or topology is None:
            return [None]
        key, anywhere = topology.key, [] if topology.required else [None]
        if (value := group.domain()) is not None:
            return [self._confine(key, value), *anywhere]
        room = self._room(key, seats[0])
        roomy = sorted((value for value in room if room[value] >= len(seats)), key=room.__getitem__)
        if not by_free_room:
            roomy = [value for value, _ in room.most_common()]
        if not roomy and topology.required:
            roomy = [max(room, key=room.__getitem__, default="")]
        return [*(self._confine(key, value) for value in roomy), *anywhere]

    def _room(self, key: str, seat: Ask) -> Counter[str]:
        """At most how many such seats each domain has room for."""
        partition = self._partition
        copies = partition.placer.copies(seat)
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

    def _confine(self, key: str, value: str) -> Confinement:
        mask: Mask = self._labels.meeting([Requirement(key, "In", (value,))])
        return mask, Cause("gang-topology", f"outside the gang's {key} domain {value}".rstrip(), (node_label(key),))
