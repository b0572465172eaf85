"""The versions that an informer has passed to its handler, so that only differences reach it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar, cast

import msgspec
import structlog

from shim.kube.fields import with_unknown_field
from shim.kube.framing import CUT, MAX_SALVAGED_DEPTH, GarbledError
from shim.kube.objects import Pod
from shim.kube.sharing import with_shared_parts
from shim.model.meta import KubeObject, Metadata, Slim
from shim.util.text import printable, shorten

log = structlog.get_logger()

T = TypeVar("T", bound=KubeObject)


class _Identity(Slim, frozen=True):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Identified(Slim, frozen=True):
    metadata: _Identity


_IDENTITIES = msgspec.json.Decoder(_Identified)


def identify(raw: bytes) -> Metadata:
    """Only the name and version, which can be read even where the rest of an object cannot."""
    try:
        found = _IDENTITIES.decode(raw).metadata
    except (ValueError, RecursionError) as error:
        raise GarbledError(f"an object has no readable name and version: {error}") from None
    return Metadata(found.name, found.namespace, resource_version=found.resource_version)


class VersionStore(Generic[T]):
    """Keeps each key's resource version. The objects themselves belong to the handler."""

    def __init__(self, kind_name: str, type: type[T], handler: Callable[[str, T | None], None]) -> None:
        self._kind_name = kind_name
        self._decoder = msgspec.json.Decoder(type)
        self._handler = handler
        self._versions: dict[str, str] = {}
        self._undecodable: set[str] = set()
        self._changed: set[str] | None = None

    def __len__(self) -> int:
        return len(self._versions)

    def keys_except(self, present: set[str]) -> list[str]:
        return [key for key in self._versions if key not in present]

    def version(self, key: str) -> str | None:
        return self._versions.get(key)

    def was_decoded(self, key: str) -> bool:
        return key not in self._undecodable

    def invalidate(self, keys: Iterable[str]) -> None:
        """The next list passes these to the handler, even if they have not changed."""
        self._versions.update(dict.fromkeys(keys, ""))

    @contextmanager
    def noting_changes(self) -> Iterator[set[str]]:
        """Gathers the keys that change during the block."""
        self._changed = set()
        try:
            yield self._changed
        finally:
            self._changed = None

    def put(self, raw: bytes) -> Metadata:
        try:
            decoded = self._decode(raw)
        except (ValueError, RecursionError) as error:
            return self._skip(identify(raw), error)
        return self.put_decoded(decoded)

    def put_decoded(self, decoded: T) -> Metadata:
        metadata = decoded.metadata
        key = metadata.key
        if self._versions.get(key) != metadata.resource_version:
            self._note(key)
            self._versions[key] = metadata.resource_version
            self._undecodable.discard(key)
            self._notify(key, decoded)
        return metadata

    def remove(self, key: str) -> None:
        self._note(key)
        self._undecodable.discard(key)
        if self._versions.pop(key, None) is not None:
            self._notify(key, None)

    def _note(self, key: str) -> None:
        if self._changed is not None:
            self._changed.add(key)

    def _decode(self, raw: bytes) -> T:
        if CUT in raw:
            raise ValueError(f"it is nested more than {MAX_SALVAGED_DEPTH} deep or holds invalid Unicode")
        decoded = with_unknown_field(self._decoder.decode(raw), raw)
        return cast(T, with_shared_parts(decoded)) if isinstance(decoded, Pod) else decoded

    def _skip(self, metadata: Metadata, error: Exception) -> Metadata:
        key = metadata.key
        self._note(key)
        self._versions[key] = metadata.resource_version
        if key not in self._undecodable:
            self._undecodable.add(key)
            cause = shorten(printable(str(error)), 300)
            log.warning("skipping an object that cannot be decoded", kind=self._kind_name, key=key, cause=cause)
        return metadata

    def _notify(self, key: str, decoded: T | None) -> None:
        try:
            self._handler(key, decoded)
        except Exception:
            log.exception("failed to handle a change", kind=self._kind_name, key=key)
