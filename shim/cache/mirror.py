"""The objects that are kept as they are. The core is sent all but those that only group pods."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec

from shim.cache.inputs import ObjectChanged
from shim.kube import workloads
from shim.model.meta import KubeObject
from si_proto import sync_pb2

T = TypeVar("T", bound=KubeObject)
Listener = Callable[[str], None]


class Mirror:
    """Fed by watches and by the replies to our own writes. Of the two, the newer version of an object stays."""

    def __init__(self, changed: Callable[[], None], enter: Callable[[ObjectChanged], object]) -> None:
        """`enter` is the cache's entrance, which hands the change back to `apply`."""
        self._changed, self._enter = changed, enter
        self._objects: defaultdict[str, dict[str, KubeObject]] = defaultdict(dict)
        self._listeners: defaultdict[str, dict[Listener, None]] = defaultdict(dict)
        self._unsent: dict[tuple[str, str], None] = {}
        # Only for these is a watch event compared by version, so a restored API server cannot freeze the mirror.
        self._ahead_of_watch: set[tuple[str, str]] = set()

    def get(self, kind: str, key: str, of_type: type[T]) -> T | None:
        found = self._objects[kind].get(key)
        return found if isinstance(found, of_type) else None

    def all(self, kind: str, of_type: type[T]) -> list[T]:
        return [found for found in self._objects[kind].values() if isinstance(found, of_type)]

    def everything(self) -> list[tuple[str, str, KubeObject]]:
        """All that the core is sent. The kinds come by name, so that who read which first makes no difference."""
        kinds = sorted(self._objects.keys() - workloads.KINDS.keys())
        return [(kind, key, found) for kind in kinds for key, found in self._objects[kind].items()]

    def is_ahead(self, kind: str, key: str) -> bool:
        """Whether a reply has shown a version that the watch has yet to bring.

        If not, the watch has also brought all that was written to this kind before our last write to the object.
        """
        return (kind, key) in self._ahead_of_watch

    def listen(self, kind: str, listener: Listener) -> Callable[[], None]:
        """Call `listener` with the key after each change of that kind. Returns the way to stop."""
        self._listeners[kind][listener] = None
        return lambda: self._listeners[kind].pop(listener, None)

    def watched(self, kind: str, key: str, current: KubeObject | None) -> None:
        self._enter(ObjectChanged("watch", kind, key, current))

    def replied(self, kind: str, current: KubeObject) -> None:
        """The API server's answer to a write or read. It cannot bring back an object that the watch has removed."""
        self._enter(ObjectChanged("reply", kind, current.metadata.key, current))

    def created(self, kind: str, current: KubeObject) -> None:
        """The API server's answer to a create."""
        self._enter(ObjectChanged("create", kind, current.metadata.key, current))

    def missed(self, kind: str, key: str) -> None:
        """A read has found the object gone."""
        self._enter(ObjectChanged("miss", kind, key, None))

    def apply(self, event: ObjectChanged) -> None:
        kind, key, current = event.kind, event.key, event.current
        known = self._objects[kind].get(key)
        if current is None or event.source == "watch":
            if current and known and self.is_ahead(kind, key) and _version(current) < _version(known):
                return
            self._ahead_of_watch.discard((kind, key))
            self._store(kind, key, current)
        elif (known and _version(current) > _version(known)) if event.source == "reply" else known is None:
            self._ahead_of_watch.add((kind, key))
            self._store(kind, key, current)

    def forget_sent(self) -> None:
        self._unsent = {(kind, key): None for kind, key, _ in self.everything()}

    def differences(self) -> Iterator[sync_pb2.Object]:
        unsent, self._unsent = self._unsent, {}
        for kind, key in unsent:
            current = self._objects[kind].get(key)
            yield sync_pb2.Object(kind=kind, key=key, json=msgspec.json.encode(current) if current else b"")

    def _store(self, kind: str, key: str, current: KubeObject | None) -> None:
        objects = self._objects[kind]
        known = objects.get(key)
        if current is None:
            objects.pop(key, None)
        else:
            objects[key] = current
        if _without_version(known) != _without_version(current):
            if kind not in workloads.KINDS:
                self._unsent[kind, key] = None
                self._changed()
            for listener in list(self._listeners[kind]):
                listener(key)


def _version(current: KubeObject) -> int:
    """Versions of one resource are integers that rise with each write."""
    return int(current.metadata.resource_version or 0)


def _without_version(current: KubeObject | None) -> KubeObject | None:
    if current is None:
        return None
    return msgspec.structs.replace(current, metadata=msgspec.structs.replace(current.metadata, resource_version=""))
