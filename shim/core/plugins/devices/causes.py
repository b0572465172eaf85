"""A survey's refusals as the causes of a diagnosis, each with the changes that could lift it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.devices.demand import Refusal
from shim.core.plugins.devices.holdings import freed
from shim.core.plugins.devices.problem import Caps
from shim.core.plugins.devices.survey import OUT_OF_STEPS, Survey
from shim.core.plugins.devices.wants import Wants
from shim.core.state.accounts import DEVICE_QUOTA
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import ROOM, Hint
from shim.core.state.nodes import Mask, Node, NodeTable

DEVICES_CHANGED: Hint = "devices changed"  # a slice, a class or a taint rule
SEARCH_AGAIN: Hint = "search for devices again"


class Causes:
    def __init__(self, wants: Wants, survey: Survey, caps: Caps, labels: tuple[Hint, ...]) -> None:
        self._wants, self._survey, self._caps, self._labels = wants, survey, caps, labels
        self._made: dict[Refusal, Cause] = {}

    def at(self, node: Node) -> Cause:
        refusal = self._refusal(node)
        if refusal not in self._made:
            hints = tuple(self._waits(refusal))
            is_quota = refusal.code == DEVICE_QUOTA
            self._made[refusal] = (
                quota_cause(refusal.text, hints) if is_quota else cause_of(self._wants, refusal, hints)
            )
        return self._made[refusal]

    def grouped(self, among: Mask, outcome: NDArray[np.int64], nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        """Each cause with its nodes, at the cost of one look for each distinct outcome."""
        indexes = np.flatnonzero(among)
        _, samples, alike = np.unique(outcome[indexes], return_index=True, return_inverse=True)
        numbers: dict[Cause, int] = {}
        by_outcome = [numbers.setdefault(self.at(nodes.at(index)), len(numbers)) for index in indexes[samples].tolist()]
        by_node = np.full(len(among), -1)
        by_node[indexes] = np.array(by_outcome, np.int64)[alike]
        # In a fixed order, so that the message changes only when its facts do.
        for cause in sorted(numbers, key=lambda cause: (cause.code != "no-device", cause.text)):
            yield cause, by_node == numbers[cause]

    def _refusal(self, node: Node) -> Refusal:
        survey, caps = self._survey, self._caps
        if not caps or survey.picks(node, ()) is None:
            return survey.refusal(node)
        if survey.gave_up(node, caps):
            return OUT_OF_STEPS
        binding = next((cap for cap in caps if survey.picks(node, (cap,)) is None), min(caps, key=lambda cap: cap[1]))
        return Refusal(DEVICE_QUOTA, binding[0])

    def _waits(self, refusal: Refusal) -> Iterator[Hint]:
        yield from (DEVICES_CHANGED, ROOM, *self._labels, *map(freed, self._survey.demand.class_names))
        yield from (claim.hint for claim in self._wants.allocated.values())
        if refusal == OUT_OF_STEPS:
            yield SEARCH_AGAIN


def cause_of(wants: Wants, refusal: Refusal, hints: tuple[Hint, ...]) -> Cause:
    entries = list(wants.open)
    if refusal.claim < len(entries):
        return Cause(refusal.code, refusal.text, hints, entries[refusal.claim])
    return Cause(refusal.code, refusal.text, hints, subject="extended resources")


def quota_cause(resource: str, hints: tuple[Hint, ...]) -> Cause:
    return Cause(DEVICE_QUOTA, resource, hints, quota=True)
