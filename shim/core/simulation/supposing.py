"""Changes that last until the end of a dry run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from shim.core.partition import Partition
from shim.core.plugins.plugin import Plugin
from shim.core.state.asks import Ask
from shim.core.state.nodes import Node
from shim.model.meta import KubeObject

CORDON_TAINT = "node.kubernetes.io/unschedulable"


@contextmanager
def dry_run(partition: Partition) -> Iterator[None]:
    """The block must not yield to the scheduler. Dry runs nest."""
    with partition.backlog.undisturbed(), partition.transaction.checkpoint():
        yield


def suppose(partition: Partition, target: object, **fields: object) -> None:
    for name, value in fields.items():
        partition.transaction.on_undo(partial(setattr, target, name, getattr(target, name)))
        setattr(target, name, value)


def suppose_tracked(partition: Partition, ask: Ask) -> Ask:
    """The rules must know no other ask with its key."""
    partition.framework.track(ask)
    partition.transaction.on_undo(partial(partition.framework.untrack, ask))
    return ask


def suppose_created(partition: Partition, plugin: Plugin, kind: str, created: KubeObject) -> None:
    """No such object may exist."""
    plugin.apply(created.metadata.key, kind, created)
    partition.transaction.on_undo(partial(plugin.apply, created.metadata.key, kind, None))


def suppose_cordoned(partition: Partition, node: Node, cordoned: bool) -> None:
    taints = tuple(taint for taint in node.facts.taints if cordoned or taint.key != CORDON_TAINT)
    partition.transaction.on_undo(partial(partition.nodes.describe, node, node.facts))
    partition.nodes.describe(node, replace(node.facts, cordoned=cordoned, taints=taints))
