"""Items in the order of ranks that change."""

from collections.abc import Hashable, Iterator
from heapq import heappop, heappush, heapreplace
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)
Rank = tuple[float, ...]


class Ranking(Generic[T]):
    """The lowest rank comes first; of equals, the one that has had its rank longest."""

    __slots__ = ("_entries", "_heap", "_serial")

    def __init__(self) -> None:
        self._entries: dict[T, tuple[Rank, int, T]] = {}
        self._heap: list[tuple[Rank, int, T]] = []  # with outdated entries too, but never on top
        self._serial = 0

    def set(self, item: T, rank: Rank) -> None:
        before = self._entries.get(item)
        if before and before[0] == rank:
            return
        self._serial += 1
        self._entries[item] = entry = (rank, self._serial, item)
        if before is None:
            heappush(self._heap, entry)
        else:
            (heapreplace if self._heap[0] is before else heappush)(self._heap, entry)
            self._prune()

    def discard(self, item: T) -> None:
        if self._entries.pop(item, None):
            self._prune()

    def first(self) -> T:
        return self._heap[0][2]

    def first_rank(self) -> Rank:
        return self._heap[0][0]

    def rank(self, item: T) -> Rank | None:
        entry = self._entries.get(item)
        return entry[0] if entry else None

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[T]:
        """In order, at a cost that follows how many are read. The ranking must not change meanwhile."""
        heap, entries = self._heap, self._entries
        frontier = [(heap[0], 0)] if heap else []
        while frontier:
            entry, place = heappop(frontier)
            if entries.get(entry[2]) is entry:
                yield entry[2]
            for child in range(2 * place + 1, min(2 * place + 3, len(heap))):
                heappush(frontier, (heap[child], child))

    def _prune(self) -> None:
        heap, entries = self._heap, self._entries
        while heap and entries.get(heap[0][2]) is not heap[0]:
            heappop(heap)
        if len(heap) > 2 * len(entries):
            self._heap = sorted(entries.values())
