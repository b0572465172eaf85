"""Sets of positions, held as the bits of an integer."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_


def positions(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def mask_of(members: Iterable[int]) -> int:
    return union(1 << position for position in members)


def union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)
