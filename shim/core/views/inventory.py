"""What the core has been told and still has, for the drift audit."""

from collections.abc import Iterator

from shim.core.machine import Core
from shim.core.simulation.query import Records
from shim.core.state.asks import Ask
from shim.core.state.nodes import Node, Readiness
from shim.model import likeness
from shim.model.resources import add_into


def inventory(core: Core, only: list[tuple[str, str]] | None = None) -> Records:
    """Records of kind, key and likeness."""
    for kind, key in _everything(core) if only is None else only:
        yield kind, key, _likeness(core, kind, key)


def applied(core: Core) -> Records:
    yield core.registration, core.sequence


def _everything(core: Core) -> Iterator[tuple[str, str]]:
    partition = core.partition
    yield from ((kind, name) for name in list(partition.nodes.by_name) for kind in (likeness.NODE, likeness.USAGE))
    yield from ((likeness.POD, uid) for uid in list(partition.asks))
    yield from list(core.checksums)


def _likeness(core: Core, kind: str, key: str) -> str:
    partition = core.partition
    if kind == likeness.POD:
        return _of_ask(partition.asks.get(key))
    if kind in (likeness.NODE, likeness.USAGE):
        node = partition.nodes.by_name.get(key)
        return likeness.ABSENT if node is None else _of_node(node) if kind == likeness.NODE else _usage(node)
    checksum = core.checksums.get((kind, key))
    return likeness.ABSENT if checksum is None else likeness.of_content(checksum)


def _of_ask(ask: Ask | None) -> str:
    if ask is None or ask.reservation:
        return likeness.ABSENT
    node = ask.node.name if ask.node else ""
    return likeness.of_pod(node, ask.resources, ask.labels, ask.rules_json, ask.terminating)


def _of_node(node: Node) -> str:
    facts = node.facts
    ready = facts.readiness is Readiness.READY
    return likeness.of_node(facts.uid, node.capacity, facts.labels, facts.taints, node.open, facts.cordoned, ready)


def _usage(node: Node) -> str:
    """The running sum, less what the core reserves of its own accord."""
    used = dict(node.used)
    add_into(used, node.reserved, -1)
    return likeness.of_amounts(used)


VIEWS = {"inventory": inventory, "applied": applied}
