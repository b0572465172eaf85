"""The exact search for devices.

It settles the alternatives in order of preference, then the island of each `matchAttribute`, then the devices. Every
state is first relaxed to a matching of needs to devices: a state without one is dropped, and a matching that the meters
can pay for is the answer. Without meters the first matching is the answer, and has the smallest devices.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from shim.core.devices.bits import mask_of, positions, union
from shim.core.devices.bounds import overdrawn
from shim.core.devices.demand import Option, Tie
from shim.core.devices.matching import match
from shim.core.devices.problem import Need, Pick, Problem
from shim.model.devices import MAX_DEVICES_PER_CLAIM

# A step is the work of weighing this many pairs of a need and a device.
_PAIRS_PER_STEP = 16

Request = tuple[Option, ...]


class OutOfStepsError(Exception):
    pass


class _State(NamedTuple):
    needs: tuple[Need, ...]
    undecided: tuple[Request, ...]
    loose: tuple[Tie, ...]  # each still without its island
    left: Sequence[int]
    opened: int = 0
    picks: tuple[Pick, ...] = ()


class Search:
    def __init__(self, problem: Problem, budget: int) -> None:
        self._problem, self._budget = problem, budget
        self.steps = 0

    def solve(self, requests: Sequence[Request], ties: Sequence[Tie]) -> tuple[Pick, ...] | None:
        """The picks, or None if there are none. Raises OutOfStepsError."""
        problem = self._problem
        viable = [self._viable(request) for request in requests]
        if not all(viable):
            return None
        needs = tuple(problem.needs[request[0]] for request in viable if len(request) == 1)
        undecided = tuple(request for request in viable if len(request) > 1)
        stack = [iter([_State(needs, undecided, tuple(tie for tie in ties if not tie.distinct), problem.left)])]
        while stack:
            state = next(stack[-1], None)
            if state is None:
                stack.pop()
            elif not (state.needs or state.undecided):
                return state.picks
            else:
                stack.append(self._branches(state))
        return None

    def _viable(self, request: Request) -> Request:
        viable = []
        for option in request:
            need, offer = self._problem.needs[option], self._problem.offers[option]
            if need.missing <= min(need.mask.bit_count(), MAX_DEVICES_PER_CLAIM):
                viable.append(option)
            elif offer.error and not offer.selected:
                break  # a broken selector is not a reason to settle for less
        return tuple(viable)

    def _branches(self, state: _State) -> Iterator[_State]:
        self._spend(state)
        state = self._tighten(state)
        matched = self._match(state) if self._within_claim_limit(state) else None
        if matched is None or overdrawn(self._problem, state.needs, state.left):
            return
        if state.undecided:
            for option in state.undecided[0]:
                yield state._replace(needs=(*state.needs, self._problem.needs[option]), undecided=state.undecided[1:])
        elif state.loose:
            yield from self._island_branches(state)
        elif finished := self._take_all(state, matched):
            yield finished
        else:
            slack = [need.mask.bit_count() - need.missing for need in state.needs]
            tightest = slack.index(min(slack))
            position = min(matched[tightest], key=self._problem.order.index)
            yield self._take(state, tightest, position)
            yield self._forbid(state, state.needs[tightest], position)

    def _spend(self, state: _State) -> None:
        if self.steps >= self._budget:
            raise OutOfStepsError
        pairs = sum(need.mask.bit_count() for need in state.needs) + len(self._problem.devices) * len(state.undecided)
        self.steps += 1 + pairs // _PAIRS_PER_STEP

    def _within_claim_limit(self, state: _State) -> bool:
        if state.picks:
            return True
        totals: Counter[int] = Counter()
        for need in (*state.needs, *map(self._loosest, state.undecided)):
            totals[need.option.claim] += need.missing
        return max(totals.values()) <= MAX_DEVICES_PER_CLAIM

    def _loosest(self, request: Request) -> Need:
        """A need that is met whenever one of the alternatives is."""
        needs = [self._problem.needs[option] for option in request]
        return Need(request[0], min(need.missing for need in needs), union(need.mask for need in needs))

    def _tighten(self, state: _State) -> _State:
        """Drop the devices that a need cannot pay for, or whose island is too small."""
        needs = state.needs
        if state.left:
            needs = tuple(
                need._replace(mask=affordable(self._problem, need, state.left, state.opened)) for need in needs
            )
        for tie in state.loose:
            needs = _confined(needs, tie, union(self._roomy_islands(needs, tie)))
        return state._replace(needs=needs)

    def _roomy_islands(self, needs: Sequence[Need], tie: Tie) -> list[int]:
        tied = [need for need in needs if tie in need.option.ties]
        usable, total = union(need.mask for need in tied), sum(need.missing for need in tied)
        return [
            island
            for island in self._problem.islands[tie.attribute]
            if all((need.mask & island).bit_count() >= need.missing for need in tied)
            and ((usable & island).bit_count() >= total or usable & island & self._problem.shareable)
        ]

    def _match(self, state: _State) -> list[list[int]] | None:
        needs = (*state.needs, *map(self._loosest, state.undecided))
        return match([need.missing for need in needs], self._seats(needs))

    def _seats(self, needs: Sequence[Need]) -> Iterator[tuple[int, list[int]]]:
        """Each device with the needs that compete for it. Sharers and admins do not compete."""
        shareable = self._problem.shareable
        for position in self._problem.order:
            rivals = []
            for taker, need in enumerate(needs):
                if need.mask >> position & 1:
                    if need.option.spec.admin_access or shareable >> position & 1:
                        yield position, [taker]
                    else:
                        rivals.append(taker)
            if rivals:
                yield position, rivals

    def _island_branches(self, state: _State) -> Iterator[_State]:
        tie, settled = state.loose[0], state._replace(loose=state.loose[1:])
        tied = [need for need in state.needs if tie in need.option.ties]
        if not tied:
            yield settled
            return
        tried: dict[Hashable, None] = {}
        islands = sorted(self._roomy_islands(state.needs, tie), key=lambda island: self._waste(tied, island))
        for island in islands:
            if tried and self._island_role(state, tie, island) in tried:
                continue
            yield settled._replace(needs=_confined(state.needs, tie, island))
            tried[self._island_role(state, tie, island)] = None

    def _waste(self, tied: list[Need], island: int) -> tuple[int, float, int]:
        problem = self._problem
        best = [
            problem.devices[position]
            for need in tied
            for position in islice((at for at in problem.order if (need.mask & island) >> at & 1), need.missing)
        ]
        idle = (island & problem.idle).bit_count()
        awaited = sum(bool(device.spec.binding_conditions) for device in best)
        return awaited, sum(device.size for device in best), -idle if problem.spread else idle

    def _island_role(self, state: _State, tie: Tie, island: int) -> Hashable:
        """Equal for islands that could swap places."""
        problem = self._problem
        if any(island & other for other in problem.islands[tie.attribute] if other is not island):
            return island
        others = dict.fromkeys(other.attribute for other in state.loose if other.attribute != tie.attribute)
        roles = Counter(
            (self._role(state, position), *(problem.devices[position].values(attribute) for attribute in others))
            for position in positions(island)
        )
        return frozenset(roles.items())

    def _take_all(self, state: _State, matched: list[list[int]]) -> _State | None:
        left, opened = list(state.left), state.opened
        picks = [Pick(need.option, at) for need, chosen in zip(state.needs, matched, strict=True) for at in chosen]
        for pick in picks:
            opened = self._pay(pick, left, opened)
        return _State((), (), (), left, opened, (*state.picks, *picks)) if min(left, default=0) >= 0 else None

    def _take(self, state: _State, taker: int, position: int) -> _State:
        pick, left, bit = Pick(state.needs[taker].option, position), list(state.left), 1 << position
        opened = self._pay(pick, left, state.opened)
        exclusive = not (pick.option.spec.admin_access or self._problem.shareable & bit)
        needs = []
        for need in state.needs:
            if need.option is pick.option:
                needs.append(Need(need.option, need.missing - 1, need.mask & ~bit))
            elif exclusive and not need.option.spec.admin_access:
                needs.append(need._replace(mask=need.mask & ~bit))
            else:
                needs.append(need)
        return _State(tuple(need for need in needs if need.missing), (), (), left, opened, (*state.picks, pick))

    def _pay(self, pick: Pick, left: list[int], opened: int) -> int:
        for meter, amount in self._problem.price(*pick, opened):
            left[meter] -= amount
        return opened if pick.option.spec.admin_access else opened | 1 << pick.position

    def _forbid(self, state: _State, failed: Need, position: int) -> _State:
        """The pick led nowhere, and so would any device like it, for any need like this one."""
        role, costs = self._role(state, position), self._problem.costs
        twins = mask_of(other for other in positions(failed.mask) if self._role(state, other) == role)
        needs = (
            need._replace(mask=need.mask & ~twins)
            if (need.missing, need.mask) == (failed.missing, failed.mask)
            and need.option.spec.admin_access == failed.option.spec.admin_access
            and costs[need.option] == costs[failed.option]
            else need
            for need in state.needs
        )
        return state._replace(needs=tuple(needs))

    def _role(self, state: _State, position: int) -> Hashable:
        """Equal for devices that could swap places. A meter of a device's own matters only for what it has left."""
        problem = self._problem
        return problem.shareable >> position & 1, *(
            tuple(
                ((problem.families[meter], state.left[meter]) if self._private[meter] else meter, amount)
                for meter, amount in problem.price(need.option, position, state.opened)
            )
            if need.mask >> position & 1
            else None
            for need in state.needs
        )

    @cached_property
    def _private(self) -> list[bool]:
        return self._problem.private_meters()


def affordable(problem: Problem, need: Need, left: Sequence[int], opened: int) -> int:
    return mask_of(
        position
        for position in positions(need.mask)
        if all(amount <= left[meter] for meter, amount in problem.price(need.option, position, opened))
    )


def _confined(needs: Sequence[Need], tie: Tie, allowed: int) -> tuple[Need, ...]:
    return tuple(need._replace(mask=need.mask & allowed) if tie in need.option.ties else need for need in needs)
