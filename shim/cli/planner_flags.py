"""Flags of the planner of node groups."""

from typing import Annotated

from shim.cli.flags import NODE_GROUPS, duration_option, option, size_option, switch_option

DryRunFlag = Annotated[
    bool,
    switch_option(
        "--scale-dry-run",
        "Log the decisions about node groups, and carry none out.",
        "YKSHIM_SCALE_DRY_RUN",
        NODE_GROUPS,
    ),
]
ScaleDownFlag = Annotated[bool, option("Remove the nodes that are unneeded.", "YKSHIM_SCALE_DOWN", NODE_GROUPS)]
UnneededTimeFlag = Annotated[
    float,
    duration_option("How long a node must be unneeded before it goes.", "YKSHIM_SCALE_DOWN_UNNEEDED_TIME", NODE_GROUPS),
]
DelayAfterAddFlag = Annotated[
    float, duration_option("How long no node goes after a scale-up.", "YKSHIM_SCALE_DOWN_DELAY_AFTER_ADD", NODE_GROUPS)
]
MaxNodesFlag = Annotated[
    int | None, option("Grow the cluster to no more nodes.", "YKSHIM_MAX_NODES_TOTAL", NODE_GROUPS, metavar="N", min=0)
]
MaxCoresFlag = Annotated[
    int | None, option("Grow the cluster to no more cores.", "YKSHIM_MAX_CORES_TOTAL", NODE_GROUPS, metavar="N", min=0)
]
MaxMemoryFlag = Annotated[
    int | None, size_option("Grow the cluster to no more memory, as in 4Ti.", "YKSHIM_MAX_MEMORY_TOTAL", NODE_GROUPS)
]
MaxGpusFlag = Annotated[
    int | None, option("Grow the cluster to no more GPUs.", "YKSHIM_MAX_GPUS_TOTAL", NODE_GROUPS, metavar="N", min=0)
]


def limits(nodes: int | None, cores: int | None, memory: int | None, gpus: int | None) -> dict[str, int]:
    """In the names and units of the planner's policy."""
    from shim.autoscale.planner.policy import CORES, GPUS, MEMORY, NODES

    given = {NODES: nodes, CORES: cores and 1000 * cores, MEMORY: memory, GPUS: gpus}
    return {name: limit for name, limit in given.items() if limit is not None}
