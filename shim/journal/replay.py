"""Runs a journal again, and holds each transition and decision against the recorded one."""

import math
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from shim.cache.history import History
from shim.journal import records
from shim.journal.segments import Damage, find_segments, read_segment
from shim.journal.stage import Mismatch, Stage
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
        self.stage: Stage | None = None
        self.notes: list[str] = []
        self.divergence: Divergence | None = None

    def run(self, source: Path) -> None:
        """`source` is a journal's folder, or one segment."""
        try:
            paths = list(find_segments(source).values()) if source.is_dir() else [source]
            for path in paths:
                if not self._run_segment(path):
                    break
        except OSError as error:
            raise UserError(f"cannot read {error.filename or source}: {error.strerror}") from None
        if not self.stage:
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

    def _run_segment(self, path: Path) -> bool:
        """False if the replay ends in it."""
        stream = read_segment(path)
        try:
            stage = self._begin(next(stream, None))
            for record in stream:
                if isinstance(record, records.Input):
                    self._feed(stage, record)
                else:
                    self._check(stage, record)
        except Damage as damage:
            self.notes.append(f"{path.name}: {damage}")
        except Mismatch as mismatch:
            self.divergence = Divergence(path.name, self.steps, rfc3339_millis(self.now), str(mismatch))
            return False
        except _Stop:
            return False
        return True

    def _begin(self, header: records.Record | None) -> Stage:
        if not isinstance(header, records.Header):
            raise Damage("it has no header")
        if header.time > self._until and not self.stage:
            raise UserError(f"the journal begins only at {rfc3339_millis(_checked(header.time))}")
        self._advance(header.time, is_step=True)
        self.began, self.segments = self.began or header.time, self.segments + 1
        note = "the core was remote, so its decisions are taken as recorded and only the cache is run again"
        self.notes += [note] if header.core == "remote" and note not in self.notes else []
        self.stage = Stage(header, self.history.record)
        return self.stage

    def _feed(self, stage: Stage, record: records.Input) -> None:
        # A decision can be settled in the midst of another input, and that brings no outcome of its own.
        if stage.outcomes and not isinstance(record, records.Settled):
            raise Mismatch(f"the replay has {stage.outcomes[0]}, and the journal does not")
        self._advance(record.time, is_step=not stage.in_snapshot and not stage.outcomes)
        self.steps += not stage.in_snapshot
        try:
            stage.feed(record)
        except Mismatch:
            raise
        except Exception as error:
            raise Mismatch(f"the input {type(record).__name__} fails with {error!r}") from error

    def _check(self, stage: Stage, recorded: records.Record) -> None:
        replayed = stage.outcomes.popleft() if stage.outcomes else None
        if replayed != recorded:
            raise Mismatch(f"the journal has {recorded}, and the replay has {replayed or 'nothing'}")
        self.outcomes[type(recorded)] += 1

    def _advance(self, time: float, *, is_step: bool) -> None:
        if is_step and (_checked(time) > self._until or (self.stage and self.steps >= self._last_step)):
            raise _Stop
        self.now = _checked(time)


def _checked(time: float) -> float:
    if not 0 <= time < LATEST_TIME:
        raise Damage(f"{time} is not a time")
    return time
