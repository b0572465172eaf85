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

from shim.core.plugins.devices.bits import mask_of, positions, union
from shim.core.plugins.devices.bounds import overdrawn
from shim.core.plugins.devices.demand import Option, Tie
from shim.core.plugins.devices.matching import match
from shim.core.plugins.devices.problem import Need, Pick, Problem
from shim.model.devices import MAX_DEVICES_PER_CLAIM

# A step is the work of weighing this many pairs of a need and a device.
_PAIRS_PER_STEP = 16

Request = tuple[Option, ...]


class _State(NamedTuple):
    needs: tuple[Need, ...]
    undecided: tuple[Request, ...]
    loose: tuple[Tie, ...]  # each still without its island
    left: Sequence[int]
    opened: int = 0
    picks: tuple[Pick, ...] = ()


class Search:
    """It can be continued later, as a problem does not change with the devices that it was made from."""

    def __init__(self, problem: Problem, requests: Sequence[Request], ties: Sequence[Tie]) -> None:
        self.problem = problem
        self.steps = 0
        self.picks: tuple[Pick, ...] | None = None
        self._stack: list[Iterator[_State]] = []
        viable = [self._viable(request) for request in requests]
        if all(viable):
            needs = tuple(problem.needs[request[0]] for request in viable if len(request) == 1)
            undecided = tuple(request for request in viable if len(request) > 1)
            loose = tuple(tie for tie in ties if not tie.distinct)
            self._stack.append(iter([_State(needs, undecided, loose, problem.left)]))

    @property
    def finished(self) -> bool:
        """If so, and there are no `picks`, then there is no answer."""
        return not self._stack

    def run(self, steps: int) -> None:
        limit = self.steps + steps
        while self._stack:
            state = next(self._stack[-1], None)
            if state is None:
                self._stack.pop()
            elif state.needs or state.undecided:
                self._stack.append(self._branches(state))
                if self.steps >= limit:
                    return
                self.steps += self._weight(state)
            else:
                self.picks, self._stack = state.picks, []

    def _viable(self, request: Request) -> Request:
        viable = []
        for option in request:
            need, offer = self.problem.needs[option], self.problem.offers[option]
            if need.missing <= min(need.mask.bit_count(), MAX_DEVICES_PER_CLAIM):
                viable.append(option)
            elif offer.error and not offer.selected:
                break  # a broken selector is not a reason to settle for less
        return tuple(viable)

    def _branches(self, state: _State) -> Iterator[_State]:
        state = self._tighten(state)
        matched = self._match(state) if self._within_claim_limit(state) else None
        if matched is None or overdrawn(self.problem, state.needs, state.left):
            return
        if state.undecided:
            for option in state.undecided[0]:
                yield state._replace(needs=(*state.needs, self.problem.needs[option]), undecided=state.undecided[1:])
        elif state.loose:
            yield from self._island_branches(state)
        elif finished := self._take_all(state, matched):
            yield finished
        else:
            slack = [need.mask.bit_count() - need.missing for need in state.needs]
            tightest = slack.index(min(slack))
            position = min(matched[tightest], key=self.problem.order.index)
            yield self._take(state, tightest, position)
            yield self._forbid(state, state.needs[tightest], position)

    def _weight(self, state: _State) -> int:
        pairs = sum(need.mask.bit_count() for need in state.needs) + len(self.problem.devices) * len(state.undecided)
        return 1 + pairs // _PAIRS_PER_STEP

    def _within_claim_limit(self, state: _State) -> bool:
        if state.picks:
            return True
        totals: Counter[int] = Counter()
        for need in (*state.needs, *map(self._loosest, state.undecided)):
            totals[need.option.claim] += need.missing
        return max(totals.values()) <= MAX_DEVICES_PER_CLAIM

    def _loosest(self, request: Request) -> Need:
        """A need that is met whenever one of the alternatives is."""
        needs = [self.problem.needs[option] for option in request]
        return Need(request[0], min(need.missing for need in needs), union(need.mask for need in needs))

    def _tighten(self, state: _State) -> _State:
        """Drop the devices that a need cannot pay for, that are incompatible, or whose island is too small."""
        needs = state.needs
        if state.left:
            needs = tuple(
                need._replace(mask=affordable(self.problem, need, state.left, state.opened)) for need in needs
            )
        if self.problem.grouped:
            needs = tuple(need._replace(mask=self.problem.compatible(need, state.picks)) for need in needs)
        for tie in state.loose:
            needs = self._confined(needs, tie, union(self._roomy_islands(needs, tie)))
        return state._replace(needs=needs)

    def _roomy_islands(self, needs: Sequence[Need], tie: Tie) -> list[int]:
        tied = [need for need in needs if tie in need.option.ties]
        total, roomy = sum(need.missing for need in tied), []
        for island in self.problem.islands[tie]:
            usable = 0
            for need in tied:
                own = need.mask & self.problem.members(island, tie, need.option)
                if own.bit_count() < need.missing:
                    break
                usable |= own
            else:
                if usable.bit_count() >= total or usable & self.problem.shareable:
                    roomy.append(island)
        return roomy

    def _confined(self, needs: Sequence[Need], tie: Tie, island: int) -> tuple[Need, ...]:
        members = self.problem.members
        return tuple(
            need._replace(mask=need.mask & members(island, tie, need.option)) if tie in need.option.ties else need
            for need in needs
        )

    def _match(self, state: _State) -> list[list[int]] | None:
        needs = (*state.needs, *map(self._loosest, state.undecided))
        return match([need.missing for need in needs], self._seats(needs))

    def _seats(self, needs: Sequence[Need]) -> Iterator[tuple[int, list[int]]]:
        """Each device with the needs that compete for it. Sharers and admins do not compete."""
        shareable = self.problem.shareable
        for position in self.problem.order:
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
        """The tie over the most devices goes first. One over a single device binds nothing."""
        sizes = {tie: sum(need.missing for need in state.needs if tie in need.option.ties) for tie in state.loose}
        tie = max(sizes, key=sizes.__getitem__)
        if sizes[tie] <= 1:
            yield state._replace(loose=())
            return
        settled = state._replace(loose=tuple(other for other in state.loose if other is not tie))
        tied = [need for need in state.needs if tie in need.option.ties]
        tried: dict[Hashable, None] = {}
        islands = sorted(self._roomy_islands(state.needs, tie), key=lambda island: self._waste(tied, tie, island))
        for island in islands:
            if tried and self._island_role(state, tie, island) in tried:
                continue
            yield settled._replace(needs=self._confined(state.needs, tie, island))
            tried[self._island_role(state, tie, island)] = None

    def _waste(self, tied: list[Need], tie: Tie, island: int) -> tuple[int, float, int]:
        problem = self.problem
        best = [
            problem.devices[position]
            for need in self._confined(tied, tie, island)
            for position in islice((at for at in problem.order if need.mask >> at & 1), need.missing)
        ]
        idle = (union(problem.members(island, tie, need.option) for need in tied) & problem.idle).bit_count()
        awaited = sum(bool(device.spec.binding_conditions) for device in best)
        return awaited, sum(device.size for device in best), -idle if problem.spread else idle

    def _island_role(self, state: _State, tie: Tie, island: int) -> Hashable:
        """Equal for islands that could swap places."""
        problem = self.problem
        overlaps = any(island & other for other in problem.islands[tie] if other is not island)
        if overlaps or any(other.derived for other in state.loose):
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
        finished = _State((), (), (), left, opened, (*state.picks, *picks))
        return finished if min(left, default=0) >= 0 and self._compatible(finished.picks) else None

    def _compatible(self, picks: Sequence[Pick]) -> bool:
        if not self.problem.grouped:
            return True
        allowed, groups = self.problem.open_groups(picks), self.problem.groups
        held = (position for option, position in picks if not option.spec.admin_access)
        return all(allowed[rule] for position in held for rule in groups.get(position, ()))

    def _take(self, state: _State, taker: int, position: int) -> _State:
        pick, left, bit = Pick(state.needs[taker].option, position), list(state.left), 1 << position
        opened = self._pay(pick, left, state.opened)
        exclusive = not (pick.option.spec.admin_access or self.problem.shareable & bit)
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
        for meter, amount in self.problem.price(*pick, opened):
            left[meter] -= amount
        return opened if pick.option.spec.admin_access else opened | 1 << pick.position

    def _forbid(self, state: _State, failed: Need, position: int) -> _State:
        """The pick led nowhere, and so would any device like it, for any need like this one."""
        role, costs = self._role(state, position), self.problem.costs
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
        problem = self.problem
        return (
            problem.shareable >> position & 1,
            tuple(problem.groups.get(position, {}).items()),
            *(
                tuple(
                    ((problem.families[meter], state.left[meter]) if self._private[meter] else meter, amount)
                    for meter, amount in problem.price(need.option, position, state.opened)
                )
                if need.mask >> position & 1
                else None
                for need in state.needs
            ),
        )

    @cached_property
    def _private(self) -> list[bool]:
        return self.problem.private_meters()


def affordable(problem: Problem, need: Need, left: Sequence[int], opened: int) -> int:
    return mask_of(
        position
        for position in positions(need.mask)
        if all(amount <= left[meter] for meter, amount in problem.price(need.option, position, opened))
    )
