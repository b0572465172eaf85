"""ykshim, kube-scheduler and a write-only ceiling on the same work. See docs/reference/performance.md."""

import argparse
import compileall
import json
import os
import platform
import sys
from pathlib import Path

from rich.console import Console

import shim
from bench.suite import backlog, chart, full, report, restart, steady
from bench.suite.arena import in_fresh_arena
from bench.suite.contenders import CEILING, CONTENDERS, YKSHIM
from bench.suite.workloads import WORKLOADS

CASES = (*WORKLOADS, "steady", *full.WAITING_GANGS, "restart")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m bench.suite", description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--scheduler", action="append", choices=CONTENDERS, help="may repeat; by default all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="of the numbers of nodes and pods")
    parser.add_argument("--limit", type=float, default=60, help="seconds after which a backlog is cut off")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="folder for results.json and chart.svg")
    arguments = parser.parse_args()
    if unknown := [case for case in arguments.cases if case not in CASES]:
        parser.error(f"unknown case {unknown[0]}; choose from {', '.join(CASES)}")
    return arguments


def runs_of(case, arguments):
    """The schedulers take turns, in an order that rotates, so that a drift in the machine's speed hits all alike."""
    if case in full.WAITING_GANGS:  # the others know no gangs
        for _ in range(arguments.repeats):
            yield from in_fresh_arena(full.measure, case, arguments.scale, arguments.limit)
        return
    names = arguments.scheduler or ((YKSHIM,) if case == "queues" else CONTENDERS)
    turns = [names[(repeat + at) % len(names)] for repeat in range(arguments.repeats) for at in range(len(names))]
    if case == "restart":
        yield from in_fresh_arena(restart.measure, [name for name in turns if name != CEILING], arguments.scale)
        return
    measure = (steady.measure,) if case == "steady" else (backlog.measure, case)
    for name in turns:
        yield from in_fresh_arena(*measure, name, arguments.scale, arguments.limit)


def main():
    arguments = parse_arguments()
    compileall.compile_dir(Path(shim.__file__).parent, quiet=1)  # as an installed package is
    arguments.out.mkdir(parents=True, exist_ok=True)
    setting = {"cores": os.cpu_count(), "python": platform.python_version(), "scale": arguments.scale}
    runs, rows = [], []
    for case in arguments.cases:
        for run in runs_of(case, arguments):
            figures = " ".join(f"{name}={report.short(value)}" for name, value in run.figures.items())
            print(run.case, run.scheduler, figures, *run.violations[:3], file=sys.stderr, flush=True)
            runs.append(run)
            rows = report.summarise(runs)
            (arguments.out / "results.json").write_text(json.dumps({**setting, "results": rows}, indent=1))
    if rows:
        chart.draw(rows, arguments.out / "chart.svg")
    Console(width=200).print(*report.tables(rows))
    sys.exit(any(run.violations for run in runs))


if __name__ == "__main__":
    main()
