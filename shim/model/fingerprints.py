"""Short descriptions by which the audit compares what the cache and the core have. Equal things give equal text."""

import re
import zlib
from collections.abc import Iterable, Mapping

from shim.model.resources import Resources
from shim.model.selectors import Taint

NODE, POD, USAGE = "Node", "Pod", "NodeUsage"
ABSENT = "nothing"

_VERSION = re.compile(rb'"resourceVersion":"[^"]*"')


def of_node(uid: str, capacity: Resources, labels: Mapping[str, str], taints: Iterable[Taint], *flags: bool) -> str:
    """`flags` say whether it is open, cordoned and ready."""
    standing = "".join(f", {word}" for word, flag in zip(("open", "cordoned", "ready"), flags, strict=True) if flag)
    return f"{uid} with {of_amounts(capacity)}{standing}, labels and taints {_digest(labels, *map(str, taints))}"


def of_pod(node: str, size: Resources, labels: Mapping[str, str], rules: bytes, terminating: bool) -> str:
    place = ("terminating " if terminating else "") + (f"on {node}" if node else "waiting")
    return f"{place} with {of_amounts(size)}, labels and rules {_digest(labels, rules)}"


def of_amounts(amounts: Resources) -> str:
    return " ".join([f"{name}={amount}" for name, amount in sorted(amounts.items()) if amount]) or ABSENT


def of_content(checksum: int) -> str:
    return f"content {checksum:08x}"


def checksum(json: bytes) -> int:
    """Without the version, as a new version alone is not sent to the core."""
    return zlib.crc32(_VERSION.sub(b"", json, count=1))


def _digest(labels: Mapping[str, str], *rest: object) -> str:
    return f"{zlib.crc32(repr((sorted(labels.items()), rest)).encode()):08x}"
