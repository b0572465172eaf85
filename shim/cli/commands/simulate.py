"""`ykshim simulate`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shim.cli.flags import DevicePlacement, DevicePlacementFlag, SchedulerNameFlag
from shim.cli.group_flags import NodeGroupsFlag, NodesFlag
from shim.cli.tables import Table
from shim.errors import UserError
from shim.model.text import printable

if TYPE_CHECKING:
    from shim.simulate.results import Run


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


def register(app: typer.Typer) -> None:
    app.command()(simulate)


def _time_option(help: str) -> object:
    return typer.Option(metavar="DURATION", help=help, parser=_seconds)


def _seconds(text: str | float) -> float:
    from shim.model.durations import parse_time

    try:
        return parse_time(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def simulate(
    files: Annotated[
        list[Path],
        typer.Option(
            "--filename", "-f", metavar="FILE", help="Manifests or a kubectl dump; - for stdin. May be repeated."
        ),
    ],
    queues: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A queue document. Give two to compare them.")
    ] = None,
    times: Annotated[Path | None, typer.Option(metavar="FILE", help="Arrivals and durations, by workload.")] = None,
    duration: Annotated[
        float | None, _time_option("How long Jobs' pods and bare pods run unless told, as in 30m.")
    ] = None,
    until: Annotated[float | None, _time_option("Stop at this virtual time.")] = None,
    scheduler_name: SchedulerNameFlag = "yunikorn",
    device_placement: DevicePlacementFlag = DevicePlacement.PACK,
    nodes: NodesFlag = None,
    node_groups: NodeGroupsFlag = None,
    join_time: Annotated[float, _time_option("How long a group's new node takes to come.")] = 180,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with charts.")] = None,
    output: Annotated[Output, typer.Option("--output", "-o", help="How to print the result.")] = Output.TABLE,
) -> None:
    """Run the scheduler on manifests in virtual time, with no cluster."""
    import msgspec

    from shim import logs
    from shim.simulate.page import page
    from shim.simulate.runs import Setup, simulate_each
    from shim.simulate.scenario import load_scenario

    if queues and len(queues) > 2:
        raise typer.BadParameter("at most two can be compared", param_hint="--queues")
    logs.configure("warning", as_json=False)
    scenario = load_scenario(files, times, duration)
    for warning in scenario.warnings:
        typer.echo(f"ykshim: {printable(warning)}", err=True)
    spread = device_placement is DevicePlacement.SPREAD
    runs = simulate_each(
        scenario, queues or [], Setup(scheduler_name, spread, until, nodes or [], node_groups, join_time)
    )
    if output is Output.JSON:
        typer.echo(msgspec.json.format(msgspec.json.encode({"runs": runs})))
    else:
        _print(runs)
    try:
        if html:
            html.write_text(page(runs), encoding="utf-8", errors="replace")
    except OSError as error:
        raise UserError(f"cannot write {html}: {error.strerror}") from None


def _print(runs: list["Run"]) -> None:
    from shim.simulate import table

    typer.echo(Table(table.headings(runs), table.rows(runs)).render())
    for run in runs:
        typer.echo(f"\n{printable(table.summary(run))}")
        for entry in run.unplaced:
            typer.echo(f"  never started: {printable(table.unplaced(entry))}")
