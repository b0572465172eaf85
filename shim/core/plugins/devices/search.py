"""The exact search for devices.

It settles the alternatives in order of preference, then the island of each `matchAttribute`, then the devices. Every
state is first relaxed to a matching of needs to devices: a state without one is dropped, and a matching that the limits
can pay for is the answer. Without limits the first matching is the answer, and has the smallest devices.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

from shim.core.plugins.devices.pools import mask_of, positions, union
from shim.core.plugins.devices.problem import LimitGroup, LimitKind, Need, Pick, Problem
from shim.core.plugins.devices.requests import AttributeConstraint, Option
from shim.model.devices import MAX_DEVICES_PER_CLAIM

# A step is the work of weighing this many pairs of a need and a device.
_PAIRS_PER_STEP = 16

Request = tuple[Option, ...]


class _State(NamedTuple):
    needs: tuple[Need, ...]
    undecided: tuple[Request, ...]
    loose: tuple[AttributeConstraint, ...]  # each still without its island
    left: Sequence[int]
    opened: int = 0
    picks: tuple[Pick, ...] = ()


class Search:
    """It can be continued later, as a problem does not change with the devices that it was made from."""

    def __init__(
        self, problem: Problem, requests: Sequence[Request], constraints: Sequence[AttributeConstraint]
    ) -> None:
        self.problem = problem
        self.steps = 0
        self.picks: tuple[Pick, ...] | None = None
        self._stack: list[Iterator[_State]] = []
        viable = [self._viable(request) for request in requests]
        if all(viable):
            needs = tuple(problem.needs[request[0]] for request in viable if len(request) == 1)
            undecided = tuple(request for request in viable if len(request) > 1)
            loose = tuple(constraint for constraint in constraints if not constraint.distinct)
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
        for constraint in state.loose:
            needs = self._confined(needs, constraint, union(self._large_islands(needs, constraint)))
        return state._replace(needs=needs)

    def _large_islands(self, needs: Sequence[Need], constraint: AttributeConstraint) -> list[int]:
        constrained = [need for need in needs if constraint in need.option.constraints]
        total, large = sum(need.missing for need in constrained), []
        for island in self.problem.islands[constraint]:
            usable = 0
            for need in constrained:
                own = need.mask & self.problem.members(island, constraint, need.option)
                if own.bit_count() < need.missing:
                    break
                usable |= own
            else:
                if usable.bit_count() >= total or usable & self.problem.shareable:
                    large.append(island)
        return large

    def _confined(self, needs: Sequence[Need], constraint: AttributeConstraint, island: int) -> tuple[Need, ...]:
        members = self.problem.members
        return tuple(
            need._replace(mask=need.mask & members(island, constraint, need.option))
            if constraint in need.option.constraints
            else need
            for need in needs
        )

    def _match(self, state: _State) -> list[list[int]] | None:
        needs = (*state.needs, *map(self._loosest, state.undecided))
        return match([need.missing for need in needs], self._slots(needs))

    def _slots(self, needs: Sequence[Need]) -> Iterator[tuple[int, list[int]]]:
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
        """The constraint over the most devices goes first. One over a single device binds nothing."""
        sizes = {
            constraint: sum(need.missing for need in state.needs if constraint in need.option.constraints)
            for constraint in state.loose
        }
        constraint = max(sizes, key=sizes.__getitem__)
        if sizes[constraint] <= 1:
            yield state._replace(loose=())
            return
        settled = state._replace(loose=tuple(other for other in state.loose if other is not constraint))
        constrained = [need for need in state.needs if constraint in need.option.constraints]
        tried: dict[Hashable, None] = {}
        islands = sorted(
            self._large_islands(state.needs, constraint),
            key=lambda island: self._waste(constrained, constraint, island),
        )
        for island in islands:
            if tried and self._island_role(state, constraint, island) in tried:
                continue
            yield settled._replace(needs=self._confined(state.needs, constraint, island))
            tried[self._island_role(state, constraint, island)] = None

    def _waste(self, constrained: list[Need], constraint: AttributeConstraint, island: int) -> tuple[int, float, int]:
        problem = self.problem
        best = [
            problem.devices[position]
            for need in self._confined(constrained, constraint, island)
            for position in islice((at for at in problem.order if need.mask >> at & 1), need.missing)
        ]
        idle = (
            union(problem.members(island, constraint, need.option) for need in constrained) & problem.idle
        ).bit_count()
        awaited = sum(bool(device.spec.binding_conditions) for device in best)
        return awaited, sum(device.size for device in best), -idle if problem.spread else idle

    def _island_role(self, state: _State, constraint: AttributeConstraint, island: int) -> Hashable:
        """Equal for islands that could swap places."""
        problem = self.problem
        overlaps = any(island & other for other in problem.islands[constraint] if other is not island)
        if overlaps or any(other.derived for other in state.loose):
            return island
        others = dict.fromkeys(other.attribute for other in state.loose if other.attribute != constraint.attribute)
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
        for limit, amount in self.problem.price(*pick, opened):
            left[limit] -= amount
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
        """Equal for devices that could swap places. A limit of a device's own matters only for what it has left."""
        problem = self.problem
        return (
            problem.shareable >> position & 1,
            tuple(problem.groups.get(position, {}).items()),
            *(
                tuple(
                    ((problem.limit_groups[limit], state.left[limit]) if self._private[limit] else limit, amount)
                    for limit, amount in problem.price(need.option, position, state.opened)
                )
                if need.mask >> position & 1
                else None
                for need in state.needs
            ),
        )

    @cached_property
    def _private(self) -> list[bool]:
        return self.problem.private_limits()


def affordable(problem: Problem, need: Need, left: Sequence[int], opened: int) -> int:
    return mask_of(
        position
        for position in positions(need.mask)
        if all(amount <= left[limit] for limit, amount in problem.price(need.option, position, opened))
    )


# For each device that a need may pick, what that would cost on the limits of one group.
_Prices = dict[int, list[tuple[int, int]]]


def overdrawn(problem: Problem, needs: Sequence[Need], left: Sequence[int]) -> bool:
    """Whether some group of limits is sure to run out."""
    for limit_group, priced in _by_limit_group(problem, needs).items():
        # Each need has this many picks that cannot avoid the group.
        bound = [(need.missing - need.mask.bit_count() + len(prices), prices) for need, prices in priced]
        bound = [(count, prices) for count, prices in bound if count > 0]
        if limit_group.kind in (LimitKind.DISTINCT, LimitKind.ONCE_PER_CLAIM):
            enough = _can_match(bound)
        else:
            groups = [bound, *([one] for one in bound)] if len(bound) > 1 else [bound]
            enough = all(_has_volume(group, left) and _has_slots(group, left, problem.shareable) for group in groups)
        if not enough:
            return True
    return False


def _by_limit_group(problem: Problem, needs: Sequence[Need]) -> dict[LimitGroup, list[tuple[Need, _Prices]]]:
    found: dict[LimitGroup, list[tuple[Need, _Prices]]] = {}
    for need in needs:
        costs = problem.costs[need.option]
        own: dict[LimitGroup, _Prices] = {}
        for position in positions(need.mask if costs else 0):
            for cost in costs.get(position, ()):
                own.setdefault(problem.limit_groups[cost[0]], {}).setdefault(position, []).append(cost)
        for limit_group, prices in own.items():
            found.setdefault(limit_group, []).append((need, prices))
    return found


def _can_match(bound: list[tuple[int, _Prices]]) -> bool:
    """For limits that each serve one pick."""
    takers: dict[int, list[int]] = {}
    for taker, (_, prices) in enumerate(bound):
        for limit in dict.fromkeys(limit for costs in prices.values() for limit, _ in costs):
            takers.setdefault(limit, []).append(taker)
    return match([count for count, _ in bound], takers.items()) is not None


def _has_volume(bound: list[tuple[int, _Prices]], left: Sequence[int]) -> bool:
    """The cheapest picks must not cost more than all the limits have left."""
    least = 0
    limits: dict[int, int] = {}
    for count, prices in bound:
        least += sum(sorted(sum(amount for _, amount in costs) for costs in prices.values())[:count])
        limits.update((limit, left[limit]) for costs in prices.values() for limit, _ in costs)
    return least <= sum(limits.values())


def _has_slots(bound: list[tuple[int, _Prices]], left: Sequence[int], shareable: int) -> bool:
    """The limits, each filled with its cheapest picks, must allow as many picks as are needed."""
    cheapest: dict[int, dict[tuple[int, int], int]] = {}
    for taker, (_, prices) in enumerate(bound):
        for position, costs in prices.items():
            slot = position, taker if shareable >> position & 1 else 0
            for limit, amount in costs:
                slots = cheapest.setdefault(limit, {})
                slots[slot] = min(amount, slots.get(slot, amount))
    free = sum(
        spent <= left[limit] for limit, slots in cheapest.items() for spent in accumulate(sorted(slots.values()))
    )
    return free >= sum(count for count, _ in bound)


def match(wanted: Sequence[int], things: Iterable[tuple[int, Sequence[int]]]) -> list[list[int]] | None:
    """What each taker gets, or None if they cannot all be served. Each thing comes with its possible takers.

    A thing is passed over only if it cannot join those before it, so things in order of cost give the cheapest answer.
    """
    held: list[list[tuple[int, Sequence[int]]]] = [[] for _ in wanted]
    missing = sum(wanted)
    full: dict[int, None] = {}  # takers from which no chain of handovers leads to one that wants more
    for thing in things:
        if not missing:
            break
        missing -= _assign(thing, wanted, held, full)
    return None if missing else [[thing for thing, _ in things] for things in held]


def _assign(
    thing: tuple[int, Sequence[int]],
    wanted: Sequence[int],
    held: list[list[tuple[int, Sequence[int]]]],
    full: dict[int, None],
) -> bool:
    """Search breadth first for a taker that wants more, each on the way handing one thing on to the next."""
    source: dict[int, tuple[int, int] | None] = {taker: None for taker in thing[1] if taker not in full}
    queue = list(source)
    for taker in queue:
        if len(held[taker]) < wanted[taker]:
            while handover := source[taker]:
                giver, index = handover
                held[taker].append(held[giver].pop(index))
                taker = giver
            held[taker].append(thing)
            return True
        for index, (_, others) in enumerate(held[taker]):
            for other in others:
                if other not in source and other not in full:
                    source[other] = taker, index
                    queue.append(other)
    full.update(dict.fromkeys(queue))
    return False


# Sizes that differ by less than about 2% count as equal, so that they do not defeat packing.
_SIZE_STEPS = 32
# The part of a waste below this is about what the picks leave, and the part above about the devices themselves.
SLACK_RANGE = 1 << 30


def waste(problem: Problem, picks: Sequence[Pick]) -> int:
    """Lower is better, and exact as a float. Each measure only breaks the ties of those before it."""
    held = [pick for pick in picks if not pick.option.spec.admin_access]
    devices = [problem.devices[pick.position] for pick in held]
    picked = mask_of(pick.position for pick in held)
    idle_after = problem.idle & ~picked
    by_driver = union(problem.neighbourhoods[pick.position][0] for pick in held)
    slack = (
        (5, (picked & problem.idle).bit_count()),
        (7, (_islands(problem, held) & idle_after).bit_count()),
        (10, (by_driver & idle_after).bit_count()),
        (8, sum(problem.idle_around(pick.position) for pick in held)),
    )
    total = int(any(device.spec.binding_conditions for device in devices))
    total = total << 20 | min(round(sum(device.size for device in devices) * _SIZE_STEPS), (1 << 20) - 1)
    for bits, value in slack:
        most = (1 << bits) - 1
        total = total << bits | (most - min(value, most) if problem.spread else min(value, most))
    return total


def _islands(problem: Problem, picks: Sequence[Pick]) -> int:
    """The devices of the islands that constraints put the picks in."""
    return union(
        members
        for option, position in picks
        for constraint in option.constraints
        if not constraint.distinct
        for island in problem.islands[constraint]
        if (members := problem.members(island, constraint, option)) >> position & 1
    )
