"""Flags of the planner of node groups, and the policy that they make."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from shim.cli.flags import NODE_GROUPS, option

if TYPE_CHECKING:
    from shim.autoscale.planner.policy import Policy

T = TypeVar("T", int, float)

DEFAULT_WAIT = "10m"

DryRunFlag = Annotated[
    bool, option("Log the decisions about node groups, and carry none out.", "YKSHIM_SCALE_DRY_RUN", NODE_GROUPS)
]
ScaleDownFlag = Annotated[bool, option("Remove the nodes that are unneeded.", "YKSHIM_SCALE_DOWN", NODE_GROUPS)]
UnneededTimeFlag = Annotated[
    str,
    option(
        "How long a node must be unneeded before it goes.",
        "YKSHIM_SCALE_DOWN_UNNEEDED_TIME",
        NODE_GROUPS,
        metavar="DURATION",
    ),
]
DelayAfterAddFlag = Annotated[
    str,
    option(
        "How long no node goes after a scale-up.", "YKSHIM_SCALE_DOWN_DELAY_AFTER_ADD", NODE_GROUPS, metavar="DURATION"
    ),
]
MaxNodesFlag = Annotated[
    int | None, option("Grow the cluster to no more nodes.", "YKSHIM_MAX_NODES_TOTAL", NODE_GROUPS, metavar="N", min=0)
]
MaxCoresFlag = Annotated[
    int | None, option("Grow the cluster to no more cores.", "YKSHIM_MAX_CORES_TOTAL", NODE_GROUPS, metavar="N", min=0)
]
MaxMemoryFlag = Annotated[
    str | None,
    option(
        "Grow the cluster to no more memory, as in 4Ti.", "YKSHIM_MAX_MEMORY_TOTAL", NODE_GROUPS, metavar="QUANTITY"
    ),
]
MaxGpusFlag = Annotated[
    int | None, option("Grow the cluster to no more GPUs.", "YKSHIM_MAX_GPUS_TOTAL", NODE_GROUPS, metavar="N", min=0)
]


def policy(
    *,
    dry_run: bool,
    scale_down: bool,
    unneeded_time: str,
    delay_after_add: str,
    nodes: int | None,
    cores: int | None,
    memory: str | None,
    gpus: int | None,
) -> "Policy":
    from shim.autoscale.planner.policy import CORES, GPUS, MEMORY, NODES, Policy
    from shim.model.durations import parse_duration
    from shim.model.quantity import whole

    limits = {
        NODES: nodes,
        CORES: cores and 1000 * cores,
        MEMORY: None if memory is None else _read("--max-memory-total", memory, whole),
        GPUS: gpus,
    }
    return Policy(
        dry_run=dry_run,
        scale_down=scale_down,
        limits={name: limit for name, limit in limits.items() if limit is not None},
        unneeded_time=_read("--scale-down-unneeded-time", unneeded_time, parse_duration),
        delay_after_add=_read("--scale-down-delay-after-add", delay_after_add, parse_duration),
    )


def _read(flag: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        value = parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None
    if value < 0:
        raise typer.BadParameter("it must not be negative", param_hint=flag)
    return value
