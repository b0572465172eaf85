"""A bounded cache for values that are costly to make."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from cachetools import Cache, LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class LRU(LRUCache[K, V]):
    def fetch(self, key: K, make: Callable[[], V]) -> V:
        try:
            return self[key]
        except KeyError:
            pass
        value = self[key] = make()
        return value

    def peek(self, key: K) -> V | None:
        """Reads without counting as a use."""
        return Cache.__getitem__(self, key) if key in self else None
