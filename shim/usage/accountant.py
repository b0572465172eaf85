"""Collects usage from the core while this replica leads, and stores it in two ConfigMaps."""

import asyncio
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from functools import partial
from typing import TypeVar

import msgspec
import structlog
from prometheus_client import Metric

from shim.admin.errors import Refusal
from shim.admin.queries import Queries
from shim.cache.cache import Cache
from shim.config.configmaps import usage_names
from shim.dispatch.config_maps import read_binary_data, write_binary_data
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.model.usage import USAGE_QUERY, Question, Reading, Receipt
from shim.usage.archive import Archive
from shim.usage.metrics import UsageMetrics
from shim.usage.report import report

T = TypeVar("T")

log = structlog.get_logger()

KEY = "usage.json.gz"
SAVE_SECONDS = 30.0
LOAD_SECONDS = 5.0  # scheduling waits for this
FRESH_SECONDS = 1.0

_decode_reading = msgspec.json.Decoder(Reading).decode


class Accountant:
    """What cannot be read is never overwritten. While nothing can be stored, usage is still counted in memory."""

    def __init__(
        self, client: KubeClient, queries: Queries, cache: Cache, namespace: str, scheduler_name: str, retention: float
    ) -> None:
        self._client, self._queries, self._cache, self._namespace = client, queries, cache, namespace
        self._recent_name, self._history_name = usage_names(scheduler_name)
        self._archive, self._metrics = Archive(retention), UsageMetrics()
        # It alone touches the archive, in order, and so the loop never waits for long.
        self._thread = ThreadPoolExecutor(1, "usage")
        self._collecting = asyncio.Lock()
        self._acknowledgement: dict[str, object] = {}
        self._collected_at = -FRESH_SECONDS
        self._loaded = False
        self.problem = ""  # why usage is not stored

    async def load(self) -> None:
        """Before this replica leads, so that the first decisions are fair too."""
        try:
            async with asyncio.timeout(LOAD_SECONDS):
                stored = await asyncio.gather(self._read(self._history_name), self._read(self._recent_name))
            await self._in_thread(partial(self._archive.load, *stored))
            self._loaded, self.problem = True, ""
        except (KubeError, TimeoutError, ValueError) as error:
            names = f"{self._recent_name} and {self._history_name}"
            self._complain(f"the ConfigMaps {names} cannot be read: {str(error) or 'the API server did not answer'}")
        self._cache.usage_checkpoint = self._archive.checkpoint

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SAVE_SECONDS)
            await self.save()

    async def save(self) -> None:
        if self._cache.standing_by:
            return
        if not self._loaded:
            await self.load()
        async with self._collecting:
            with suppress(Refusal):
                await self._collect()
            # Even a write that cannot be made keeps the archive within its bounds.
            write = await self._in_thread(self._archive.next_write)
            if not (write and self._loaded):
                return
            name = self._history_name if write.is_history else self._recent_name
            try:
                await write_binary_data(self._client, self._namespace, name, {KEY: write.content})
            except KubeError as error:
                self._complain(f"the ConfigMap {name} cannot be written: {error}")
            else:
                await self._in_thread(partial(self._archive.written, write))
                self.problem = ""

    async def report(self, question: Question) -> dict[str, object]:
        await self._refresh()
        archive, now = self._archive, time.time()
        question = msgspec.structs.replace(question, since=max(question.since, now - archive.retention))
        answer = await self._in_thread(lambda: report((archive.history, archive.recent), question, now))
        return answer | {"notStored": self.problem}

    async def metrics(self) -> Iterable[Metric]:
        await self._refresh()
        return await self._in_thread(lambda: list(self._metrics.collect()))

    async def _refresh(self) -> None:
        """While a save is under way, what it has just collected serves."""
        if not self._collecting.locked() and time.monotonic() >= self._collected_at + FRESH_SECONDS:
            async with self._collecting:
                with suppress(Refusal):
                    await self._collect()

    async def _collect(self) -> None:
        async with aclosing(self._queries.batches(USAGE_QUERY, **self._acknowledgement)) as batches:
            lines = [line async for batch in batches for line in batch]
        if not lines:
            return  # the core does not decide yet
        receipt = msgspec.json.decode(lines.pop(), type=Receipt)
        self._acknowledgement = {"registration": receipt.registration, "serial": receipt.serial}
        self._cache.usage_checkpoint, self._collected_at = receipt.checkpoint, time.monotonic()
        await self._in_thread(partial(self._record, lines, receipt))

    def _record(self, lines: list[bytes], receipt: Receipt) -> None:
        readings = list(map(_decode_reading, lines))
        self._archive.record(readings, receipt.checkpoint)
        for reading in readings:
            self._metrics.count(reading)
            if reading.summary:
                log.info(reading.summary)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        """It is done even if the caller gives up."""
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(work)))

    async def _read(self, name: str) -> bytes | None:
        return (await read_binary_data(self._client, self._namespace, name) or {}).get(KEY)

    def _complain(self, problem: str) -> None:
        if not self.problem:
            log.warning("usage is not stored, and a restart would lose it", cause=problem)
        self.problem = problem
