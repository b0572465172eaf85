"""Objects that can be looked up by their fields."""

from collections.abc import Callable
from typing import Generic, TypeVar

from shim.model.meta import KubeObject

T = TypeVar("T", bound=KubeObject)


class Indexed(Generic[T]):
    """Each keyword names an index and says how to get an object's value for it. An empty value matches nothing."""

    def __init__(self, **indexes: Callable[[T], str]) -> None:
        self.by_key: dict[str, T] = {}
        self._indexes = indexes
        self._matches: dict[tuple[str, str], dict[str, T]] = {}

    def put(self, key: str, value: T | None) -> None:
        if old := self.by_key.pop(key, None):
            for entry in self._entries(old):
                del self._matches[entry][key]
                if not self._matches[entry]:
                    del self._matches[entry]
        if value:
            self.by_key[key] = value
            for entry in self._entries(value):
                self._matches.setdefault(entry, {})[key] = value

    def find(self, index: str, value: str) -> list[T]:
        return list(self._matches.get((index, value), {}).values())

    def _entries(self, value: T) -> list[tuple[str, str]]:
        return [(index, found) for index, extract in self._indexes.items() if (found := extract(value))]
