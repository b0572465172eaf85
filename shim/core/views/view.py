"""What a view is: a generator of JSON records, which takes the core and then its arguments by name.

The core may go on at every `yield`. So a view loops over copies of collections, skips what has gone by its turn, and
never yields inside a dry run. It yields None to let the core go on without giving a record.
"""

from collections.abc import Callable, Iterable

import msgspec

from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.simulation.query import NotFound, Records, Work

View = Callable[..., Records]


def named_partition(core: Core, name: str) -> Partition:
    if not core.partition.is_named(name):
        raise NotFound("Partition not found")
    return core.partition


def encoded(records: Iterable[object]) -> Work[list[msgspec.Raw]]:
    """A long list to go inside one record, encoded bit by bit."""
    parts = []
    for record in records:
        if record is not None:
            parts.append(msgspec.Raw(msgspec.json.encode(record)))
        yield None
    return parts
