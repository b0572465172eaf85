"""Seconds since the epoch, as RFC 3339 spells them in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from shim.model.durations import parse_duration

_LATEST = datetime.max.replace(tzinfo=UTC, microsecond=0).timestamp()


def parse_moment(text: str, now: float) -> float:
    """A time ago, which may begin with days, or a date and perhaps a time, by default in UTC. Raises ValueError."""
    with suppress(ValueError, OverflowError):
        if ago := re.fullmatch(r"(?:([0-9]{1,5})d)?([0-9.][^-:]*[a-z])?", text) if text else None:
            return now - int(ago[1] or 0) * 86_400 - parse_duration(ago[2] or "0")
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise ValueError(f"{text[:40]!r} is neither a time ago, such as 7d or 12h, nor a date, such as 2030-01-31")


def rfc3339(seconds: float) -> str:
    """To the second, as in Kubernetes' objects."""
    return datetime.fromtimestamp(min(seconds, _LATEST), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def rfc3339_millis(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
