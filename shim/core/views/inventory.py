"""What the core has been sent and still has, for the drift audit."""

from collections.abc import Iterator

from shim.core.machine import Core
from shim.core.simulation.query import Records
from shim.core.state.asks import Ask
from shim.core.state.nodes import Node, Readiness
from shim.core.state.reservations import used
from shim.model import fingerprints
from shim.model.fingerprints import ABSENT, NODE, POD, USAGE


def inventory(core: Core, only: list[tuple[str, str]] | None = None) -> Records:
    """Records of kind, key and fingerprint."""
    for kind, key in _everything(core) if only is None else only:
        yield kind, key, _fingerprint(core, kind, key)


def applied(core: Core) -> Records:
    yield core.registration, core.sequence


def _everything(core: Core) -> Iterator[tuple[str, str]]:
    partition = core.partition
    yield from ((kind, name) for name in list(partition.nodes.by_name) for kind in (NODE, USAGE))
    yield from ((POD, uid) for uid in list(partition.asks))
    yield from list(core.checksums)


def _fingerprint(core: Core, kind: str, key: str) -> str:
    partition = core.partition
    if kind == POD:
        return _of_ask(partition.asks.get(key))
    if kind in (NODE, USAGE):
        node = partition.nodes.by_name.get(key)
        return ABSENT if node is None else _of_node(node) if kind == NODE else _usage(node)
    checksum = core.checksums.get((kind, key))
    return ABSENT if checksum is None else fingerprints.of_content(checksum)


def _of_ask(ask: Ask | None) -> str:
    if ask is None or ask.reservation:
        return ABSENT
    node = ask.node.name if ask.node else ""
    return fingerprints.of_pod(node, ask.resources, ask.labels, ask.rules_json, ask.terminating)


def _of_node(node: Node) -> str:
    facts = node.facts
    ready = facts.readiness is Readiness.READY
    return fingerprints.of_node(facts.uid, node.capacity, facts.labels, facts.taints, node.open, facts.cordoned, ready)


def _usage(node: Node) -> str:
    """The running sum, less what the core reserves of its own accord."""
    return fingerprints.of_amounts(used(node.used, node.reserved))


VIEWS = {"inventory": inventory, "applied": applied}
