"""Flags of the commands that scale node groups. `shim.autoscale.config.load_config` takes their values."""

from pathlib import Path
from typing import Annotated

from shim.autoscale.mcm.deletions import DeletionFormat
from shim.cli.flags import NODE_GROUPS, option

NodesFlag = Annotated[
    list[str] | None,
    option(
        "A MachineDeployment to scale, and its bounds. May be repeated.",
        "YKSHIM_NODES",
        NODE_GROUPS,
        metavar="MIN:MAX:NAMESPACE.NAME",
    ),
]
NodeGroupsFlag = Annotated[
    Path | None,
    option(
        "What each group's nodes reserve, and their DRA devices.", "YKSHIM_NODE_GROUPS", NODE_GROUPS, metavar="FILE"
    ),
]
ControlKubeconfigFlag = Annotated[
    str | None,
    option(
        "The cluster that holds the MachineDeployments.",
        "YKSHIM_CONTROL_KUBECONFIG",
        NODE_GROUPS,
        metavar="FILE",
        show_default="the same cluster",
    ),
]
DeletionFormatFlag = Annotated[
    DeletionFormat,
    option(
        "How machines are named for deletion. MCM takes names from v0.56, and timestamped ones from v0.61.3.",
        "YKSHIM_DELETION_FORMAT",
        NODE_GROUPS,
    ),
]
