"""Reads a journal. Where it can, it also runs the inputs again, and holds what comes of them against the record."""

import math
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from shim import __version__
from shim.cache import inputs
from shim.cache.cache import Cache
from shim.cache.history import History, NoHistory
from shim.cache.machines import Transition
from shim.core.machine import Core
from shim.journal import format1, records
from shim.journal.rerun import Mismatch, Rerun
from shim.journal.segments import Damage, find_segments, read_segment
from shim.model.times import rfc3339_millis
from shim.util.errors import UserError

LATEST_TIME = 2.0**37  # well within what a date can spell


class Divergence(NamedTuple):
    segment: str
    step: int
    time: str
    cause: str


class _Stop(Exception):
    pass


class Replay:
    """A step is one input that is not part of a snapshot."""

    def __init__(self, until: float = math.inf, last_step: float = math.inf) -> None:
        self._until, self._last_step = until, last_step
        self.now = self.began = 0.0
        self.steps = self.segments = 0
        self.outcomes: Counter[type] = Counter()
        self.history = History(lambda: self.now)
        self.notes: list[str] = []
        self.divergence: Divergence | None = None
        self._rerun: Rerun | None = None  # while it keeps in step with the journal
        self._inputs = 0  # that the recorded cache had taken by now
        self._in_snapshot = True
        self._format1: format1.MissingDetails | None = None
        self._settings: dict[type, inputs.Input] = {}  # the latest `Configured` and `Registering`
        self._objects: dict[tuple[str, str], records.Seen] = {}

    def run(self, source: Path) -> None:
        """`source` is a journal's folder, or one segment."""
        try:
            paths = list(find_segments(source).values()) if source.is_dir() else [source]
            for path in paths:
                if not self._run_segment(path):
                    break
        except OSError as error:
            raise UserError(f"cannot read {error.filename or source}: {error.strerror}") from None
        if not self.segments:
            raise UserError("; ".join([f"there is nothing to replay in {source}", *self.notes[:3]]))

    def report(self) -> dict[str, Any]:
        return {
            "from": rfc3339_millis(self.began),
            "to": rfc3339_millis(self.now),
            "segments": self.segments,
            "steps": self.steps,
            "transitions": self.outcomes[records.Moved],
            "decisions": self.outcomes[records.Decided] + self.outcomes[records.Preempted],
            "notes": self.notes,
            "divergence": self.divergence and self.divergence._asdict(),
        }

    def history_of(self, kind: str, name: str) -> list[dict[str, Any]]:
        try:
            return [step.as_json() for step in self.history.of(kind, name)]
        except NoHistory as error:
            raise UserError(str(error)) from None

    def state(self) -> tuple[Cache, Core]:
        """As of the stop. Where no rerun has come that far, they are rebuilt from the objects of that moment."""
        if self._rerun and self._rerun.core:
            return self._rerun.cache, self._rerun.core
        rerun = Rerun(self._header.scheduler_name, self.now)
        rerun.cache.tasks.gangs.awaits_owners = False  # no more objects will come
        # A pod is read in the light of the settings and of its priority class.
        objects = sorted(self._objects.values(), key=lambda seen: seen.kind == "Pod")
        for record in (*self._settings.values(), *objects):
            with suppress(ValueError, KeyError):  # an object that this release cannot read
                rerun.feed(record)
        try:
            return rerun.cache, rerun.catch_up(self.now)
        except ValueError as error:
            raise UserError(f"the recorded configuration cannot be used: {error}") from None

    def _run_segment(self, path: Path) -> bool:
        """False if the replay ends in it."""
        stream = read_segment(path)
        try:
            self._begin(next(stream, None), path)
            for record in stream:
                self._take(record, path)
        except Damage as damage:
            self.notes.append(f"{path.name}: {damage}")
        except _Stop:
            return False
        return True

    def _begin(self, header: records.Record | None, path: Path) -> None:
        if not isinstance(header, records.Header):
            raise Damage("it has no header")
        if header.time > self._until and not self.segments:
            raise UserError(f"the journal begins only at {rfc3339_millis(_checked(header.time))}")
        self._advance(header.time, is_step=True)
        self.began, self.segments = self.began or header.time, self.segments + 1
        if header.core == "remote":
            self._note("the core was remote, so its decisions are taken as recorded and only the cache is run again")
        if not header.after_inputs:
            self._rerun = Rerun(header.scheduler_name, header.time)
            self._rerun.cache.tasks.gangs.awaits_owners = header.format > 1  # Format 1 has no Jobs.
        elif header.after_inputs != self._inputs:
            self._rerun = None
            self._note(f"what came before {path.name} is missing, so from there it is read but not run again")
        self._header, self._inputs, self._in_snapshot = header, header.after_inputs, True
        self._format1 = format1.MissingDetails() if header.format == 1 else None
        self._objects.clear()

    def _take(self, record: records.Record, path: Path) -> None:
        if isinstance(record, inputs.Input):
            self._read_input(record)
        replayed = None
        try:
            replayed = self._run_again(self._rerun, record) if self._rerun else None
        except Mismatch as mismatch:
            self._diverge(Divergence(path.name, self.steps, rfc3339_millis(self.now), str(mismatch)))
        self._in_snapshot &= not isinstance(record, records.Afresh)
        if self._format1:
            with suppress(ValueError):
                self._format1.show(record, in_snapshot=self._in_snapshot)
        if isinstance(record, records.Outcome):
            self.outcomes[type(record)] += 1
        if isinstance(record, records.Moved):
            self._add_to_history(record, replayed)

    def _read_input(self, record: inputs.Input) -> None:
        # A decision can be settled in the midst of another input, so the replay does not stop before that.
        self._advance(record.time, is_step=not self._in_snapshot and not isinstance(record, inputs.Settled))
        self.steps += not self._in_snapshot
        self._inputs += not self._in_snapshot
        if isinstance(record, records.Configured | records.Registering):
            self._settings[type(record)] = record
        elif isinstance(record, records.Seen) and record.object == records.GONE:
            self._objects.pop((record.kind, record.key), None)
        elif isinstance(record, records.Seen) and (record.source == "watch" or self._in_snapshot):
            self._objects[record.kind, record.key] = record

    def _run_again(self, rerun: Rerun, record: records.Record) -> records.Outcome | None:
        """Gives the rerun's own version of an outcome."""
        if not isinstance(record, inputs.Input):
            replayed = rerun.outcomes.popleft() if rerun.outcomes else None
            if str(replayed) != str(record):
                raise Mismatch(f"the journal has {record}, and the replay has {replayed or 'nothing'}")
            return replayed
        if rerun.outcomes and not isinstance(record, inputs.Settled):
            raise Mismatch(f"the replay has {rerun.outcomes[0]}, and the journal does not")
        # Only in format 1 did the live cache start over from the snapshot.
        if self._in_snapshot and not self._format1:
            return None
        try:
            rerun.feed(record)
        except Mismatch:
            raise
        except Exception as error:
            raise Mismatch(f"the input {type(record).__name__} fails with {error!r}") from error
        if self._in_snapshot:
            rerun.outcomes.clear()
        return None

    def _diverge(self, divergence: Divergence) -> None:
        """Another release is expected to decide differently. This one must repeat itself."""
        if (self._header.release, self._header.format) == (__version__, records.FORMAT):
            self.divergence = divergence
            raise _Stop
        self._rerun = None
        self._note(
            f"another release wrote {divergence.segment}, and this one differs from it at step {divergence.step} "
            f"({divergence.cause}), so from there it is read but not run again"
        )

    def _add_to_history(self, moved: records.Moved, replayed: records.Outcome | None) -> None:
        if self._format1:
            moved = self._format1.complete(moved)
            moved = replayed if isinstance(replayed, records.Moved) else moved
        with suppress(KeyError):  # a kind of object that only a later release has
            self.history.record(
                Transition(moved.kind, moved.name, moved.event, moved.source, moved.target, moved.cause)
            )

    def _note(self, note: str) -> None:
        self.notes += [] if note in self.notes else [note]

    def _advance(self, time: float, *, is_step: bool) -> None:
        if is_step and (_checked(time) > self._until or (self.segments and self.steps >= self._last_step)):
            raise _Stop
        self.now = _checked(time)


def _checked(time: float) -> float:
    if not 0 <= time < LATEST_TIME:
        raise Damage(f"{time} is not a time")
    return time
