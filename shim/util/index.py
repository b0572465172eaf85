"""A many-to-many index that holds only what is in use."""

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class Index(Generic[K, V]):
    """An item stays under a key until it is removed as often as it was added."""

    def __init__(self) -> None:
        self.entries: dict[K, dict[V, int]] = {}

    def __getitem__(self, key: K) -> Mapping[V, int]:
        return self.entries.get(key, {})

    def add(self, key: K, item: V) -> bool:
        """Whether the item is new there."""
        items = self.entries.setdefault(key, {})
        items[item] = items.get(item, 0) + 1
        return items[item] == 1

    def remove(self, key: K, item: V) -> bool:
        """Whether the item is gone from there."""
        items = self.entries[key]
        items[item] -= 1
        if items[item]:
            return False
        del items[item]
        if not items:
            del self.entries[key]
        return True
