"""The stored form of usage: two documents of gzipped JSON, each of which fits a ConfigMap.

The history has all usage up to its checkpoint, and is written about once an hour. The other has only what came after,
and is written often. It counts only if its checkpoint is the later one, so nothing is counted twice, whichever write
was the last.
"""

import gzip
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import msgspec

from shim.dispatch.config_maps import Versioned, decode_stored
from shim.model.usage import Amounts, Average, Checkpoint, Reading
from shim.usage.ledger import HOUR, Key, Ledger, Totals

VERSION = 1
MAX_BYTES = 900_000  # a ConfigMap holds 1 MiB
MAX_EXPANDED_BYTES = 64 << 20
MAX_AVERAGES_BYTES = 700_000  # before compression


class _Document(Versioned):
    checkpoint: Checkpoint
    periods: list[tuple[int, int, list[tuple[Key, Totals]]]]  # the start and the length of each, and its rows


class Write(NamedTuple):
    is_history: bool
    content: bytes


class Archive:
    def __init__(self, retention: float) -> None:
        self.history, self.recent, self.checkpoint = Ledger(), Ledger(), Checkpoint()
        self.retention = retention
        self._history_until = 0.0  # of the history that is stored; zero while that is in doubt
        self._unsaved = False

    def load(self, history: bytes | None, recent: bytes | None) -> None:
        """Adds what was stored. Raises ValueError, and then changes nothing."""
        older, newer = _decode(history), _decode(recent)
        counted = [older, newer] if newer.checkpoint.until > older.checkpoint.until else [older]
        for document, ledger in zip(counted, (self.history, self.recent), strict=False):
            for start, length, rows in document.periods:
                for key, totals in rows:
                    ledger.row((start, length), key).add(totals)
        if self.checkpoint.until:  # usage was counted meanwhile, so the history has to be written anew
            self._history_until, self._unsaved = 0.0, True
        else:
            self._history_until, self.checkpoint = older.checkpoint.until, counted[-1].checkpoint

    def record(self, readings: Iterable[Reading], checkpoint: Checkpoint) -> None:
        for reading in readings:
            self.recent.record(reading)
            self._unsaved = True
        self.checkpoint = checkpoint

    def next_write(self) -> Write | None:
        """Call `written` when it has succeeded, and before anything else is recorded."""
        now = self.checkpoint.until
        if not self._unsaved:
            return None
        is_due = not self._history_until < now < self._history_until + HOUR
        if not is_due and len(content := _encode(self.recent, self.checkpoint)) <= MAX_BYTES:
            return Write(False, content)
        self.history.absorb(self.recent)
        self.recent, self._history_until = Ledger(), 0.0
        self.history.age(now, self.retention)
        rows = len(self.history)
        while len(content := _encode(self.history, self.checkpoint)) > MAX_BYTES and rows:
            rows = int(min(rows, len(self.history)) * 0.9 * min(1.0, MAX_BYTES / len(content)))
            self.history.shrink(now, rows)
        return Write(True, content)

    def written(self, write: Write) -> None:
        self._unsaved = False
        if write.is_history:
            self._history_until = self.checkpoint.until


def _encode(ledger: Ledger, checkpoint: Checkpoint) -> bytes:
    periods = [
        (*period, [(key, _rounded_totals(rows[key])) for key in sorted(rows)])
        for period, rows in sorted(ledger.periods.items())
    ]
    text = msgspec.json.encode(_Document(VERSION, _bounded(checkpoint), periods))
    # What could not be read back counts as too large.
    return gzip.compress(text, 6, mtime=0) if len(text) <= MAX_EXPANDED_BYTES else text[: 2 * MAX_BYTES]


def _decode(content: bytes | None) -> _Document:
    if content is None:
        return _Document(VERSION, Checkpoint(), [])
    return decode_stored(content, _Document, VERSION, MAX_EXPANDED_BYTES)


def _bounded(checkpoint: Checkpoint) -> Checkpoint:
    """With the averages that changed last, as many as there is space for."""
    latest = [Average(each.queue, each.user, each.time, _rounded(each.amounts)) for each in checkpoint.averages[::-1]]
    fitting = sum(size <= MAX_AVERAGES_BYTES for size in accumulate(len(msgspec.json.encode(each)) for each in latest))
    return Checkpoint(checkpoint.until, latest[:fitting][::-1])


def _rounded_totals(totals: Totals) -> Totals:
    amounts = _rounded(totals.used), _rounded(totals.reserved), _rounded(totals.preempted)
    return Totals(*amounts, totals.preemptions, totals.pods, round(totals.waited, 2), round(totals.longest_wait, 2))


def _rounded(amounts: Amounts) -> Amounts:
    """More digits would double the size."""
    return {name: float(f"{amount:.7g}") for name, amount in amounts.items()}
