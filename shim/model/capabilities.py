"""What this release can say over the wire. A core of another release would silently drop what it does not know.

The names are worked out from the definitions, so a new field cannot be forgotten here.
"""

from collections.abc import Iterator

from msgspec import inspect

from shim.model import budgets, devices, volumes
from shim.model.rules import PodRules
from si_proto import extensions_pb2, sync_pb2

_SENT = (
    extensions_pb2.Options,
    extensions_pb2.NodeFacts,
    extensions_pb2.AskFacts,
    extensions_pb2.GangProgress,
    sync_pb2.SyncRequest,
)


def capabilities() -> list[str]:
    """Such as `AskFacts.time_limit`, `rules.tolerations.key` and `objects.ResourceSlice`."""
    fields = [f"{message.DESCRIPTOR.name}.{field.name}" for message in _SENT for field in message.DESCRIPTOR.fields]
    kinds = [f"objects.{kind}" for kind in (*budgets.KINDS, *devices.KINDS, *volumes.KINDS)]
    return [*fields, *_keys("rules", inspect.type_info(PodRules)), *kinds]


def _keys(path: str, shape: inspect.Type) -> Iterator[str]:
    if isinstance(shape, inspect.StructType):
        for field in shape.fields:
            yield f"{path}.{field.encode_name}"
            yield from _keys(f"{path}.{field.encode_name}", field.type)
    elif isinstance(shape, inspect.UnionType):
        for alternative in shape.types:
            yield from _keys(path, alternative)
    elif isinstance(shape, inspect.CollectionType):
        yield from _keys(path, shape.item_type)
