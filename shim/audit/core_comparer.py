"""Compares what the core has with what follows from the cache's objects, whatever the cache believes it has sent."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing

import msgspec

from shim.admin.queries import Queries
from shim.audit.differences import Difference
from shim.cache.cache import Cache
from shim.cache.nodes import NodeRecord
from shim.cache.records import Task
from shim.cache.states import OPEN_STATES, NodeState, TaskState
from shim.model import fingerprints
from shim.model.fingerprints import ABSENT, NODE, POD, USAGE
from shim.model.meta import KubeObject
from shim.model.resources import add_into

Key = tuple[str, str]
Suspects = dict[Key, tuple[str, str]]  # what was expected, and what was found

# A difference must stay as it is for so many looks, before each of which the core has applied all that was sent.
LOOKS = 8
PAUSE_SECONDS = 0.25
MAX_SUSPECTS = 10_000  # they must fit one query, and the repair is the same however many there are
KEYS_PER_TURN = 2000

_decode = msgspec.json.Decoder(tuple[str, str, str]).decode


class CoreComparer:
    """Every method raises Refusal while the core is away."""

    def __init__(self, cache: Cache, queries: Queries) -> None:
        self._cache, self._queries = cache, queries

    async def compare(self) -> list[Difference]:
        suspects = await self._find_suspects()
        for _ in range(LOOKS):
            if not suspects:
                break
            await self._let_requests_arrive()
            again = await self._look_at(list(suspects))
            suspects = {key: pair for key, pair in suspects.items() if again.get(key) == pair}
        return [Difference("core", kind, self._name(kind, key), *pair) for (kind, key), pair in suspects.items()]

    async def _find_suspects(self) -> Suspects:
        seen: set[Key] = set()
        suspects: Suspects = {}
        async with aclosing(self._queries.batches("inventory")) as batches:
            async for lines in batches:
                for kind, key, found in map(_decode, lines):
                    seen.add((kind, key))
                    self._note(suspects, kind, key, found)
        for count, (kind, key) in enumerate(self._everything(), 1):
            if (kind, key) not in seen:
                self._note(suspects, kind, key, ABSENT)
            if count % KEYS_PER_TURN == 0:
                await asyncio.sleep(0)
        return suspects

    async def _look_at(self, keys: list[Key]) -> Suspects:
        suspects: Suspects = {}
        for kind, key, found in await self._queries.all("inventory", tuple[str, str, str], only=keys):
            self._note(suspects, kind, key, found)
        return suspects

    async def _let_requests_arrive(self) -> None:
        shared = self._cache.shared
        registration, sent = shared.registration, shared.next_sequence - 1
        while True:
            await asyncio.sleep(PAUSE_SECONDS)
            current, applied = await self._queries.one("applied", tuple[str, int])
            if applied >= sent or current != registration:
                return

    def _note(self, suspects: Suspects, kind: str, key: str, found: str) -> None:
        expected = self._expected(kind, key)
        if expected not in (None, found) and len(suspects) < MAX_SUSPECTS:
            suspects[kind, key] = (expected or ABSENT, found)

    def _everything(self) -> Iterator[Key]:
        cache = self._cache
        yield from ((kind, name) for name in list(cache.nodes.by_name) for kind in (NODE, USAGE))
        yield from ((POD, uid) for uid in list(cache.tasks.by_uid))
        yield from ((kind, key) for kind, key, _ in cache.mirror.everything())

    def _expected(self, kind: str, key: str) -> str | None:
        """None where a write or an answer is awaited, so that either would do."""
        cache = self._cache
        if kind == POD:
            task = cache.tasks.by_uid.get(key)
            return self._of_task(task) if task else None if cache.nominated_pods.has(key) else ABSENT
        if kind in (NODE, USAGE):
            node = cache.nodes.by_name.get(key)
            return ABSENT if node is None else _of_node(node) if kind == NODE else self._usage(node)
        mirrored = cache.mirror.get(kind, key, KubeObject)
        return fingerprints.of_content(fingerprints.checksum(msgspec.json.encode(mirrored))) if mirrored else ABSENT

    def _of_task(self, task: Task) -> str | None:
        if task.state == TaskState.ALLOCATED:
            return None
        if task.state != TaskState.SCHEDULING and not (task.node and self._cache.is_counted(task)):
            return ABSENT
        facts = task.facts
        return fingerprints.of_pod(task.node, facts.size, facts.labels, facts.rules, facts.terminating)

    def _usage(self, node: NodeRecord) -> str | None:
        load = self._cache.tasks.loads.by_node.get(node.name)
        if load is None:
            return ABSENT
        if not node.known_to_core or any(task.decision for task in load.tasks):
            return None
        total = dict(load.used)
        add_into(total, load.occupied)
        return fingerprints.of_amounts(total)

    def _name(self, kind: str, key: str) -> str:
        task = self._cache.tasks.by_uid.get(key) if kind == POD else None
        return task.name if task else key


def _of_node(node: NodeRecord) -> str | None:
    if node.state in (NodeState.RECOVERING, NodeState.REJECTED):
        return None
    facts = node.facts
    flags = node.state in OPEN_STATES, facts.cordoned, facts.ready == "True"
    return fingerprints.of_node(facts.uid, facts.capacity, facts.labels, facts.taints, *flags)
