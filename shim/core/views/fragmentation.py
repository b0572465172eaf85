"""Each node's free and stranded GPUs."""

from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.plugins.packing.fragmentation import node_gpus
from shim.core.simulation.query import Records, Work
from shim.model.fragmentation import FRAGMENTATION_QUERY, NodeGpus

NODES_PER_STEP = 128


def gpus_by_node(partition: Partition) -> Work[dict[str, NodeGpus]]:
    """Only the nodes that have some."""
    packing, by_name, found = partition.framework.packing, partition.nodes.by_name, {}
    names = sorted(by_name) if packing.supply.exists() else []
    for start in range(0, len(names), NODES_PER_STEP):
        found.update(node_gpus(packing, [by_name[name] for name in names[start:][:NODES_PER_STEP] if name in by_name]))
        yield None
    return found


def fragmentation(core: Core) -> Records:
    """Each record is a node's name and its figures."""
    yield from (yield from gpus_by_node(core.partition)).items()


VIEWS = {FRAGMENTATION_QUERY: fragmentation}
