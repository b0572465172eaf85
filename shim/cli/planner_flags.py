"""Flags of the planner of node groups, and the policy that they make."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from shim.autoscale.planner.policy import Policy

T = TypeVar("T", int, float)

DEFAULT_WAIT = "10m"


def _option(variable: str, help: str, **settings: Any) -> Any:
    return typer.Option(help=help, envvar=f"YKSHIM_{variable}", rich_help_panel="Node groups", **settings)


DryRunFlag = Annotated[bool, _option("SCALE_DRY_RUN", "Log the decisions about node groups, and carry none out.")]
ScaleDownFlag = Annotated[bool, _option("SCALE_DOWN", "Remove the nodes that are unneeded.")]
UnneededTimeFlag = Annotated[
    str, _option("SCALE_DOWN_UNNEEDED_TIME", "How long a node must be unneeded before it goes.", metavar="DURATION")
]
DelayAfterAddFlag = Annotated[
    str, _option("SCALE_DOWN_DELAY_AFTER_ADD", "How long no node goes after a scale-up.", metavar="DURATION")
]
MaxNodesFlag = Annotated[int | None, _option("MAX_NODES_TOTAL", "Grow the cluster to no more nodes.", min=0)]
MaxCoresFlag = Annotated[int | None, _option("MAX_CORES_TOTAL", "Grow the cluster to no more cores.", min=0)]
MaxMemoryFlag = Annotated[
    str | None, _option("MAX_MEMORY_TOTAL", "Grow the cluster to no more memory, as in 4Ti.", metavar="QUANTITY")
]
MaxGpusFlag = Annotated[int | None, _option("MAX_GPUS_TOTAL", "Grow the cluster to no more GPUs.", min=0)]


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
