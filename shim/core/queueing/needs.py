"""What unschedulable classes need, as columns, so that a node or a quota is held against all of them at once."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.amounts import Amounts, Needs
from shim.core.queueing.classes import EquivalenceClass
from shim.core.state.accounts import Account, awaits_a_start
from shim.core.state.asks import Ask
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import Gang, pod_group_of, topology_of
from shim.core.state.queues import Queue
from shim.core.state.reservations import Reservation, Reservations, shared_claims
from shim.model.quantity import INT64_MAX
from shim.model.resources import Resources
from shim.util.timers import Timers

Rows = NDArray[np.bool_]

_NAME = " name"  # no label has this key
_STARTS = " applications"  # and no resource has this name
_VACANT = INT64_MAX
_SIZES_AT_ONCE = 256  # bounds the table of sizes by nodes


class _Members(NamedTuple):
    """Alike members of a gang, for which there are too few places."""

    sample: Ask
    needs: Needs
    topology_key: str

    @property
    def served(self) -> tuple[tuple[str, int], ...]:
        return tuple([each for each in self.needs.amounts if each[0] in self.needs.served])

    @property
    def kind(self) -> int:
        """Equal for members that differ only in the amounts that are kept as columns."""
        return hash((self.served, self.topology_key, self.sample.rules_json, self.sample.required_node))


class _Row(NamedTuple):
    number: int
    label_keys: tuple[str, ...] | None
    amounts: Resources
    members: _Members | None


class NeedTable:
    """A class needs capacity at one address: an account, or the nodes that have certain values of certain labels.

    The table never misses a class that could be placed. It may give one that cannot, which is then tried in vain.
    """

    def __init__(self, amounts: Amounts, reservations: Reservations, timers: Timers) -> None:
        self._amounts, self._reservations, self._timers = amounts, reservations, timers
        self.added = 0  # ever
        self._rows: dict[EquivalenceClass, _Row] = {}
        self._classes: list[EquivalenceClass | None] = []
        self._vacant: list[int] = []
        self._serials: NDArray[np.int64] = np.zeros(0, np.int64)  # what `added` was when each came
        self._addresses = self._counts = self._kinds = self._sizes = self._serials
        self._durations: NDArray[np.float64] = np.zeros(0)
        self._deadlines, self._priorities = self._durations, self._durations
        self._needed: dict[str, NDArray[np.int64]] = {}
        self._askers: Counter[str] = Counter()  # of each resource
        self._label_keys: Counter[tuple[str, ...]] = Counter()

    def __bool__(self) -> bool:
        return bool(self._rows)

    def add_for_node(self, eclass: EquivalenceClass, ask: Ask) -> None:
        self._add_for_nodes(eclass, ask, self._amounts.needs(ask), 1, None)

    def add_for_gang(self, eclass: EquivalenceClass, gang: Gang) -> bool:
        """False unless some of its members outnumber the places for them, as then nothing else can help it."""
        asks = gang.unplaced()
        shares, kinds = bool(shared_claims(asks)), dict[tuple[str, bytes, Needs], list[Ask]]()
        for ask in asks:
            needs = self._amounts.needs(ask, devices=not shares)
            kinds.setdefault((ask.task_group, ask.rules_json, needs), []).append(ask)
        for (_, _, needs), alike in kinds.items():
            sample, subgroup = alike[0], topology_of(alike[0])
            topology = subgroup.spec.topology if subgroup else None
            members = _Members(sample, needs, topology.key if topology and topology.required else "")
            borrowing = bool(self._may_borrow(self._reservations.lendable, *self._standing(eclass, sample)))
            if self._amounts.places(*members, borrowing=borrowing or gang in self._reservations.by_holder) < len(alike):
                # Its timeout runs from the moment that one member would fit, so it must be tried then too.
                count = 1 if 0 < gang.timeout < math.inf and gang not in self._timers else len(alike)
                self._add_for_nodes(eclass, sample, needs, count, members)
                return True
        return False

    def add_for_quota(self, eclass: EquivalenceClass, ask: Ask, account: Account) -> bool:
        """False unless the least that it would be charged is too much for the account."""
        assert ask.app
        demand = self._amounts.least_demand(pod_group_of(ask).unplaced()) | {_STARTS: awaits_a_start(ask.app)}
        borrowing = self._may_borrow(self._promisers(account), *self._standing(eclass, ask))
        if all(demand.get(name, 0) <= left for name, left in _quota_left(account, bool(borrowing)).items()):
            return False
        self._add(eclass, ask, account, _Row(0, None, demand, None), 1)
        return True

    def discard(self, eclass: EquivalenceClass) -> None:
        if (row := self._rows.pop(eclass, None)) is None:
            return
        self._classes[row.number], self._serials[row.number] = None, _VACANT
        self._vacant.append(row.number)
        for name in row.amounts:
            self._needed[name][row.number] = 0
            self._askers[name] -= 1
            if not self._askers[name]:
                del self._askers[name], self._needed[name]
        if row.label_keys is not None:
            self._label_keys[row.label_keys] -= 1
            if not self._label_keys[row.label_keys]:
                del self._label_keys[row.label_keys]

    def met_on(self, node: Node, added_before: int) -> Rows:
        """The classes of which one pod would have the amounts there."""
        older = self._serials < added_before
        rows = self._within({name: self._amounts.free(node, name) for name in self._needed}, older)
        if node.reserved:
            lenders = dict.fromkeys(ask.reservation for ask in node.asks.values() if ask.reservation)
            idle = {name: self._amounts.idle(node, name) for name in self._needed}
            rows |= self._within(idle, older & self._borrowers(lenders))
        if np.count_nonzero(rows):
            labels, there = {**node.facts.labels, _NAME: node.name}, np.zeros_like(rows)
            for keys in self._label_keys:
                there |= self._addresses == hash((keys, *map(labels.get, keys)))
            rows &= there
        return rows

    def met_in(self, account: Account, added_before: int) -> Rows:
        own = (self._serials < added_before) & (self._addresses == hash(account))
        rows = self._within(_quota_left(account, False), own)
        if account.promised:
            rows |= self._within(_quota_left(account, True), own & self._borrowers(self._promisers(account)))
        return rows

    def without_short_gangs(self, rows: Rows) -> Rows:
        """The places for each kind and size of member are counted once, however many gangs wait for them."""
        unchecked = rows & (self._counts > 1)
        if not np.count_nonzero(unchecked):
            return rows
        rows, borrowers = rows.copy(), self._borrowers(self._reservations.lendable)
        while unchecked[number := int(unchecked.argmax())]:
            eclass = self._classes[number]
            members = eclass and self._rows[eclass].members
            assert members
            alike = unchecked & (self._kinds == self._kinds[number]) & (borrowers == borrowers[number])
            rows[alike] = self._counts[alike] <= self._places(members, alike, bool(borrowers[number]))
            unchecked &= ~alike
        return rows

    def number(self, eclass: EquivalenceClass) -> int | None:
        row = self._rows.get(eclass)
        return row.number if row else None

    def sample(self, eclass: EquivalenceClass) -> Ask | None:
        """The ask that its row speaks for."""
        members = self._rows[eclass].members
        return members.sample if members else eclass.tried

    def classes(self, rows: Rows) -> list[EquivalenceClass]:
        return [eclass for index in np.flatnonzero(rows).tolist() if (eclass := self._classes[index])]

    def _places(self, members: _Members, alike: Rows, borrowing: bool) -> NDArray[np.int64]:
        """For each of the rows, which are of the members' kind."""
        numbers = np.flatnonzero(alike)
        _, samples, size_of = np.unique(self._sizes[numbers], return_index=True, return_inverse=True)
        ask, needs, key = members
        places = []
        for first in range(0, len(samples), _SIZES_AT_ONCE):
            some = numbers[samples[first : first + _SIZES_AT_ONCE]]
            sizes = [(name, amounts) for name, column in self._needed.items() if (amounts := column[some]).any()]
            sizes += [(name, np.full(len(some), min(amount, INT64_MAX))) for name, amount in members.served]
            places.append(self._amounts.places_by_size(ask, sizes, needs.served, key, borrowing=borrowing))
        return np.concatenate(places)[size_of]

    def _standing(self, eclass: EquivalenceClass, ask: Ask) -> tuple[float, float, float]:
        """What it could borrow by: its duration, its deadline and its priority."""
        outranks_any = ask.urgent or self._reservations.of(ask) or _shifts_priorities(eclass.queue)
        replaces = ask.app and self._reservations.awaits_replacement(ask.app)
        return eclass.duration, ask.deadline or math.inf, math.inf if outranks_any or replaces else ask.priority

    def _promisers(self, account: Account) -> list[Reservation]:
        return [each for each in self._reservations.lendable if account in each.quota]

    def _borrowers(self, lenders: Collection[Reservation]) -> Rows:
        rows: Rows = self._may_borrow(lenders, self._durations, self._deadlines, self._priorities)
        return rows

    def _may_borrow(self, lenders: Iterable[Reservation], duration: Any, deadline: Any, priority: Any) -> Any:
        """Of numbers or of columns. It errs on the side of yes."""
        until, lowest = 0.0, float(INT64_MAX)
        for each in lenders:
            if each in self._reservations.lendable:
                until = max(until, each.lent_until)
                lowest = min(lowest, -math.inf if each.app and _shifts_priorities(each.app.queue) else each.priority)
        return (duration <= until - self._timers.now) | (deadline <= until) | (priority > lowest)

    def _within(self, remaining: Resources, among: Rows) -> Rows:
        for name, left in remaining.items():
            if name in self._needed:
                among = among & (self._needed[name] <= max(0, min(left, INT64_MAX)))
        return among.copy()

    def _add_for_nodes(
        self, eclass: EquivalenceClass, ask: Ask, needs: Needs, count: int, members: _Members | None
    ) -> None:
        labels = _required_labels(ask)
        keys, amounts = tuple(labels), {name: amount for name, amount in needs.amounts if name not in needs.served}
        self._label_keys[keys] += 1
        self._add(eclass, ask, (keys, *labels.values()), _Row(0, keys, amounts, members), count)

    def _add(self, eclass: EquivalenceClass, ask: Ask, address: Hashable, row: _Row, count: int) -> None:
        if not self._vacant:
            self._grow()
        number = self._vacant.pop()
        self._rows[eclass], self._classes[number] = row._replace(number=number), eclass
        self._serials[number], self._addresses[number] = self.added, hash(address)
        self._counts[number], self._kinds[number] = count, row.members.kind if row.members else 0
        self._sizes[number] = hash(row.members.needs) if row.members else 0
        self._durations[number], self._deadlines[number], self._priorities[number] = self._standing(eclass, ask)
        self.added += 1
        for name, amount in row.amounts.items():
            if name not in self._needed:
                self._needed[name] = np.zeros(len(self._classes), np.int64)
            self._needed[name][number] = min(amount, INT64_MAX)
            self._askers[name] += 1

    def _grow(self) -> None:
        size = len(self._classes)
        extra = max(8, size // 2)
        self._classes += [None] * extra
        self._vacant += reversed(range(size, size + extra))
        self._serials = np.pad(self._serials, (0, extra), constant_values=_VACANT)
        for name in ("_addresses", "_counts", "_kinds", "_sizes", "_durations", "_deadlines", "_priorities"):
            setattr(self, name, np.pad(getattr(self, name), (0, extra)))
        self._needed = {name: np.pad(column, (0, extra)) for name, column in self._needed.items()}


def _quota_left(account: Account, borrowing: bool) -> dict[str, int]:
    left = {name: account.remaining(name) if borrowing else account.unpromised(name) for name in account.max}
    if account.max_applications:
        left[_STARTS] = max(0, account.max_applications - len(account.running))
    return left


def _shifts_priorities(leaf: Queue) -> bool:
    return any(queue.properties.priority_offset or queue.properties.priority_fence for queue in leaf.lineage)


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
