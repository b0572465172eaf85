"""Kubernetes events: repeats are counted into one, and they are written in the time that binding leaves over."""

import asyncio
import contextlib
import time
from collections import OrderedDict
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus

import structlog

from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.model.meta import Metadata
from shim.model.times import rfc3339
from shim.util.backoff import Backoff
from shim.util.text import shorten

log = structlog.get_logger()

WRITERS = 4
# While decisions are being written, each writer sends one event in this many seconds.
BUSY_PAUSE = 1.0
MAX_UNWRITTEN = 20_000  # past this the oldest are dropped
MAX_REMEMBERED = 4096
MAX_MESSAGE_LENGTH = 1024

_spell_second = lru_cache(maxsize=16)(rfc3339)

_Key = tuple[str, str, bool]  # the object's UID, the reason, and whether it is a warning


@dataclass(slots=True)
class _Series:
    subject: Metadata
    kind: str
    reason: str
    warning: bool
    first: float
    last: float = 0.0
    message: str = ""
    count: int = 0
    name: str = ""  # of the Event, once there is one
    being_written: bool = False


class Events:
    def __init__(self, client: KubeClient, reporter: str, binder_quiet: asyncio.Event) -> None:
        self._client, self._reporter, self._binder_quiet = client, reporter, binder_quiet
        self._unwritten: OrderedDict[_Key, _Series] = OrderedDict()
        self._written: OrderedDict[_Key, _Series] = OrderedDict()
        self._pending = asyncio.Event()
        self._backoff = Backoff(0.5, 30.0)
        self._warned = False
        self.dropped = 0

    def emit(self, subject: Metadata, kind: str, reason: str, message: str, *, warning: bool = False) -> None:
        key, now = (subject.uid, reason, warning), time.time()
        series = self._unwritten.get(key) or self._written.get(key) or _Series(subject, kind, reason, warning, now)
        series.last, series.message, series.count = now, message, series.count + 1
        if not series.being_written:
            self._enqueue(series)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(WRITERS)))

    def _enqueue(self, series: _Series) -> None:
        self._unwritten[series.subject.uid, series.reason, series.warning] = series
        if len(self._unwritten) > MAX_UNWRITTEN:
            self._unwritten.popitem(last=False)
            self.dropped += 1
        self._pending.set()

    async def _work(self) -> None:
        while True:
            await self._pending.wait()
            if not self._binder_quiet.is_set():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(BUSY_PAUSE):
                        await self._binder_quiet.wait()
            if not self._unwritten:
                self._pending.clear()
                continue
            key, series = self._unwritten.popitem(last=False)
            self._written[key] = series
            if len(self._written) > MAX_REMEMBERED:
                self._written.popitem(last=False)
            await self._publish(series)

    async def _publish(self, series: _Series) -> None:
        """Repeats that come meanwhile wait for the outcome, or they would make a second Event."""
        count, series.being_written = series.count, True
        try:
            await self._write(series)
        except KubeError as error:
            series.being_written = False
            await self._failed(series, error)
        else:
            series.being_written = False
            self._backoff.reset()
            if series.count != count:
                self._enqueue(series)

    async def _write(self, series: _Series) -> None:
        subject = series.subject
        namespace = subject.namespace or "default"
        latest = {
            "message": shorten(series.message, MAX_MESSAGE_LENGTH),
            "count": series.count,
            "lastTimestamp": _spell_second(int(series.last)),
        }
        if series.name:
            try:
                await self._client.patch(kinds.EVENT.path(namespace, series.name), latest)
                return
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:  # else it has expired, or was never made
                    raise
        series.name = f"{subject.name[:230].rstrip('.-')}.{time.time_ns():x}"
        reference = {"name": subject.name, "namespace": subject.namespace, "uid": subject.uid}
        event = {
            "metadata": {"name": series.name},
            "involvedObject": {"apiVersion": "v1", "kind": series.kind, **reference},
            "type": "Warning" if series.warning else "Normal",
            "reason": series.reason,
            "firstTimestamp": _spell_second(int(series.first)),
            "source": {"component": self._reporter},
            "reportingComponent": self._reporter,
        }
        await self._client.post(kinds.EVENT.path(namespace), event | latest)

    async def _failed(self, series: _Series, error: KubeError) -> None:
        if error.transient:
            self._enqueue(series)
            await asyncio.sleep(error.pause + self._backoff.next())
        else:
            self.dropped += 1
            if not self._warned:
                log.warning("cannot write an event; further such failures are only counted", cause=str(error))
            self._warned = True
