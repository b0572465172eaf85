"""One demand's answer on every node, worked out when asked for and kept until something that it rests on changes.

Nodes in one state share one search, as do all whose devices are alike and equally used.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.candidates import Counts
from shim.core.plugins.devices.classes import Steps, finish
from shim.core.plugins.devices.explain import explain
from shim.core.plugins.devices.node_states import NodeStates
from shim.core.plugins.devices.pools import union
from shim.core.plugins.devices.problem import Availability, Caps, NodeDevices, Pick, Problem, scan
from shim.core.plugins.devices.requests import ClaimRefusal, Demand
from shim.core.plugins.devices.search import Search, waste
from shim.core.state.nodes import Mask, Node, NodeTable
from shim.model.gangs import MAX_GANG_SIZE

# One `read` may take this many steps in all, beyond the few that every search gets.
_STEPS_PER_READ = 1000
_FREE_STEPS = 16
_MOST_STEPS = 100_000  # for one search, over all of its retries
_MAX_OUTCOMES = 4096
_MAX_TABLES = 8
_NODE_COST = 100  # about the microseconds that it takes to find its state, or its outcome

S = TypeVar("S", bound=np.generic)

OUT_OF_STEPS = ClaimRefusal("search-budget", "the search for devices ran out of steps, and will be tried again")


@dataclass(slots=True, eq=False)
class _Outcome:
    serial: int
    picks: tuple[Pick, ...] | None = None
    rank: int = 0
    waste: int = 0
    paused: Search | None = None  # it ran out of steps
    refusal: ClaimRefusal | None = None


class _OutcomeTable:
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


class NodeOutcomes(NamedTuple):
    """Its columns are by node index, and good only for the nodes that were asked about, until the next `read`."""

    table: _OutcomeTable
    states: NDArray[np.intp]

    def fits(self) -> Mask:
        return self.table.fits.take(self.states)

    def rank(self) -> NDArray[np.float64]:
        """How far down their lists the chosen alternatives are."""
        return self.table.rank.take(self.states)

    def waste(self) -> NDArray[np.float64]:
        return self.table.waste.take(self.states)

    def outcome(self) -> NDArray[np.int64]:
        """Equal for nodes that share a search."""
        return self.table.serial.take(self.states)


class ClusterSearch:
    def __init__(self, demand: Demand, nodes: NodeTable, node_states: NodeStates, spread: bool) -> None:
        self.demand = demand
        self._nodes, self._node_states, self._spread = nodes, node_states, spread
        self._outcomes: dict[Hashable, _Outcome] = {}
        self._serials = count()
        self._steps_left = _STEPS_PER_READ
        self._generation = node_states.generation
        self._offers: dict[int, tuple[Availability, ...]] = {}  # by the signature of a device list
        self._tables: dict[Caps, _OutcomeTable] = {}
        self._prepared_for: Hashable = None

    def read(self, among: Mask, caps: Caps) -> NodeOutcomes:
        states = self._node_states.states(among, self.demand.literals)
        table = self._table(caps)
        self._steps_left = _STEPS_PER_READ
        for index in _samples(states, among & ~table.known.take(states)):
            table.post(states[index].item(), self._outcome(self._node_devices(self._nodes.at(index)), caps))
        return NodeOutcomes(table, states)

    @property
    def prepared(self) -> bool:
        return self._prepared_for == self._node_states.version

    def prepare(self) -> Steps[None]:
        """Does the work of a first `read` of all nodes. Anything may change while it is paused."""
        node_states, nodes, literals = self._node_states, self._nodes, self.demand.literals
        unlocated = np.flatnonzero(node_states.unlocated()).tolist()
        version, self._steps_left = node_states.version, _STEPS_PER_READ
        for index in unlocated:
            if node := nodes.slots[index]:
                node_states.state(node, literals)
                yield _NODE_COST
        states = node_states.states(among := nodes.present & ~node_states.unlocated(), literals)
        for index in _samples(states, among & ~self._table(()).known.take(states)):
            if node := nodes.slots[index]:
                yield from self._scan(node)
            if node := nodes.slots[index]:
                self._at(node, ())
                yield _NODE_COST
        self._prepared_for = version

    def _scan(self, node: Node) -> Steps[None]:
        self._node_states.follow()
        self._follow_states()
        offers = self._offers  # replaced if the signatures are numbered anew
        for device_list, signature in self._node_states.device_lists(node, self.demand.literals).items():
            if signature not in offers:
                scanned = yield from scan(self.demand, device_list)
                if device_list.is_current:
                    offers[signature] = scanned

    def node_devices(self, node: Node) -> NodeDevices:
        self._node_states.follow()
        self._follow_states()
        return self._node_devices(node)

    def picks(self, node: Node, caps: Caps) -> tuple[Pick, ...] | None:
        return self._at(node, caps).picks

    def gave_up(self, node: Node, caps: Caps) -> bool:
        return self._at(node, caps).paused is not None

    def refusal(self, node: Node) -> ClaimRefusal:
        """Why the node would not do even without quotas."""
        outcome = self._at(node, ())
        if outcome.paused:
            return OUT_OF_STEPS
        outcome.refusal = outcome.refusal or explain(Problem(self.demand, self.node_devices(node), (), self._spread))
        return outcome.refusal

    def resume(self) -> bool:
        """Spend another read's worth of steps on the searches that ran out of them. False if there are none."""
        current = self._node_states.current_states()
        self._follow_states()
        paused = {
            outcome: outcome.paused
            for table in self._tables.values()
            for state, outcome in table.outcomes.items()
            if outcome.paused and outcome.paused.steps < _MOST_STEPS and table.known[state] and state in current
        }
        self._steps_left = _STEPS_PER_READ
        for outcome in sorted(paused, key=lambda outcome: paused[outcome].steps):
            if self._steps_left > 0:
                self._advance(outcome, paused[outcome])
        for table in self._tables.values() if paused else ():
            table.known[[state for state, outcome in table.outcomes.items() if outcome in paused]] = False
        return bool(paused)

    def _at(self, node: Node, caps: Caps) -> _Outcome:
        state = self._node_states.state(node, self.demand.literals)
        table = self._table(caps)
        if not table.known[state]:
            table.post(state, self._outcome(self._node_devices(node), caps))
        return table.outcomes[state]

    def _follow_states(self) -> None:
        if self._generation != self._node_states.generation:
            self._generation, self._offers, self._tables = self._node_states.generation, {}, {}

    def _node_devices(self, node: Node) -> NodeDevices:
        offered = {}
        for device_list, signature in self._node_states.device_lists(node, self.demand.literals).items():
            if signature not in self._offers:
                self._offers[signature] = finish(scan(self.demand, device_list))
            if offers := self._offers[signature]:
                barred = device_list.barred_on(node)
                offered[device_list] = tuple([offer.without(barred) for offer in offers]) if barred else offers
        return NodeDevices(offered)

    def _table(self, caps: Caps) -> _OutcomeTable:
        self._follow_states()
        if caps not in self._tables:
            if len(self._tables) == _MAX_TABLES:
                del self._tables[next(other for other in self._tables if other)]
            self._tables[caps] = _OutcomeTable()
        self._tables[caps].widen(self._node_states.state_count)
        return self._tables[caps]

    def _outcome(self, node_devices: NodeDevices, caps: Caps) -> _Outcome:
        key = (
            node_devices.signature(self.demand),
            caps,
            *[device_list.usage for device_list in node_devices.device_lists],
        )
        outcome = self._outcomes.get(key)
        if outcome is None:
            if len(self._outcomes) >= _MAX_OUTCOMES:
                self._outcomes.clear()
            outcome = self._outcomes[key] = _Outcome(next(self._serials))
            problem = Problem(self.demand, node_devices, caps, self._spread)
            self._advance(outcome, Search(problem, self.demand.requests, self.demand.constraints))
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


def copies_on(search: ClusterSearch, among: Mask, nodes: NodeTable) -> Counts:
    """Unbounded on the other nodes. Those that share a search are counted once."""
    outcomes = search.read(among, ())
    copies = np.where(among, 0, MAX_GANG_SIZE)
    fitting = np.flatnonzero(among & outcomes.fits())
    _, samples, alike = np.unique(outcomes.outcome()[fitting], return_index=True, return_inverse=True)
    reached = (search.node_devices(nodes.at(index)) for index in fitting[samples].tolist())
    copies[fitting] = np.array(
        [_most(Problem(search.demand, node_devices, (), spread=False)) for node_devices in reached]
    )[alike]
    return copies


def _most(problem: Problem) -> int:
    """Each request bounds it, and so do all together. One that can share or only watch a device uses nothing up."""
    uses = []
    for request in problem.demand.requests:
        needs = [problem.needs[option] for option in request]
        mask = union(need.mask for need in needs)
        if not (mask & problem.shareable or any(option.spec.admin_access for option in request)):
            uses.append((mask, min(need.missing for need in needs)))
    if uses:
        uses.append((union(mask for mask, _ in uses), sum(count for _, count in uses)))
    return min((mask.bit_count() // count for mask, count in uses), default=MAX_GANG_SIZE)
