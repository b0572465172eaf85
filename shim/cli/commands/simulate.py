"""`ykshim simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from shim.cli.flags import Installation, duration_flag, flag
from shim.cli.output import OutputFlag, complain, print_result
from shim.cli.run_flags import DevicePlacement, NodeGroups, Scheduling
from shim.cli.tables import render_table
from shim.util.errors import UserError
from shim.util.text import printable

if TYPE_CHECKING:
    from shim.simulate.results import Run


def simulate(
    files: list[Path] = flag(
        ..., "Manifests or a kubectl dump; - for stdin. May be repeated.", "FILE", "--filename", "-f"
    ),
    queues: list[Path] | None = flag(None, "A queue configuration. Give two to compare them.", "FILE"),
    times: Path | None = flag(None, "File with each workload's arrival and run time.", "FILE"),
    duration: float | None = duration_flag(None, "Default run time of bare pods and Job pods, such as 30m."),
    until: float | None = duration_flag(None, "Stop at this virtual time."),
    scheduler_name: str = Installation.scheduler_name,
    device_placement: DevicePlacement = Scheduling.device_placement,
    nodes: list[str] | None = NodeGroups.nodes,
    node_groups: Path | None = NodeGroups.node_groups,
    join_time: float = duration_flag("3m", "How long a new node takes to join the cluster."),
    html: Path | None = flag(None, "Also write an HTML page with charts.", "FILE"),
    pods: Path | None = flag(None, "Also write a CSV with a row for each pod.", "FILE"),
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
    spread = device_placement == "spread"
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

    lines = [render_table(table.headings(runs), table.rows(runs))]
    for run in runs:
        lines += ["", printable(table.summary(run))]
        lines += [f"  never started: {printable(table.unplaced(entry))}" for entry in run.unplaced]
    return "\n".join(lines)
