"""Counting arguments which show, without a search, that the meters cannot serve what is needed."""

from collections.abc import Sequence
from itertools import accumulate

from shim.core.plugins.devices.bits import positions
from shim.core.plugins.devices.matching import match
from shim.core.plugins.devices.problem import Family, Gauge, Need, Problem

# For each device that a need may pick, what that would cost on the meters of one family.
_Prices = dict[int, list[tuple[int, int]]]


def overdrawn(problem: Problem, needs: Sequence[Need], left: Sequence[int]) -> Family | None:
    """A family of meters that is sure to run out."""
    for family, priced in _by_family(problem, needs).items():
        # Each need has this many picks that cannot avoid the family.
        bound = [(need.missing - need.mask.bit_count() + len(prices), prices) for need, prices in priced]
        bound = [(count, prices) for count, prices in bound if count > 0]
        if family.gauge in (Gauge.DISTINCT, Gauge.ONCE_PER_CLAIM):
            enough = _can_match(bound)
        else:
            groups = [bound, *([one] for one in bound)] if len(bound) > 1 else [bound]
            enough = all(_has_volume(group, left) and _has_seats(group, left, problem.shareable) for group in groups)
        if not enough:
            return family
    return None


def _by_family(problem: Problem, needs: Sequence[Need]) -> dict[Family, list[tuple[Need, _Prices]]]:
    found: dict[Family, list[tuple[Need, _Prices]]] = {}
    for need in needs:
        costs = problem.costs[need.option]
        own: dict[Family, _Prices] = {}
        for position in positions(need.mask if costs else 0):
            for cost in costs.get(position, ()):
                own.setdefault(problem.families[cost[0]], {}).setdefault(position, []).append(cost)
        for family, prices in own.items():
            found.setdefault(family, []).append((need, prices))
    return found


def _can_match(bound: list[tuple[int, _Prices]]) -> bool:
    """For meters that each serve one pick."""
    takers: dict[int, list[int]] = {}
    for taker, (_, prices) in enumerate(bound):
        for meter in dict.fromkeys(meter for costs in prices.values() for meter, _ in costs):
            takers.setdefault(meter, []).append(taker)
    return match([count for count, _ in bound], takers.items()) is not None


def _has_volume(bound: list[tuple[int, _Prices]], left: Sequence[int]) -> bool:
    """The cheapest picks must not cost more than all the meters have left."""
    least = 0
    meters: dict[int, int] = {}
    for count, prices in bound:
        least += sum(sorted(sum(amount for _, amount in costs) for costs in prices.values())[:count])
        meters.update((meter, left[meter]) for costs in prices.values() for meter, _ in costs)
    return least <= sum(meters.values())


def _has_seats(bound: list[tuple[int, _Prices]], left: Sequence[int], shareable: int) -> bool:
    """The meters, each filled with its cheapest picks, must have room for as many picks as are needed."""
    cheapest: dict[int, dict[tuple[int, int], int]] = {}
    for taker, (_, prices) in enumerate(bound):
        for position, costs in prices.items():
            seat = position, taker if shareable >> position & 1 else 0
            for meter, amount in costs:
                seats = cheapest.setdefault(meter, {})
                seats[seat] = min(amount, seats.get(seat, amount))
    room = sum(
        spent <= left[meter] for meter, seats in cheapest.items() for spent in accumulate(sorted(seats.values()))
    )
    return room >= sum(count for count, _ in bound)
