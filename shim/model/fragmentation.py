"""How much of the free GPUs is of any use, on one node and on many."""

from collections.abc import Collection

from shim.model.meta import Slim

FRAGMENTATION_QUERY = "fragmentation"


class NodeGpus(Slim, frozen=True, omit_defaults=False):
    """In GPUs. One that is reserved, tainted or on a node that takes no pods, is not free."""

    total: int
    free: float = 0.0  # with the unused parts of shared and partitioned ones
    stranded: float = 0.0  # free, but of no use to any of the usual shapes of pods
    largest_pod: int = 0  # the wholly free ones that the node's other resources would feed
    whole_free: bool = False


class LargestJob(Slim, frozen=True, omit_defaults=False):
    pods: int
    gpus_per_pod: int


class Fragmentation(Slim, frozen=True, omit_defaults=False):
    gpu_nodes: int
    whole_free_nodes: int
    gpus: int
    free_gpus: float
    stranded_gpus: float
    largest_job: LargestJob

    @classmethod
    def of(cls, nodes: Collection[NodeGpus]) -> "Fragmentation":
        largest = max((node.largest_pod for node in nodes), default=0)
        return cls(
            len(nodes),
            sum(node.whole_free for node in nodes),
            sum(node.total for node in nodes),
            round(sum(node.free for node in nodes), 3),
            round(sum(node.stranded for node in nodes), 3),
            LargestJob(sum(0 < node.largest_pod == largest for node in nodes), largest),
        )
