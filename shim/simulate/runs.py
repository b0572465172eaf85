"""Runs a scenario under each queue configuration, with a progress bar."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from shim.autoscale.config import load_config
from shim.autoscale.mcm.deletions import DeletionFormat
from shim.autoscale.planner.policy import Policy
from shim.config.configmaps import Settings
from shim.config.files import read_queue_file
from shim.config.load import InvalidConfiguration, load
from shim.simulate import groups
from shim.simulate.results import PodRow, Run
from shim.simulate.scenario import Scenario
from shim.simulate.simulation import Simulation
from shim.util.errors import UserError
from shim.util.text import printable
from si_proto.extensions_pb2 import Options


@dataclass(frozen=True)
class Setup:
    scheduler_name: str = "yunikorn"
    spread_devices: bool = False
    until: float | None = None
    nodes: list[str] = field(default_factory=list)
    node_groups: Path | None = None
    join_seconds: float = 180.0


def simulate_each(scenario: Scenario, queue_files: list[Path], setup: Setup) -> tuple[list[Run], list[PodRow]]:
    """Raises UserError."""
    configurations = list(_configurations(scenario.settings, queue_files))
    config = load_config(setup.nodes, setup.node_groups, None, DeletionFormat.NAMES)
    designs = groups.designs(config, scenario.manifests) if setup.nodes else []
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TextColumn("pods"))
    runs, rows = [], []
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        for name, settings in configurations:
            bar = progress.add_task(
                printable(name), total=sum(each.workload.completions for each in scenario.workloads)
            )
            simulation = Simulation(
                name, scenario, settings, setup.scheduler_name, Options(spread_devices=setup.spread_devices)
            )
            simulation.on_progress = partial(progress.advance, bar)
            runs.append(_run(simulation, designs, setup))
            rows += simulation.rows
    return runs, rows


def _run(simulation: Simulation, designs: list[groups.Design], setup: Setup) -> Run:
    if not designs:
        return simulation.run(setup.until)
    policy = Policy()
    policy = replace(policy, provision_time=max(policy.provision_time, 2 * setup.join_seconds))
    with closing(groups.Scaler(simulation, designs, policy, setup.join_seconds)) as scaler:
        simulation.repeat(groups.ROUND_SECONDS, scaler.round)
        return simulation.run(setup.until)


def _configurations(found: Settings, queue_files: list[Path]) -> Iterator[tuple[str, Settings]]:
    """With no file, the configuration in the ConfigMaps among the manifests, or else the default one."""
    if not queue_files and found.unreadable:
        raise UserError(found.unreadable)
    named = [(str(path), read_queue_file(path)) for path in queue_files]
    for name, text in named or [(found.queue_key if found.queue_text else "the default queues", found.queue_text)]:
        try:
            load(text)
        except InvalidConfiguration as error:
            raise UserError(f"{name} is invalid: {error}") from None
        yield name, replace(found, queue_text=text)
