"""Durations as Go spells them, such as `1h30m`, and seconds since the epoch as RFC 3339 does in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from fractions import Fraction

from shim.model.quantity import INT64_MAX, MAX_LENGTH, NANO

_UNIT_NANOS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": NANO,
    "m": 60 * NANO,
    "h": 3600 * NANO,
}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNIT_NANOS)})")
_FORM = re.compile(rf"[-+]?(?:0|(?:{_TERM.pattern})+)")
_LATEST = datetime.max.replace(tzinfo=UTC, microsecond=0).timestamp()


def parse_duration(text: str) -> float:
    """The duration in seconds."""
    if len(text) > MAX_LENGTH or not _FORM.fullmatch(text):
        raise ValueError(f"{text[:MAX_LENGTH]!r} is not a duration such as 30s, 5m or 1h30m")
    nanos = sum(int(Fraction(number) * _UNIT_NANOS[unit]) for number, unit in _TERM.findall(text))
    if nanos > INT64_MAX:
        raise ValueError(f"{text!r} is longer than the longest duration, about 292 years")
    return (-nanos if text.startswith("-") else nanos) / NANO


def parse_time(value: str | float) -> float:
    """A number of seconds or a duration, of up to ten years. Raises ValueError."""
    try:
        amount = float(value)
    except ValueError:
        amount = parse_duration(str(value).strip())
    except OverflowError:
        amount = float("inf")
    if not 0 <= amount <= 10 * 365 * 24 * 3600:
        raise ValueError(f"{str(value)[:40]} is not between 0 and ten years")
    return amount


def spell_time(seconds: float) -> str:
    for unit, size, smaller, part in (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        whole, rest = divmod(round(seconds), size)
        if whole:
            return f"{whole}{unit}" + (f"{rest // part}{smaller}" if rest >= part else "")
    return f"{round(seconds)}s"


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
