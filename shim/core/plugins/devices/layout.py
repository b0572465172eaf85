"""Which nodes are in the same state as far as devices go, for all the demands that look at the same things.

Nodes that reach the same stocks share a place. Places that look alike and are equally used are in the same state, so a
new demand costs as much as there are states, however many devices there are.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.devices.demand import Demand
from shim.core.plugins.devices.shelves import Shelves, Stock
from shim.core.plugins.devices.site import relations
from shim.core.state.nodes import Mask, Node, NodeTable

_SPARE_STATES = 4096


class Lens(NamedTuple):
    """All that a demand can tell devices apart by, beyond the shape of their stock."""

    classes: tuple[str, ...]
    selected_by: tuple[str, ...] | None  # the attributes that its selectors read; none if that could be any
    tied_by: tuple[str, ...]

    @classmethod
    def of(cls, demand: Demand) -> "Lens":
        reads = [read for option in demand.options for read in option.selectors.attributes_read()]
        names = tuple(sorted({name for read in reads for name in read or ()}))
        return cls(demand.class_names, None if None in reads else names, demand.attributes)

    def look(self, stock: Stock) -> Hashable | None:
        """Equal for stocks that make the same offers. None for one that can make none."""
        if stock.troubled:
            return stock
        errors = tuple([device.class_errors.get(name) for device in stock.devices for name in self.classes])
        if not (any(errors) or any(name in device.classes for device in stock.devices for name in self.classes)):
            return None
        views = [device.view for device in stock.devices]
        if self.selected_by is None:
            return stock.shape, errors, *[view.fingerprint for view in views]
        # As text, because Python takes True for 1.
        return stock.shape, errors, repr([view.attributes.get(name) for view in views for name in self.selected_by])


class _Place(NamedTuple):
    stocks: tuple[Stock, ...]
    likeness: int


class Layout:
    """Its numbers are good for one `generation`."""

    def __init__(self, lens: Lens, nodes: NodeTable, shelves: Shelves) -> None:
        self._lens, self._nodes, self._shelves = lens, nodes, shelves
        self.generation = self._used_version = 0
        self._start_over()

    @property
    def state_count(self) -> int:
        return len(self._states)

    def states(self, among: Mask) -> NDArray[np.intp]:
        """By node index, and good only for the nodes that were asked about."""
        self.follow()
        for index in (among & ~self._located).nonzero()[0].tolist():
            self._place_number(self._nodes.at(index))
        for number in dict.fromkeys(self._place_of[among & ~self._known.take(self._place_of)].tolist()):
            self._note_state(number)
        return self._state_of.take(self._place_of)

    def state(self, node: Node) -> int:
        self.follow()
        if not self._known[number := self._place_number(node)]:
            self._note_state(number)
        return int(self._state_of[number])

    def current_states(self) -> set[int]:
        """Of those that were asked for, the ones that some place is still in."""
        return set(self._state_of[self._known].tolist())

    def stocks(self, node: Node) -> dict[Stock, int]:
        """Those within its reach that could make an offer, each with the number of its look. Call `follow` first."""
        number = self._place_number(node)
        return {stock: self._looks[stock] for stock in self._places[number].stocks}

    def follow(self) -> None:
        size, used = len(self._nodes.slots), self._shelves.used
        # What no node has any more is dropped all at once.
        worn = len(self._places) > 2 * size or len(self._looks) > 3 * len(self._shelves) + 8
        if worn or size != len(self._place_of) or len(self._states) > 2 * size + _SPARE_STATES:
            self._start_over()
        for log, version in self._versions.items():
            if log.version != version:
                self._located[log.since(version)] = False
                self._versions[log] = log.version
        if used.version != self._used_version:
            for shelf in used.since(self._used_version):
                for number in self._places_by_shelf.get(shelf, ()):
                    self._known[number] = False
            self._used_version = used.version

    def _start_over(self) -> None:
        size = len(self._nodes.slots)
        self.generation += 1
        self._versions = {log: log.version for log in (self._nodes.described, self._shelves.restocked)}
        self._used_version = self._shelves.used.version
        self._place_of: NDArray[np.intp] = np.zeros(size, np.intp)
        self._located: Mask = np.zeros(size, np.bool_)
        self._state_of = np.zeros(3 * size + 1, np.intp)
        self._known: Mask = np.zeros(3 * size + 1, np.bool_)
        self._looks: dict[Stock, int] = {}
        self._likenesses: dict[Hashable, int] = {None: 0}  # numbers the looks of stocks and of places
        self._places: list[_Place] = [_Place((), 0)]
        self._numbers: dict[tuple[Stock, ...], int] = {(): 0}
        self._places_by_shelf: dict[int, list[int]] = {}
        self._states: dict[Hashable, int] = {(0,): 0}

    def _place_number(self, node: Node) -> int:
        if not self._located[node.index]:
            self._place_of[node.index], self._located[node.index] = self._locate(node), True
        return int(self._place_of[node.index])

    def _locate(self, node: Node) -> int:
        stocks = tuple([shelf.stock for shelf in self._shelves.at(node) if self._look(shelf.stock)])
        number = self._numbers.setdefault(stocks, len(self._places))
        if number == len(self._places):
            likeness = tuple(map(self._look, stocks)), relations(stocks, self._lens.tied_by)
            self._places.append(_Place(stocks, self._likenesses.setdefault(likeness, len(self._likenesses))))
            for stock in stocks:
                self._places_by_shelf.setdefault(stock.shelf.number, []).append(number)
        return number

    def _look(self, stock: Stock) -> int:
        if stock not in self._looks:
            self._looks[stock] = self._likenesses.setdefault(self._lens.look(stock), len(self._likenesses))
        return self._looks[stock]

    def _note_state(self, number: int) -> None:
        stocks, likeness = self._places[number]
        state = (likeness, *[stock.usage for stock in stocks])
        self._state_of[number], self._known[number] = self._states.setdefault(state, len(self._states)), True
