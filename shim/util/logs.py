"""Logging through structlog, one line a record, on standard error."""

import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import starmap
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict

from shim.util.text import printable

_encode = msgspec.json.Encoder(enc_hook=str).encode
_threshold = logging.INFO
_json_format = False
_call_soon: Callable[[Callable[[], None]], object] | None = None
_transitions: list[tuple[int, str, str, str, str, str]] = []  # not yet written
_LEVELS = {name.lower(): number for name, number in logging.getLevelNamesMapping().items()}


def configure(level: str | None, *, as_json: bool, adjustable: bool = True) -> None:
    """A record's text is under `message`, which leaves the key `event` to the state machines.

    Unless it is `adjustable`, `set_level` cannot lower the level later, and records below it cost nothing.
    """
    global _json_format
    _json_format = as_json
    set_level(level)
    # gRPC's C library writes lines of its own about failures that it also reports to its caller.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    structlog.configure(
        processors=[_admit, _as_json if as_json else _as_text],
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG if adjustable else _threshold),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


def level() -> str:
    return str(logging.getLevelName(_threshold)).lower()


def set_level(level: str | None) -> None:
    global _threshold
    _threshold = _LEVELS[(level or "info").lower()]


def transition(subject: str, event: str, source: str, target: str, cause: str) -> None:
    """A record like any other. Every pod has five, so they bypass structlog, which takes four times as long."""
    if _threshold > logging.INFO:
        return
    _transitions.append((_millis(), subject, event, source, target, cause))
    if _call_soon is None:
        _write_transitions()
    elif len(_transitions) == 1:
        _call_soon(_write_transitions)


@contextmanager
def batching_transitions(call_soon: Callable[[Callable[[], None]], object]) -> Iterator[None]:
    """Those of one turn of an event loop are written together. Any other record takes them along at once."""
    global _call_soon
    _call_soon = call_soon
    try:
        yield
    finally:
        _call_soon = None
        _write_transitions()


def _write_transitions() -> None:
    global _transitions
    waiting, _transitions = _transitions, []
    if waiting:
        sys.stderr.write("".join(starmap(_transition_line, waiting)))


def _transition_line(millis: int, subject: str, event: str, source: str, target: str, cause: str) -> str:
    if _json_format:
        head = {"time": _spell(millis), "level": "info", "message": "transition"}
        return _json({**head, "object": subject, "event": event, "from": source, "to": target, "cause": cause}) + "\n"
    fields = f"object={_quoted(subject)} event={event} from={source} to={target} cause={_quoted(cause)}"
    return printable(f"{_spell(millis)} info    transition {fields}") + "\n"


def _admit(logger: Any, level: str, record: EventDict) -> EventDict:
    if _LEVELS[level] < _threshold:
        raise structlog.DropEvent
    _write_transitions()
    return structlog.processors.format_exc_info(logger, level, record) if "exc_info" in record else record


def _as_json(_logger: Any, level: str, record: EventDict) -> str:
    head = {"time": _spell(_millis()), "level": level, "message": record.pop("event")}
    return _json(head | dict(record))


def _as_text(_logger: Any, level: str, record: EventDict) -> str:
    trace = record.pop("exception", "")
    line = f"{_spell(_millis())} {level:<7} {record.pop('event')}"
    for key, value in record.items():
        line += f" {key}={_quoted(str(value))}"
    line = printable(line)
    return "\n    ".join([line, *map(printable, trace.splitlines())]) if trace else line


def _quoted(text: str) -> str:
    return _json(text) if " " in text or '"' in text or not text else text


def _millis() -> int:
    return time.time_ns() // 1_000_000


@lru_cache(maxsize=1)
def _spell(millis: int) -> str:
    return time.strftime(f"%Y-%m-%dT%H:%M:%S.{millis % 1000:03d}Z", time.gmtime(millis // 1000))


def _json(value: object) -> str:
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:  # a file name need not be valid Unicode
        return json.dumps(value, default=str)
