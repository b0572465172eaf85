"""Which nodes are in the same state as far as devices go, for all the demands that look at the same things.

Nodes that reach the same stocks share a place. Places that look alike and are equally used are in the same state, so a
new demand costs as much as there are states, however many devices there are. Each place has a second state, for the
demands whose string literals name none of its devices. A selector on `uuid` thus costs only the nodes that it names.
"""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.devices.demand import Demand
from shim.core.plugins.devices.shelves import Shelves, Stock
from shim.core.plugins.devices.site import relations
from shim.core.state.nodes import Mask, Node, NodeTable

_SPARE_STATES = 4096
_NAMED, _UNNAMED = 0, 1


class Lens(NamedTuple):
    """All that a demand can tell devices apart by, beyond the shape of their stock."""

    classes: tuple[str, ...]
    selected_by: tuple[str, ...] | None  # the attributes that its selectors read; none if that could be any
    compared: tuple[str, ...]  # of those, the ones that are only compared with literals
    tied_by: tuple[str, ...]

    @classmethod
    def of(cls, demand: Demand) -> "Lens":
        reads = demand.reads or {}
        names = tuple(sorted(reads))
        compared = tuple(name for name in names if reads[name] is not None)
        return cls(demand.class_names, None if demand.reads is None else names, compared, demand.attributes)

    def strings(self, stock: Stock) -> frozenset[str]:
        """Its values of the compared attributes."""
        values = [device.view.attributes.get(name) for device in stock.devices for name in self.compared]
        return frozenset([value for value in values if isinstance(value, str)])

    def look(self, stock: Stock, *, unnamed: bool = False) -> Hashable | None:
        """Equal for stocks that make the same offers. None for one that can make none.

        If no literal of the demand is among its `strings`, then it is `unnamed`, and their values do not matter.
        """
        if stock.troubled:
            return stock
        errors = tuple([device.class_errors.get(name) for device in stock.devices for name in self.classes])
        if not (any(errors) or any(name in device.classes for device in stock.devices for name in self.classes)):
            return None
        views = [device.view for device in stock.devices]
        if self.selected_by is None:
            return stock.shape, errors, *[view.fingerprint for view in views]
        blanked = self.compared if unnamed else ()
        values = [
            ... if isinstance(value := view.attributes.get(name), str) and name in blanked else value
            for view in views
            for name in self.selected_by
        ]
        # As text, because Python takes True for 1.
        return stock.shape, errors, repr(values)


class _Look(NamedTuple):
    """Of a stock or a place."""

    named: int = 0
    unnamed: int = 0
    strings: frozenset[str] = frozenset()

    def is_named(self, literals: Collection[str]) -> bool:
        return not self.strings.isdisjoint(literals)


class _Place(NamedTuple):
    stocks: tuple[Stock, ...]
    look: _Look


class Layout:
    """Its numbers are good for one `generation`."""

    def __init__(self, lens: Lens, nodes: NodeTable, shelves: Shelves) -> None:
        self._lens, self._nodes, self._shelves = lens, nodes, shelves
        self.generation = self._used_version = 0
        self._start_over()

    @property
    def state_count(self) -> int:
        return len(self._states)

    @property
    def version(self) -> Hashable:
        """It changes when a node may have got other devices."""
        return self.generation, self._nodes.described.version, self._shelves.restocked.version

    def unlocated(self) -> Mask:
        self.follow()
        return self._nodes.present & ~self._located

    def states(self, among: Mask, literals: Collection[str]) -> NDArray[np.intp]:
        """By node index, and good only for the nodes that were asked about."""
        self.follow()
        for index in (among & ~self._located).nonzero()[0].tolist():
            self._place_number(self._nodes.at(index))
        for number in dict.fromkeys(self._place_of[among & ~self._known.take(self._place_of)].tolist()):
            self._note_state(number)
        state_of: NDArray[np.intp] = self._state_of[_NAMED]
        if self._lens.compared:
            named = np.zeros(len(self._likenesses), np.bool_)
            named[[look for text in literals for look in self._looks_with.get(text, ())]] = True
            state_of = np.where(named.take(self._look_of), state_of, self._state_of[_UNNAMED])
        return state_of.take(self._place_of)

    def state(self, node: Node, literals: Collection[str]) -> int:
        self.follow()
        if not self._known[number := self._place_number(node)]:
            self._note_state(number)
        return int(self._state_of[_NAMED if self._places[number].look.is_named(literals) else _UNNAMED, number])

    def current_states(self) -> set[int]:
        """Of those that were asked for, the ones that some place is still in."""
        return set(self._state_of[:, self._known].ravel().tolist())

    def stocks(self, node: Node, literals: Collection[str]) -> dict[Stock, int]:
        """Those within its reach that could make an offer, each with the number of its look. Call `follow` first."""
        number = self._place_number(node)
        looks = [(stock, self._looks[stock]) for stock in self._places[number].stocks]
        return {stock: look.named if look.is_named(literals) else look.unnamed for stock, look in looks}

    def follow(self) -> None:
        size, used = len(self._nodes.slots), self._shelves.used
        # What no node has any more is dropped all at once.
        worn = len(self._places) > 2 * size or len(self._looks) > 3 * len(self._shelves) + 8
        if worn or size != len(self._place_of) or len(self._states) > 3 * size + _SPARE_STATES:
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
        self._state_of = np.zeros((2, 3 * size + 1), np.intp)  # by place, as are the next two
        self._look_of = np.zeros(3 * size + 1, np.intp)
        self._known: Mask = np.zeros(3 * size + 1, np.bool_)
        self._looks: dict[Stock, _Look] = {}
        self._looks_with: dict[str, dict[int, None]] = {}  # those of the places that have each string
        self._likenesses: dict[Hashable, int] = {None: 0}  # numbers the looks of stocks and of places
        self._places: list[_Place] = [_Place((), _Look())]
        self._numbers: dict[tuple[tuple[Stock, ...], bool], int] = {((), False): 0}
        self._places_by_shelf: dict[int, list[int]] = {}
        self._states: dict[Hashable, int] = {(0,): 0}

    def _place_number(self, node: Node) -> int:
        if not self._located[node.index]:
            self._place_of[node.index], self._located[node.index] = self._locate(node), True
        return int(self._place_of[node.index])

    def _locate(self, node: Node) -> int:
        stocks = tuple([shelf.stock for shelf in self._shelves.at(node) if self._look(shelf.stock).named])
        barred = any(stock.barred_on(node) for stock in stocks)
        number = self._numbers.setdefault((stocks, barred), len(self._places))
        if number == len(self._places):
            looks, related = list(map(self._look, stocks)), (barred, relations(stocks, self._lens.tied_by))
            look = _Look(
                self._numbered((tuple([each.named for each in looks]), related)),
                self._numbered((tuple([each.unnamed for each in looks]), related)),
                frozenset().union(*[each.strings for each in looks]),
            )
            self._places.append(_Place(stocks, look))
            self._look_of[number] = look.named
            for text in sorted(look.strings):
                self._looks_with.setdefault(text, {})[look.named] = None
            for stock in stocks:
                self._places_by_shelf.setdefault(stock.shelf.number, []).append(number)
        return number

    def _look(self, stock: Stock) -> _Look:
        if stock not in self._looks:
            named, strings = self._numbered(self._lens.look(stock)), self._lens.strings(stock)
            unnamed = self._numbered(self._lens.look(stock, unnamed=True)) if strings else named
            self._looks[stock] = _Look(named, unnamed, strings)
        return self._looks[stock]

    def _numbered(self, look: Hashable) -> int:
        return self._likenesses.setdefault(look, len(self._likenesses))

    def _note_state(self, number: int) -> None:
        stocks, (named, unnamed, _) = self._places[number]
        usage, states = [stock.usage for stock in stocks], self._states
        self._state_of[_NAMED, number] = state = states.setdefault((named, *usage), len(states))
        self._state_of[_UNNAMED, number] = (
            state if named == unnamed else states.setdefault((unnamed, *usage), len(states))
        )
        self._known[number] = True
