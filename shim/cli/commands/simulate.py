"""`ykshim simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shim.cli.flags import DevicePlacement, DevicePlacementFlag, SchedulerNameFlag, duration_parser
from shim.cli.group_flags import NodeGroupsFlag, NodesFlag
from shim.cli.output import OutputFlag, complain, print_result
from shim.cli.tables import Table
from shim.util.errors import UserError
from shim.util.text import printable

if TYPE_CHECKING:
    from shim.simulate.results import Run


_JOIN_TIME: Any = "3m"  # the parser reads it


def _duration_option(help: str) -> object:
    return typer.Option(metavar="DURATION", help=help, parser=duration_parser())


def simulate(
    files: Annotated[
        list[Path],
        typer.Option(
            "--filename", "-f", metavar="FILE", help="Manifests or a kubectl dump; - for stdin. May be repeated."
        ),
    ],
    queues: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A queue configuration. Give two to compare them.")
    ] = None,
    times: Annotated[
        Path | None, typer.Option(metavar="FILE", help="File with each workload's arrival and run time.")
    ] = None,
    duration: Annotated[
        float | None, _duration_option("Default run time of bare pods and Job pods, such as 30m.")
    ] = None,
    until: Annotated[float | None, _duration_option("Stop at this virtual time.")] = None,
    scheduler_name: SchedulerNameFlag = "yunikorn",
    device_placement: DevicePlacementFlag = DevicePlacement.PACK,
    nodes: NodesFlag = None,
    node_groups: NodeGroupsFlag = None,
    join_time: Annotated[float, _duration_option("How long a new node takes to join the cluster.")] = _JOIN_TIME,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an HTML page with charts.")] = None,
    pods: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a CSV with a row for each pod.")] = None,
    output: OutputFlag = "text",
) -> None:
    """Run the scheduler on manifests in virtual time, with no cluster."""
    import gc

    import msgspec

    from shim.simulate.page import page
    from shim.simulate.runs import Setup, simulate_each
    from shim.simulate.scenario import load_scenario
    from shim.simulate.table import as_csv
    from shim.util import logs

    if queues and len(queues) > 2:
        raise typer.BadParameter("at most two can be compared", param_hint="'--queues'")
    logs.configure("warning", as_json=False, adjustable=False)
    scenario = load_scenario(files, times, duration)
    gc.freeze()  # the scenario lasts to the end, so no collection need look at it again
    for warning in scenario.warnings:
        complain(warning)
    if not nodes and all(kind != "Node" for kind, _ in scenario.objects):
        complain("the files hold no Node and there is no --nodes, so no pod can start")
    spread = device_placement is DevicePlacement.SPREAD
    runs, rows = simulate_each(
        scenario, queues or [], Setup(scheduler_name, spread, until, nodes or [], node_groups, join_time)
    )
    print_result({"runs": msgspec.to_builtins(runs)}, output, lambda _: _text(runs))
    if html:
        _write(html, page(runs))
    if pods:
        _write(pods, as_csv(rows))


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def _text(runs: list["Run"]) -> str:
    from shim.simulate import table

    lines = [Table(table.headings(runs), table.rows(runs)).render()]
    for run in runs:
        lines += ["", printable(table.summary(run))]
        lines += [f"  never started: {printable(table.unplaced(entry))}" for entry in run.unplaced]
    return "\n".join(lines)
