"""What unschedulable classes need, as columns, so that a node or a quota is held against all of them at once."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.fit import served_by_devices
from shim.core.queueing.classes import EquivalenceClass
from shim.core.state.accounts import Account
from shim.core.state.asks import Ask
from shim.core.state.nodes import Node
from shim.model.quantity import INT64_MAX
from shim.model.resources import Resources

Rows = NDArray[np.bool_]

_NAME = " name"  # no label has this key
_VACANT = INT64_MAX


class _Row(NamedTuple):
    number: int
    keys: tuple[str, ...] | None
    resources: Resources


class NeedTable:
    """A class needs room at one address: an account, or the nodes that have certain values of certain labels.

    Addresses are compared by their hashes, so whoever gets a class must still check it.
    """

    def __init__(self) -> None:
        self.added = 0  # ever
        self._rows: dict[EquivalenceClass, _Row] = {}
        self._classes: list[EquivalenceClass | None] = []
        self._vacant: list[int] = []
        self._serials: NDArray[np.int64] = np.zeros(0, np.int64)  # what `added` was when each came
        self._addresses: NDArray[np.int64] = np.zeros(0, np.int64)
        self._amounts: dict[str, NDArray[np.int64]] = {}
        self._askers: Counter[str] = Counter()  # of each resource
        self._label_keys: Counter[tuple[str, ...]] = Counter()

    def __bool__(self) -> bool:
        return bool(self._rows)

    def add_for_node(self, eclass: EquivalenceClass, ask: Ask) -> None:
        labels, served = _required_labels(ask), served_by_devices(ask)
        keys, amounts = tuple(labels), {name: amount for name, amount in ask.resources.items() if name not in served}
        self._label_keys[keys] += 1
        self._add(eclass, (keys, *labels.values()), keys, amounts)

    def add_for_quota(self, eclass: EquivalenceClass, ask: Ask, account: Account) -> None:
        self._add(eclass, account, None, ask.resources)

    def discard(self, eclass: EquivalenceClass) -> None:
        if (row := self._rows.pop(eclass, None)) is None:
            return
        self._classes[row.number], self._serials[row.number] = None, _VACANT
        self._vacant.append(row.number)
        for name in row.resources:
            self._amounts[name][row.number] = 0
            self._askers[name] -= 1
            if not self._askers[name]:
                del self._askers[name], self._amounts[name]
        if row.keys is not None:
            self._label_keys[row.keys] -= 1
            if not self._label_keys[row.keys]:
                del self._label_keys[row.keys]

    def met_on(self, node: Node, spare: Resources, added_before: int) -> Rows:
        """`spare` counts as free, too."""
        rows = self._within({name: node.free(name) + spare.get(name, 0) for name in self._amounts}, added_before)
        if np.count_nonzero(rows):
            labels = {**node.facts.labels, _NAME: node.name}
            rows &= np.isin(self._addresses, [hash((keys, *map(labels.get, keys))) for keys in self._label_keys])
        return rows

    def met_in(self, account: Account, added_before: int) -> Rows:
        rows = self._within({name: account.room(name) for name in account.max if name in self._amounts}, added_before)
        rows &= self._addresses == hash(account)
        return rows

    def classes(self, rows: Rows) -> list[EquivalenceClass]:
        return [eclass for index in np.flatnonzero(rows).tolist() if (eclass := self._classes[index])]

    def _within(self, room: Resources, added_before: int) -> Rows:
        rows = self._serials < added_before
        for name, left in room.items():
            rows &= self._amounts[name] <= max(0, min(left, INT64_MAX))
        return rows

    def _add(
        self, eclass: EquivalenceClass, address: Hashable, keys: tuple[str, ...] | None, resources: Resources
    ) -> None:
        if not self._vacant:
            self._grow()
        index = self._vacant.pop()
        self._rows[eclass], self._classes[index] = _Row(index, keys, resources), eclass
        self._serials[index], self._addresses[index] = self.added, hash(address)
        self.added += 1
        for name, amount in resources.items():
            if name not in self._amounts:
                self._amounts[name] = np.zeros(len(self._classes), np.int64)
            self._amounts[name][index] = min(amount, INT64_MAX)
            self._askers[name] += 1

    def _grow(self) -> None:
        size = len(self._classes)
        extra = max(8, size // 2)
        self._classes += [None] * extra
        self._vacant += reversed(range(size, size + extra))
        self._serials = np.pad(self._serials, (0, extra), constant_values=_VACANT)
        self._addresses = np.pad(self._addresses, (0, extra))
        self._amounts = {name: np.pad(column, (0, extra)) for name, column in self._amounts.items()}


def _required_labels(ask: Ask) -> dict[str, str]:
    """Some of the labels that its node must have, each with the one value that will do."""
    labels = dict(ask.rules.node_selector)
    required = ask.rules.affinity.node_affinity.required
    if required and len(required.node_selector_terms) == 1:
        for each in required.node_selector_terms[0].match_expressions:
            if each.operator == "In" and len(each.values) == 1:
                labels[each.key] = each.values[0]
    if ask.required_node:
        labels[_NAME] = ask.required_node
    return labels
