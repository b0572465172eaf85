"""How well a set of picks fits its node, as one number by which nodes are compared."""

from collections.abc import Sequence

from shim.core.plugins.devices.bits import mask_of, union
from shim.core.plugins.devices.problem import Pick, Problem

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
    kin = union(problem.neighbourhoods[pick.position][0] for pick in held)
    slack = (
        (5, (picked & problem.idle).bit_count()),
        (7, (_islands(problem, held) & idle_after).bit_count()),
        (10, (kin & idle_after).bit_count()),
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
        for tie in option.ties
        if not tie.distinct
        for island in problem.islands[tie]
        if (members := problem.members(island, tie, option)) >> position & 1
    )
