"""Kubernetes objects, passed to the plugins that read them."""

import msgspec

from shim.core.partition import Partition
from shim.core.plugins.plugin import Plugin
from shim.core.state.budgets import Budgets
from si_proto import sync_pb2


def apply_object(partition: Partition, message: sync_pb2.Object) -> None:
    """An object that cannot be read leaves the last good version in place."""
    readers: list[Plugin | Budgets] = [*partition.framework.plugins, partition.budgets]
    for plugin in readers:
        if model := plugin.kinds.get(message.kind):
            try:
                current = msgspec.json.decode(message.json, type=model) if message.json else None
                plugin.apply(message.key, message.kind, current)
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                partition.outbox.refuse(f"{message.kind} {message.key} cannot be read: {error}")
