"""Seconds since the epoch, as RFC 3339 spells them in UTC."""

from datetime import UTC, datetime

_LATEST = datetime.max.replace(tzinfo=UTC, microsecond=0).timestamp()


def rfc3339(seconds: float) -> str:
    """To the second, as in Kubernetes' objects."""
    return datetime.fromtimestamp(min(seconds, _LATEST), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def rfc3339_millis(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
