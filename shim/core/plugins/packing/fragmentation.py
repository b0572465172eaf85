"""How much of each node's free GPUs is of any use. It reads what the packing score knows, and changes none of it."""

import math

import numpy as np

from shim.core.plugins.packing.plugin import Packing
from shim.core.plugins.packing.supply import ONE
from shim.core.state.nodes import Node, NodeTable
from shim.model.fragmentation import NodeGpus

# Shares are rounded to millionths of a device, which must not show.
_DIGITS = 3


def node_gpus(packing: Packing, nodes: list[Node]) -> dict[str, NodeGpus]:
    """Of those of the nodes that have some."""
    supply = packing.supply
    supply.follow()
    nodes = [node for node in nodes if supply.total[node.index]]
    indexes = np.array([node.index for node in nodes], np.intp)
    counted, idle = supply.accelerators[indexes] > 0, supply.idle[indexes]
    for row, node in enumerate(nodes):
        resources, _, units = supply.hardware[node.index]
        for column, unit in enumerate(units, len(resources)):
            if counted[row, column] and all(device.taints for device in unit.devices):
                counted[row, column] = False
                idle[row] -= supply.left[node.index, column] // ONE
    left = usable = supply.left[indexes] * counted
    fed = np.full(len(nodes), np.inf)
    if nodes and packing.workload.shapes:
        scorer = packing.scorer()
        capacity = scorer.resources(NodeTable.size, indexes)
        usable, fed = scorer.measure.reach(scorer.node_rows(indexes), capacity, counted)
    amounts = np.round(np.array([left.sum(axis=1), (left - usable).sum(axis=1), fed]).T / ONE, _DIGITS).tolist()
    found = {}
    for node, (free, stranded, most), whole in zip(nodes, amounts, idle.tolist(), strict=True):
        total = int(supply.total[node.index])
        if node.takes_pods:
            found[node.name] = NodeGpus(total, free, stranded, math.floor(min(whole, most)), whole == total)
        else:
            found[node.name] = NodeGpus(total)
    return found
