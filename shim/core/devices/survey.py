"""One demand's answer on every node, worked out when asked for and kept until something that it rests on changes.

Nodes that reach the same devices share a site, and sites that are alike and equally used share one search.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shim.core.devices.demand import Demand, Refusal
from shim.core.devices.explain import explain
from shim.core.devices.fitness import waste
from shim.core.devices.problem import Caps, Pick, Problem
from shim.core.devices.search import Search
from shim.core.devices.shelves import Shelves, Stock
from shim.core.devices.site import Offer, Site, offers_of
from shim.core.nodes import Mask, Node, NodeTable

# One reading may take this many steps in all, beyond the few that every search gets.
_READING_STEPS = 1000
_FREE_STEPS = 16
_MOST_STEPS = 100_000  # for one search, over all of its retries
_MAX_OUTCOMES = 4096
_MAX_BOARDS = 8

OUT_OF_STEPS = Refusal("search-budget", "the search for devices ran out of steps, and will be tried again")


@dataclass(slots=True, eq=False)
class _Outcome:
    serial: int
    picks: tuple[Pick, ...] | None = None
    rank: int = 0
    waste: int = 0
    paused: Search | None = None  # it ran out of steps
    refusal: Refusal | None = None


class Reading(NamedTuple):
    """By node index, and good only for the nodes that were asked about."""

    fits: Mask
    rank: NDArray[np.float64]  # how far down their lists the chosen alternatives are
    waste: NDArray[np.float64]
    outcome: NDArray[np.int64]  # equal for nodes that share a search


class _Board:
    """The outcome of each site under one set of caps."""

    def __init__(self, size: int, version: int) -> None:
        self.version = version
        self.known: Mask = np.zeros(size, np.bool_)
        self.fits: Mask = np.zeros(size, np.bool_)
        self.rank, self.waste = np.zeros(size), np.zeros(size)
        self.serial = np.zeros(size, np.int64)
        self.outcomes: dict[int, _Outcome] = {}

    def post(self, site: int, outcome: _Outcome) -> None:
        self.outcomes[site], self.known[site], self.fits[site] = outcome, True, outcome.picks is not None
        self.rank[site], self.waste[site], self.serial[site] = outcome.rank, outcome.waste, outcome.serial


class Survey:
    def __init__(self, demand: Demand, nodes: NodeTable, shelves: Shelves, spread: bool) -> None:
        self.demand = demand
        self._nodes, self._shelves, self._spread = nodes, shelves, spread
        self._outcomes: dict[Hashable, _Outcome] = {}
        self._serials = count()
        self._steps_left = _READING_STEPS
        self._start_over()

    def read(self, among: Mask, caps: Caps) -> Reading:
        self._follow_stocks()
        for index in np.flatnonzero(among & ~self._located).tolist():
            self._site_number(self._nodes.at(index))
        board, site_of = self._board(caps), self._site_of
        self._steps_left = _READING_STEPS
        for number in dict.fromkeys(site_of[among & ~board.known[site_of]].tolist()):
            board.post(number, self._outcome(self._sites[number], caps))
        return Reading(board.fits[site_of], board.rank[site_of], board.waste[site_of], board.serial[site_of])

    def site(self, node: Node) -> Site:
        self._follow_stocks()
        return self._sites[self._site_number(node)]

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
        paused = {
            outcome: outcome.paused
            for board in self._boards.values()
            for site, outcome in board.outcomes.items()
            if outcome.paused and outcome.paused.steps < _MOST_STEPS and board.known[site]
        }
        self._steps_left = _READING_STEPS
        for outcome in sorted(paused, key=lambda outcome: paused[outcome].steps):
            if self._steps_left > 0:
                self._advance(outcome, paused[outcome])
        for board in self._boards.values() if paused else ():
            board.known[[site for site, outcome in board.outcomes.items() if outcome in paused]] = False
        return bool(paused)

    def _at(self, node: Node, caps: Caps) -> _Outcome:
        self._follow_stocks()
        number, board = self._site_number(node), self._board(caps)
        if not board.known[number]:
            board.post(number, self._outcome(self._sites[number], caps))
        return board.outcomes[number]

    def _start_over(self) -> None:
        self._site_of = np.zeros(len(self._nodes.slots), np.intp)
        self._located: Mask = np.zeros(len(self._nodes.slots), np.bool_)
        self._versions = {log: log.version for log in (self._nodes.described, self._shelves.restocked)}
        self._offers: dict[Stock, tuple[Offer, ...]] = {}
        self._sites = [Site(self.demand, {})]
        self._numbers: dict[tuple[Stock, ...], int] = {(): 0}
        self._sites_by_shelf: dict[int, list[int]] = {}
        self._boards: dict[Caps, _Board] = {}

    def _follow_stocks(self) -> None:
        size = len(self._nodes.slots)
        # Sites and offers that no node has any more are dropped all at once.
        if size != len(self._site_of) or len(self._sites) > 2 * size or len(self._offers) > 3 * len(self._shelves) + 8:
            self._start_over()
        for log, version in self._versions.items():
            if log.version != version:
                self._located[log.since(version)] = False
                self._versions[log] = log.version

    def _site_number(self, node: Node) -> int:
        if not self._located[node.index]:
            self._site_of[node.index], self._located[node.index] = self._locate(node), True
        return int(self._site_of[node.index])

    def _locate(self, node: Node) -> int:
        offered = {}
        for shelf in self._shelves.at(node):
            stock = shelf.stock
            if stock not in self._offers:
                self._offers[stock] = offers_of(self.demand, stock)
            if self._offers[stock]:
                offered[stock] = self._offers[stock]
        number = self._numbers.setdefault(tuple(offered), len(self._sites))
        if number == len(self._sites):
            self._sites.append(Site(self.demand, offered))
            for stock in offered:
                self._sites_by_shelf.setdefault(stock.shelf.number, []).append(number)
        return number

    def _board(self, caps: Caps) -> _Board:
        used = self._shelves.used
        if caps not in self._boards:
            if len(self._boards) == _MAX_BOARDS:
                del self._boards[next(other for other in self._boards if other)]
            self._boards[caps] = _Board(3 * len(self._site_of) + 1, used.version)
        board = self._boards[caps]
        if board.version != used.version:
            for shelf in used.since(board.version):
                for number in self._sites_by_shelf.get(shelf, ()):
                    board.known[number] = False
            board.version = used.version
        return board

    def _outcome(self, site: Site, caps: Caps) -> _Outcome:
        key = (site.likeness, caps, *[stock.usage for stock in site.stocks])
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
