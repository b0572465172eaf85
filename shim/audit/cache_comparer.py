"""Compares the API server with what one informer has brought to the cache. Only metadata is listed."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any

from shim.audit.differences import Difference
from shim.cache.cache import KINDS, Cache
from shim.kube.informer import Informer
from shim.model.fingerprints import ABSENT
from shim.model.meta import KubeObject

# A watch that is behind the list and says nothing for this many polls is taken to have nothing more on its way.
SILENT_POLLS = 30
POLL_SECONDS = 0.1
REPAIR_SECONDS = 30.0
KEYS_PER_TURN = 2000


async def compare(informer: Informer[Any], cache: Cache) -> tuple[int, list[Difference]]:
    """How many objects there are, and the differences. One that changes meanwhile is left to the next audit."""
    store, kind = informer.store, informer.kind.name
    with store.noting_changes() as changed:
        listed, listed_at = await informer.list_versions()
        suspects = set()
        for count, key in enumerate({*listed, *store.keys_except(set()), *_cached_keys(cache, kind)}, 1):
            if _found(informer, cache, key) != listed.get(key):
                suspects.add(key)
            if count % KEYS_PER_TURN == 0:
                await asyncio.sleep(0)
        await _let_events_arrive(informer, listed_at, suspects, changed)
        lasting = {key: _found(informer, cache, key) for key in sorted(suspects - changed)}
    return len(listed), [
        Difference("cache", kind, key, _spell(listed.get(key)), _spell(found))
        for key, found in lasting.items()
        if found != listed.get(key)
    ]


async def repair(informer: Informer[Any], cache: Cache, differences: list[Difference]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(REPAIR_SECONDS):
            await informer.relist([difference.name for difference in differences])
        for difference in differences:
            difference.repaired = _found(informer, cache, difference.name) == informer.store.version(difference.name)


async def _let_events_arrive(informer: Informer[Any], listed_at: int, suspects: set[str], changed: set[str]) -> None:
    silent = 0
    while not suspects <= changed and informer.position < listed_at and silent < SILENT_POLLS:
        contact = informer.last_contact
        await asyncio.sleep(POLL_SECONDS)
        silent = silent + 1 if informer.last_contact == contact else 0


def _found(informer: Informer[Any], cache: Cache, key: str) -> str | None:
    """The version that the cache has. Where it keeps none, the one that it was last shown."""
    kind, shown = informer.kind.name, informer.store.version(key)
    if kind == "Pod":
        task = cache.tasks.by_key.get(key)
        return task.pod.metadata.resource_version if task else shown
    if kind == "Node":
        return (shown or "unknown") if key in cache.nodes.by_name else None
    if not _is_mirrored(kind) or cache.mirror.is_ahead(kind, key):
        return shown
    mirrored = cache.mirror.get(kind, key, KubeObject)
    return mirrored.metadata.resource_version if mirrored else None if informer.store.was_decoded(key) else shown


def _cached_keys(cache: Cache, kind: str) -> Iterable[str]:
    if kind == "Pod":
        return cache.tasks.by_key.keys()
    if kind == "Node":
        return cache.nodes.by_name.keys()
    return (mirrored.metadata.key for mirrored in cache.mirror.all(kind, KubeObject))


def _is_mirrored(kind: str) -> bool:
    return kind in KINDS and kind != "PriorityClass"


def _spell(version: str | None) -> str:
    return ABSENT if version is None else f"version {version}"
