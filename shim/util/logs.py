"""Logging through structlog, one line a record, on standard error."""

import json
import logging
import os
import sys
import time
from functools import lru_cache
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict

from shim.util.text import printable

_encode = msgspec.json.Encoder(enc_hook=str).encode
_QUOTE = '"'
_threshold = logging.INFO
_LEVELS = {name.lower(): number for name, number in logging.getLevelNamesMapping().items()}


def configure(level: str | None, *, as_json: bool, adjustable: bool = True) -> None:
    """A record's text is under `message`, which leaves `event` to the state machines: they pass it as `_event`.

    Unless it is `adjustable`, `set_level` cannot lower the level later, and records below it cost nothing.
    """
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


def _admit(logger: Any, level: str, record: EventDict) -> EventDict:
    if _LEVELS[level] < _threshold:
        raise structlog.DropEvent
    return structlog.processors.format_exc_info(logger, level, record) if "exc_info" in record else record


def _as_json(_logger: Any, level: str, record: EventDict) -> str:
    head = {"time": _now(), "level": level, "message": record.pop("event")}
    return _json(head | {key.removeprefix("_"): value for key, value in record.items()})


def _as_text(_logger: Any, level: str, record: EventDict) -> str:
    trace = record.pop("exception", "")
    line = f"{_now()} {level:<7} {record.pop('event')}"
    for key, value in record.items():
        text = str(value)
        line += f" {key.removeprefix('_')}={_json(text) if ' ' in text or _QUOTE in text or not text else text}"
    line = printable(line)
    return "\n    ".join([line, *map(printable, trace.splitlines())]) if trace else line


def _now() -> str:
    seconds, millis = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_spell_second(seconds)}.{millis:03d}Z"


@lru_cache(maxsize=1)
def _spell_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def _json(value: object) -> str:
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:  # a file name need not be valid Unicode
        return json.dumps(value, default=str)
