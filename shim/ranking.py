"""Items in the order of ranks that change."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from sortedcontainers import SortedList

T = TypeVar("T", bound=Hashable)
Rank = tuple[float, ...]


class Ranking(Generic[T]):
    """The lowest rank comes first; of equals, the one that has had its rank longest."""

    __slots__ = ("_entries", "_serial", "_sorted")

    def __init__(self) -> None:
        self._entries: dict[T, tuple[Rank, int, T]] = {}
        self._sorted: SortedList[tuple[Rank, int, T]] = SortedList()
        self._serial = 0

    def set(self, item: T, rank: Rank) -> None:
        if entry := self._entries.get(item):
            if entry[0] == rank:
                return
            self._sorted.remove(entry)
        self._serial += 1
        self._entries[item] = entry = (rank, self._serial, item)
        self._sorted.add(entry)

    def discard(self, item: T) -> None:
        if entry := self._entries.pop(item, None):
            self._sorted.remove(entry)

    def first(self) -> T:
        return self._sorted[0][2]

    def first_rank(self) -> Rank:
        return self._sorted[0][0]

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[T]:
        return (item for _, _, item in self._sorted)
