"""Changes that last until the end of a dry run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from shim.core.asks import Ask
from shim.core.nodes import Node
from shim.core.partition import Partition
from shim.core.placement.rule import Rule
from shim.model.meta import KubeObject

CORDON_TAINT = "node.kubernetes.io/unschedulable"


@contextmanager
def dry_run(partition: Partition) -> Iterator[None]:
    """The block must not yield to the scheduler. Dry runs nest."""
    with partition.backlog.undisturbed(), partition.ledger.trial():
        yield


def suppose(partition: Partition, target: object, **fields: object) -> None:
    for name, value in fields.items():
        partition.ledger.on_undo(partial(setattr, target, name, getattr(target, name)))
        setattr(target, name, value)


def suppose_tracked(partition: Partition, ask: Ask) -> Ask:
    """The rules must know no other ask with its key."""
    partition.placer.track(ask)
    partition.ledger.on_undo(partial(partition.placer.untrack, ask))
    return ask


def suppose_created(partition: Partition, rule: Rule, kind: str, created: KubeObject) -> None:
    """No such object may exist."""
    rule.apply(created.metadata.key, kind, created)
    partition.ledger.on_undo(partial(rule.apply, created.metadata.key, kind, None))


def suppose_cordoned(partition: Partition, node: Node, cordoned: bool) -> None:
    taints = tuple(taint for taint in node.facts.taints if cordoned or taint.key != CORDON_TAINT)
    partition.ledger.on_undo(partial(partition.nodes.describe, node, node.facts))
    partition.nodes.describe(node, replace(node.facts, cordoned=cordoned, taints=taints))
