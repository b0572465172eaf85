"""How well ykshim packs GPUs and how long its jobs wait, beside other policies. See docs/reference/quality.md."""

import argparse
import json
import sys
from datetime import datetime
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.quality import estimates, packing, traces, waiting

TITLES = {"packing": "Percentage of GPUs allocated", "waiting": "Waits in minutes", "estimates": "Expected starts"}


def positive(kind):
    def number(text):
        if not 0 < (value := kind(text)) < 10_000:
            raise ValueError(text)
        return value

    return number


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m bench.quality", description=__doc__)
    parser.add_argument("experiment", nargs="?", choices=TITLES, help="by default all")
    parser.add_argument("--seed", type=int, default=1, help="of the generated work, and of the pods' order")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="folder for quality.json")
    group = parser.add_argument_group("packing")
    group.add_argument("--nodes", type=Path, metavar="FILE", help="Alibaba's openb_node_list_gpu_node.csv")
    group.add_argument("--pods", type=Path, metavar="FILE", nargs="+", help="Alibaba's openb_pod_list_*.csv")
    group = parser.add_argument_group("waiting and estimates")
    group.add_argument("--jobs", type=Path, metavar="FILE", help="the Philly trace, as ElasticFlow's philly.csv")
    group.add_argument("--start", type=datetime.fromisoformat, metavar="DATE", nargs="+", help="of each window")
    group.add_argument("--days", type=positive(int), default=14, help="the length of a window")
    group.add_argument("--load", type=positive(float), default=0.85, help="GPU time asked for, over the cluster's")
    group.add_argument("--gpus", choices=("dra", "plugin"), default="dra", help="claims, or nvidia.com/gpu")
    group.add_argument("--no-limits", action="store_true", help="tell ykshim no time limits; EASY still has them")
    arguments = parser.parse_args()
    for one, other in (("nodes", "pods"), ("jobs", "start")):
        if bool(getattr(arguments, one)) != bool(getattr(arguments, other)):
            parser.error(f"--{one} and --{other} go together")
    return arguments


def packing_runs(arguments):
    if arguments.pods:
        machines = traces.read_machines(arguments.nodes)
        if not any(machine.gpus for machine in machines):
            raise traces.TraceError(f"{arguments.nodes}: no node has a GPU")
        inputs = {path.stem: (machines, traces.read_pods(path)) for path in arguments.pods}
    else:
        inputs = {"generated": traces.generated_cluster(arguments.seed)}
    return {name: packing.measure(machines, pods, arguments.seed) for name, (machines, pods) in inputs.items()}


def job_runs(measure, arguments):
    days = arguments.days
    if arguments.jobs:
        inputs = {f"{start:%Y-%m-%d}": traces.read_jobs(arguments.jobs, start, days) for start in arguments.start}
    else:
        inputs = {"generated": traces.generated_jobs(arguments.seed, days)}
    settings = (days, arguments.load, arguments.gpus == "plugin", not arguments.no_limits)
    return {name: measure(jobs, *settings) for name, jobs in inputs.items()}


def table(experiment, runs):
    columns = list(next(iter(runs.values()))["ykshim"])
    shown = Table("workload", "policy", *columns, title=TITLES[experiment])
    for name, policies in runs.items():
        for policy, figures in policies.items():
            shown.add_row(Text(name), policy, *(f"{figures.get(column, 0):,.2f}" for column in columns))
        shown.add_section()
    return shown


def main():
    arguments, results = parse_arguments(), {}
    experiments = {
        "packing": packing_runs,
        "waiting": partial(job_runs, waiting.measure),
        "estimates": partial(job_runs, estimates.measure),
    }
    try:
        for experiment, runs in experiments.items():
            if arguments.experiment in (None, experiment):
                results[experiment] = runs(arguments)
                Console(width=120).print(table(experiment, results[experiment]))
    except traces.TraceError as error:
        sys.exit(str(error))
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "quality.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
