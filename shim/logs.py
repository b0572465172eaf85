"""Logging through structlog, one line a record, on standard error."""

import json
import logging
import os
import sys
import time
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict

from shim.model.text import printable

_encode = msgspec.json.Encoder(enc_hook=str).encode
_threshold = logging.INFO
_LEVELS = {name.lower(): number for name, number in logging.getLevelNamesMapping().items()}


def configure(level: str | None, *, as_json: bool) -> None:
    """A record's text is under `message`, which leaves `event` to the state machines: they pass it as `_event`."""
    set_level(level)
    # gRPC's C library writes lines of its own about failures that it also reports to its caller.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    structlog.configure(
        processors=[_stamp, _as_json if as_json else _as_text],
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


def set_level(level: str | None) -> None:
    global _threshold
    _threshold = _LEVELS[(level or "info").lower()]


def _stamp(logger: Any, level: str, record: EventDict) -> EventDict:
    if _LEVELS[level] < _threshold:
        raise structlog.DropEvent
    if "exc_info" in record:
        record = structlog.processors.format_exc_info(logger, level, record)
    seconds, fraction = divmod(time.time(), 1)
    stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{int(fraction * 1000):03d}Z"
    head = {"time": stamp, "level": level, "message": record.pop("event")}
    return head | {key.removeprefix("_"): value for key, value in record.items()}


def _as_json(_logger: Any, _level: str, record: EventDict) -> str:
    return _json(record)


def _as_text(_logger: Any, level: str, record: EventDict) -> str:
    trace = record.pop("exception", "")
    del record["level"]
    head = f"{record.pop('time')} {level:<7} {record.pop('message')}"
    line = printable(" ".join([head, *[f"{key}={_quoted(str(value))}" for key, value in record.items()]]))
    return "\n    ".join([line, *map(printable, trace.splitlines())])


def _quoted(text: str) -> str:
    return _json(text) if " " in text or '"' in text or not text else text


def _json(value: object) -> str:
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:  # a file name need not be valid Unicode
        return json.dumps(value, default=str)
