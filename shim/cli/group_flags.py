"""Flags of the commands that scale node groups. `shim.autoscale.config.load_config` takes their values."""

from pathlib import Path
from typing import Annotated

import typer

from shim.autoscale.mcm.deletions import DeletionFormat

_PANEL = "Node groups"

NodesFlag = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MIN:MAX:NAMESPACE.NAME",
        help="A MachineDeployment to scale, and its bounds. Repeat it for more.",
        envvar="YKSHIM_NODES",
        rich_help_panel=_PANEL,
    ),
]
NodeGroupsFlag = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="What each group's nodes reserve, and their DRA devices.",
        envvar="YKSHIM_NODE_GROUPS",
        rich_help_panel=_PANEL,
    ),
]
ControlKubeconfigFlag = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="The cluster that holds the MachineDeployments.",
        envvar="YKSHIM_CONTROL_KUBECONFIG",
        show_default="the same cluster",
        rich_help_panel=_PANEL,
    ),
]
DeletionFormatFlag = Annotated[
    DeletionFormat,
    typer.Option(
        help="How machines are named for deletion. MCM takes names from v0.56, and timestamped ones from v0.61.3.",
        envvar="YKSHIM_DELETION_FORMAT",
        rich_help_panel=_PANEL,
    ),
]
