"""How much of each node's free GPU is of any use. It reads what the packing score knows, and changes none of it."""

from typing import NamedTuple

import numpy as np

from shim.core.plugins.packing.plugin import Packing
from shim.core.plugins.packing.supply import ONE, Floats, Indexes
from shim.core.state.nodes import NodeTable


class NodeGpus(NamedTuple):
    """In GPUs, by the position of the node among those that were asked about. What is reserved is not free."""

    total: Floats
    idle: Floats  # of which nothing is in use
    free: Floats  # with the unused parts of shared and partitioned ones
    stranded: Floats  # free, but of no use to any of the usual shapes
    largest_pod: Floats  # the idle ones that the node's other resources would feed


def node_gpus(packing: Packing, indexes: Indexes) -> NodeGpus:
    supply = packing.supply
    supply.follow()
    counted, idle = supply.accelerators[indexes] > 0, supply.idle[indexes]
    left = supply.left[indexes] * counted
    free = left.sum(axis=1) / ONE
    if not (packing.workload.shapes and len(indexes)):
        return NodeGpus(supply.total[indexes], idle, free, np.zeros_like(free), idle)
    scorer = packing.scorer()
    usable, fed = scorer.measure.reach(scorer.node_states(indexes), scorer.resources(NodeTable.size, indexes), counted)
    # Shares are rounded to millionths, which must not show as stranded.
    stranded = np.round((left - usable).sum(axis=1) / ONE, 3)
    return NodeGpus(supply.total[indexes], idle, free, stranded, np.minimum(idle, np.floor(fed / ONE + 1e-3)))
