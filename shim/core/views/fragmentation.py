"""Whole free nodes, stranded GPUs and the largest job that would fit now."""

from dataclasses import dataclass

import numpy as np

from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.plugins.packing.fragmentation import node_gpus
from shim.core.simulation.query import Record, Records, Work
from shim.core.state.nodes import Node, Readiness

NODES_PER_STEP = 128


@dataclass(frozen=True, slots=True)
class Gpus:
    """Of one node, as `NodeGpus` has them. Nothing is free on a node that takes no pods."""

    total: int
    idle: int = 0
    free: float = 0.0
    stranded: float = 0.0
    largest_pod: int = 0

    def record(self) -> Record:
        return {
            "total": self.total,
            "free": self.free,
            "stranded": self.stranded,
            "largestPod": self.largest_pod,
            "wholeFree": self.idle == self.total,
        }


@dataclass(frozen=True, slots=True)
class Summary:
    gpu_nodes: int
    whole_free_nodes: int
    gpus: int
    free_gpus: float
    stranded_gpus: float
    largest_pod: int  # in GPUs
    largest_pods: int  # how many of those


def gpus_by_node(partition: Partition) -> Work[dict[str, Gpus]]:
    """Only the nodes that have some."""
    packing, found = partition.framework.packing, {}
    names = sorted(partition.nodes.by_name) if packing.supply.exists() else []
    for start in range(0, len(names), NODES_PER_STEP):
        nodes = [*filter(None, map(partition.nodes.by_name.get, names[start : start + NODES_PER_STEP]))]
        columns = node_gpus(packing, np.array([node.index for node in nodes], np.intp))
        for node, (total, idle, free, stranded, largest) in zip(nodes, np.array(columns).T.tolist(), strict=True):
            if total:
                amounts = (int(idle), round(free, 3), stranded, int(largest)) if _takes_pods(node) else ()
                found[node.name] = Gpus(int(total), *amounts)
        yield None
    return found


def summarize(by_node: dict[str, Gpus]) -> Summary:
    nodes = by_node.values()
    largest = max((node.largest_pod for node in nodes), default=0)
    return Summary(
        len(nodes),
        sum(node.idle == node.total for node in nodes),
        sum(node.total for node in nodes),
        round(sum(node.free for node in nodes), 3),
        round(sum(node.stranded for node in nodes), 3),
        largest,
        sum(0 < node.largest_pod == largest for node in nodes),
    )


def fragmentation(core: Core) -> Records:
    """One record: the cluster's figures, and each node's."""
    by_node = yield from gpus_by_node(core.partition)
    total = summarize(by_node)
    yield {
        "summary": {
            "gpuNodes": total.gpu_nodes,
            "wholeFreeNodes": total.whole_free_nodes,
            "gpus": total.gpus,
            "freeGpus": total.free_gpus,
            "strandedGpus": total.stranded_gpus,
            "largestJob": {"pods": total.largest_pods, "gpusPerPod": total.largest_pod},
        },
        "nodes": {name: gpus.record() for name, gpus in by_node.items()},
    }


def _takes_pods(node: Node) -> bool:
    return node.open and not node.facts.cordoned and node.facts.readiness is Readiness.READY


VIEWS = {"fragmentation": fragmentation}
