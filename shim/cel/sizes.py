"""Upper bounds on the size of CEL values."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import NamedTuple

# What a value weighs apart from its text.
_OVERHEAD = 24


class Size(NamedTuple):
    """`chars` bounds the bytes of every string within a value, and `counts` the entries at each level of nesting."""

    chars: int = 0
    counts: tuple[int, ...] = ()

    @property
    def entries(self) -> int:
        return self.counts[0] if self.counts else 0

    @property
    def item(self) -> "Size":
        """Any key, value or element."""
        return Size(self.chars, self.counts[1:])

    @property
    def weight(self) -> int:
        """About the bytes of a deep copy. A part that is shared counts each time, since a comparison visits it so."""
        values = 1
        for count in reversed(self.counts):
            values = 1 + count * values
        return values * (_OVERHEAD + self.chars)

    def times(self, count: int) -> "Size":
        """A list or map of `count` such values."""
        return Size(self.chars, (count, *self.counts))


SCALAR = Size()


def largest(sizes: Iterable[Size]) -> Size:
    """A bound on whichever of the values turns up."""
    distinct = dict.fromkeys(sizes)
    levels = zip_longest(*(size.counts for size in distinct), fillvalue=0)
    return Size(max((size.chars for size in distinct), default=0), tuple(map(max, levels)))
