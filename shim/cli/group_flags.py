"""Flags of the commands that scale node groups."""

from pathlib import Path
from typing import Annotated

from shim.autoscale.mcm.deletions import DeletionFormat
from shim.cli.flags import NODE_GROUPS, duration_option, option, size_option, switch_option

NodesFlag = Annotated[
    list[str] | None,
    option(
        "A MachineDeployment to scale, with its minimum and maximum size. May be repeated.",
        "YKSHIM_NODES",
        NODE_GROUPS,
        metavar="MIN:MAX:NAMESPACE.NAME",
    ),
]
NodeGroupsFlag = Annotated[
    Path | None,
    option(
        "File with each group's reserved resources and DRA devices.", "YKSHIM_NODE_GROUPS", NODE_GROUPS, metavar="FILE"
    ),
]
ControlKubeconfigFlag = Annotated[
    str | None,
    option(
        "Kubeconfig of the cluster that has the MachineDeployments.",
        "YKSHIM_CONTROL_KUBECONFIG",
        NODE_GROUPS,
        metavar="FILE",
        show_default="the same cluster",
    ),
]
DeletionFormatFlag = Annotated[
    DeletionFormat,
    option(
        "Format of machine-controller-manager's deletion annotation: names needs v0.56, timestamped needs v0.61.3.",
        "YKSHIM_DELETION_FORMAT",
        NODE_GROUPS,
    ),
]
DryRunFlag = Annotated[
    bool,
    switch_option(
        "--scale-dry-run",
        "Log scaling decisions without carrying them out.",
        "YKSHIM_SCALE_DRY_RUN",
        NODE_GROUPS,
    ),
]
ScaleDownFlag = Annotated[bool, option("Remove unneeded nodes.", "YKSHIM_SCALE_DOWN", NODE_GROUPS)]
UnneededTimeFlag = Annotated[
    float,
    duration_option(
        "How long a node must be unneeded before it is removed.", "YKSHIM_SCALE_DOWN_UNNEEDED_TIME", NODE_GROUPS
    ),
]
DelayAfterAddFlag = Annotated[
    float,
    duration_option(
        "How long to wait after a scale-up before removing nodes.", "YKSHIM_SCALE_DOWN_DELAY_AFTER_ADD", NODE_GROUPS
    ),
]
MaxNodesFlag = Annotated[
    int | None,
    option("Maximum number of nodes in the cluster.", "YKSHIM_MAX_NODES_TOTAL", NODE_GROUPS, metavar="N", min=0),
]
MaxCoresFlag = Annotated[
    int | None,
    option("Maximum number of CPU cores in the cluster.", "YKSHIM_MAX_CORES_TOTAL", NODE_GROUPS, metavar="N", min=0),
]
MaxMemoryFlag = Annotated[
    int | None, size_option("Maximum memory in the cluster, such as 4Ti.", "YKSHIM_MAX_MEMORY_TOTAL", NODE_GROUPS)
]
MaxGpusFlag = Annotated[
    int | None,
    option("Maximum number of GPUs in the cluster.", "YKSHIM_MAX_GPUS_TOTAL", NODE_GROUPS, metavar="N", min=0),
]


def limits(nodes: int | None, cores: int | None, memory: int | None, gpus: int | None) -> dict[str, int]:
    """In the names and units of the planner's policy."""
    from shim.autoscale.planner.policy import CORES, GPUS, MEMORY, NODES

    given = {NODES: nodes, CORES: cores and 1000 * cores, MEMORY: memory, GPUS: gpus}
    return {name: limit for name, limit in given.items() if limit is not None}
