"""Writes a journal's files in a thread, so that a slow or full disk costs the journal and nothing else."""

import asyncio
import fcntl
import os
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
import structlog

from shim.journal.records import Record
from shim.journal.segments import GZIP, find_segments, segment_path
from shim.util.errors import UserError

log = structlog.get_logger()

FLUSH_SECONDS = 0.25
MEMBER_BYTES = 1 << 20
MAX_UNWRITTEN = 500_000


class Writer:
    def __init__(self, folder: Path, cap: int) -> None:
        """`cap` is the most bytes that the folder's segments may take together."""
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._sizes = {number: path.stat().st_size for number, path in find_segments(folder).items()}
        except BlockingIOError:
            raise UserError(f"another scheduler is writing its journal to {folder}") from None
        except OSError as error:
            raise UserError(f"cannot keep a journal in {folder}: {error.strerror}") from None
        self._folder, self._cap = folder, cap
        self._thread = ThreadPoolExecutor(1, "journal")
        self._unwritten: list[Record] = []
        self._file: BinaryIO | None = None
        self._number = max(self._sizes, default=0)
        self._begun: Future[None] | None = None
        self._snapshot_bytes = 0
        self._full = False  # the segment alone has reached the cap, so nothing is kept until the next
        self.size = sum(self._sizes.values())
        self.failure = ""

    @property
    def recording(self) -> bool:
        return not (self.failure or self._full)

    @property
    def fill(self) -> float:
        """The share of the cap that the segment has taken since its snapshot."""
        if self.failure or not (self._begun and self._begun.done()):
            return 0.0
        return 1.0 if self._full else (self._sizes[self._number] - self._snapshot_bytes) / self._cap

    def begin(self, snapshot: Iterable[Record]) -> None:
        """Start a segment. The snapshot is read in the thread."""
        self.flush()
        self._begun = self._thread.submit(self._guarded, snapshot, begin=True)

    def add(self, record: Record) -> None:
        self._unwritten.append(record)
        if len(self._unwritten) > MAX_UNWRITTEN:
            self._unwritten.clear()
            self._fail("the disk does not keep up")

    def flush(self) -> Future[None]:
        records, self._unwritten = self._unwritten, []
        return self._thread.submit(self._guarded, records, begin=False)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            if self._unwritten:
                await asyncio.shield(asyncio.wrap_future(self.flush()))

    def close(self) -> None:
        self.flush()
        self._thread.shutdown()
        self._close_file()
        os.close(self._lock)

    def _guarded(self, records: Iterable[Record], *, begin: bool) -> None:
        try:
            if begin and not self.failure:
                self._begin(records)
            else:
                self._append(records)
        except Exception as error:
            self._fail(error.strerror if isinstance(error, OSError) and error.strerror else repr(error))

    def _begin(self, snapshot: Iterable[Record]) -> None:
        self._close_file()
        self._number += 1
        self._sizes[self._number], self._full = 0, False
        path = segment_path(self._folder, self._number)
        self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        self._append(snapshot)
        self._snapshot_bytes = self._sizes[self._number]
        if self._full or self._snapshot_bytes > self._cap / 2:
            self._fail("a snapshot of the cluster takes over half of the journal's size")

    def _append(self, records: Iterable[Record]) -> None:
        for member in _members(records) if self.recording else ():
            if self._sizes[self._number] + len(member) > self._cap:
                self._full = True
                log.warning("the journal pauses: its segment filled up before the next could begin")
                return
            self._free_space(len(member))
            assert self._file
            self._file.write(member)
            self._file.flush()
            self._sizes[self._number] += len(member)
            self.size += len(member)

    def _free_space(self, wanted: int) -> None:
        while self.size + wanted > self._cap:
            oldest = next(iter(self._sizes))
            segment_path(self._folder, oldest).unlink(missing_ok=True)
            self.size -= self._sizes.pop(oldest)

    def _close_file(self) -> None:
        if self._file:
            with suppress(OSError):  # only what a failed write left behind, and that has been reported
                self._file.close()

    def _fail(self, cause: str) -> None:
        if not self.failure:
            self.failure = cause
            log.error("the journal has stopped; scheduling goes on", cause=cause, folder=str(self._folder))


def _members(records: Iterable[Record]) -> Iterator[bytes]:
    encoder, text = msgspec.json.Encoder(), bytearray()
    for record in records:
        encoder.encode_into(record, text, -1)
        text += b"\n"
        if len(text) >= MEMBER_BYTES:
            yield zlib.compress(text, 1, GZIP)
            text.clear()
    if text:
        yield zlib.compress(text, 1, GZIP)
