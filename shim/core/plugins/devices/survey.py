"""One demand's answer on every node, worked out when asked for and kept until something that it rests on changes.

Nodes in one state of the layout share one search, as do all whose sites are alike and equally used.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.devices.classes import Steps
from shim.core.plugins.devices.demand import Demand, Refusal
from shim.core.plugins.devices.explain import explain
from shim.core.plugins.devices.fitness import waste
from shim.core.plugins.devices.layout import Layout
from shim.core.plugins.devices.problem import Caps, Pick, Problem
from shim.core.plugins.devices.search import Search
from shim.core.plugins.devices.site import Offer, Site, offers_of, scan
from shim.core.state.nodes import Mask, Node, NodeTable

# One reading may take this many steps in all, beyond the few that every search gets.
_READING_STEPS = 1000
_FREE_STEPS = 16
_MOST_STEPS = 100_000  # for one search, over all of its retries
_MAX_OUTCOMES = 4096
_MAX_BOARDS = 8
_NODE_COST = 100  # about the microseconds that it takes to place one in the layout, or to look up its outcome

S = TypeVar("S", bound=np.generic)

OUT_OF_STEPS = Refusal("search-budget", "the search for devices ran out of steps, and will be tried again")


@dataclass(slots=True, eq=False)
class _Outcome:
    serial: int
    picks: tuple[Pick, ...] | None = None
    rank: int = 0
    waste: int = 0
    paused: Search | None = None  # it ran out of steps
    refusal: Refusal | None = None


class _Board:
    """The outcome of each state under one set of caps."""

    def __init__(self) -> None:
        self.known: Mask = np.zeros(0, np.bool_)
        self.fits: Mask = np.zeros(0, np.bool_)
        self.rank, self.waste = np.zeros(0), np.zeros(0)
        self.serial = np.zeros(0, np.int64)
        self.outcomes: dict[int, _Outcome] = {}

    def widen(self, size: int) -> None:
        if size > len(self.known):
            self.known, self.fits = _widened(self.known, 2 * size), _widened(self.fits, 2 * size)
            self.rank, self.waste = _widened(self.rank, 2 * size), _widened(self.waste, 2 * size)
            self.serial = _widened(self.serial, 2 * size)

    def post(self, state: int, outcome: _Outcome) -> None:
        self.outcomes[state], self.known[state], self.fits[state] = outcome, True, outcome.picks is not None
        self.rank[state], self.waste[state], self.serial[state] = outcome.rank, outcome.waste, outcome.serial


class Reading(NamedTuple):
    """Its columns are by node index, and good only for the nodes that were asked about, until the next reading."""

    board: _Board
    states: NDArray[np.intp]

    def fits(self) -> Mask:
        return self.board.fits.take(self.states)

    def rank(self) -> NDArray[np.float64]:
        """How far down their lists the chosen alternatives are."""
        return self.board.rank.take(self.states)

    def waste(self) -> NDArray[np.float64]:
        return self.board.waste.take(self.states)

    def outcome(self) -> NDArray[np.int64]:
        """Equal for nodes that share a search."""
        return self.board.serial.take(self.states)


class Survey:
    def __init__(self, demand: Demand, nodes: NodeTable, layout: Layout, spread: bool) -> None:
        self.demand = demand
        self._nodes, self._layout, self._spread = nodes, layout, spread
        self._outcomes: dict[Hashable, _Outcome] = {}
        self._serials = count()
        self._steps_left = _READING_STEPS
        self._generation = layout.generation
        self._offers: dict[int, tuple[Offer, ...]] = {}  # by the look of a stock
        self._boards: dict[Caps, _Board] = {}
        self._prepared_for: Hashable = None

    def read(self, among: Mask, caps: Caps) -> Reading:
        states = self._layout.states(among, self.demand.literals)
        board = self._board(caps)
        self._steps_left = _READING_STEPS
        for index in _samples(states, among & ~board.known.take(states)):
            board.post(states[index].item(), self._outcome(self._site(self._nodes.at(index)), caps))
        return Reading(board, states)

    @property
    def prepared(self) -> bool:
        return self._prepared_for == self._layout.version

    def prepare(self) -> Steps[None]:
        """Does the work of a first reading of all nodes. Anything may change while it is paused."""
        layout, nodes, literals = self._layout, self._nodes, self.demand.literals
        unlocated = np.flatnonzero(layout.unlocated()).tolist()
        version, self._steps_left = layout.version, _READING_STEPS
        for index in unlocated:
            if node := nodes.slots[index]:
                layout.state(node, literals)
                yield _NODE_COST
        states = layout.states(among := nodes.present & ~layout.unlocated(), literals)
        for index in _samples(states, among & ~self._board(()).known.take(states)):
            if node := nodes.slots[index]:
                yield from self._scan(node)
            if node := nodes.slots[index]:
                self._at(node, ())
                yield _NODE_COST
        self._prepared_for = version

    def _scan(self, node: Node) -> Steps[None]:
        self._layout.follow()
        self._follow_layout()
        offers = self._offers  # replaced if the looks are numbered anew
        for stock, look in self._layout.stocks(node, self.demand.literals).items():
            if look not in offers:
                scanned = yield from scan(self.demand, stock)
                if stock.is_current:
                    offers[look] = scanned

    def site(self, node: Node) -> Site:
        self._layout.follow()
        self._follow_layout()
        return self._site(node)

    def picks(self, node: Node, caps: Caps) -> tuple[Pick, ...] | None:
        return self._at(node, caps).picks

    def gave_up(self, node: Node, caps: Caps) -> bool:
        return self._at(node, caps).paused is not None

    def refusal(self, node: Node) -> Refusal:
        """Why the node would not do even without quotas."""
        outcome = self._at(node, ())
        if outcome.paused:
            return OUT_OF_STEPS
        outcome.refusal = outcome.refusal or explain(Problem(self.demand, self.site(node), (), self._spread))
        return outcome.refusal

    def resume(self) -> bool:
        """Spend another reading's worth of steps on the searches that ran out of them. False if there are none."""
        current = self._layout.current_states()
        self._follow_layout()
        paused = {
            outcome: outcome.paused
            for board in self._boards.values()
            for state, outcome in board.outcomes.items()
            if outcome.paused and outcome.paused.steps < _MOST_STEPS and board.known[state] and state in current
        }
        self._steps_left = _READING_STEPS
        for outcome in sorted(paused, key=lambda outcome: paused[outcome].steps):
            if self._steps_left > 0:
                self._advance(outcome, paused[outcome])
        for board in self._boards.values() if paused else ():
            board.known[[state for state, outcome in board.outcomes.items() if outcome in paused]] = False
        return bool(paused)

    def _at(self, node: Node, caps: Caps) -> _Outcome:
        state = self._layout.state(node, self.demand.literals)
        board = self._board(caps)
        if not board.known[state]:
            board.post(state, self._outcome(self._site(node), caps))
        return board.outcomes[state]

    def _follow_layout(self) -> None:
        if self._generation != self._layout.generation:
            self._generation, self._offers, self._boards = self._layout.generation, {}, {}

    def _site(self, node: Node) -> Site:
        offered = {}
        for stock, look in self._layout.stocks(node, self.demand.literals).items():
            if look not in self._offers:
                self._offers[look] = offers_of(self.demand, stock)
            if offers := self._offers[look]:
                barred = stock.barred_on(node)
                offered[stock] = tuple([offer.without(barred) for offer in offers]) if barred else offers
        return Site(offered)

    def _board(self, caps: Caps) -> _Board:
        self._follow_layout()
        if caps not in self._boards:
            if len(self._boards) == _MAX_BOARDS:
                del self._boards[next(other for other in self._boards if other)]
            self._boards[caps] = _Board()
        self._boards[caps].widen(self._layout.state_count)
        return self._boards[caps]

    def _outcome(self, site: Site, caps: Caps) -> _Outcome:
        key = (site.likeness(self.demand), caps, *[stock.usage for stock in site.stocks])
        outcome = self._outcomes.get(key)
        if outcome is None:
            if len(self._outcomes) >= _MAX_OUTCOMES:
                self._outcomes.clear()
            outcome = self._outcomes[key] = _Outcome(next(self._serials))
            problem = Problem(self.demand, site, caps, self._spread)
            self._advance(outcome, Search(problem, self.demand.requests, self.demand.ties))
        return outcome

    def _advance(self, outcome: _Outcome, search: Search) -> None:
        before = search.steps
        search.run(_FREE_STEPS + max(0, self._steps_left))
        self._steps_left -= search.steps - before if before else max(0, search.steps - _FREE_STEPS)
        outcome.paused = None if search.finished else search
        if (picks := search.picks) is not None:
            outcome.picks, outcome.waste = picks, waste(search.problem, picks)
            outcome.rank = sum(option.rank for option in dict.fromkeys(pick.option for pick in picks))


def _samples(states: NDArray[np.intp], among: Mask) -> list[int]:
    """The index of the first node in each state."""
    indexes = among.nonzero()[0]
    return np.sort(indexes[np.unique(states[indexes], return_index=True)[1]]).tolist() if indexes.size else []


def _widened(column: NDArray[S], size: int) -> NDArray[S]:
    wider = np.zeros(size, column.dtype)
    wider[: len(column)] = column
    return wider
