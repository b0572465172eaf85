"""What an audit finds."""

from typing import Literal

import msgspec

Side = Literal["cache", "core"]


class Difference(msgspec.Struct):
    where: Side  # the cache is held against the API server, and the core against the cache
    kind: str
    name: str
    expected: str
    found: str
    repaired: bool = False
