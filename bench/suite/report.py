"""Runs, summed up over their repeats, as JSON and as tables."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median

from rich import box
from rich.table import Table

HEADINGS = {
    "bound": "Bound",
    "podsPerSecond": "Pods a second",
    "firstBindingSeconds": "First binding, s",
    "p50WaitSeconds": "p50 wait, s",
    "p99WaitSeconds": "p99 wait, s",
    "p50LatencyMs": "p50, ms",
    "p90LatencyMs": "p90, ms",
    "p99LatencyMs": "p99, ms",
    "p50AfterEndMs": "p50 after an end, ms",
    "p99AfterEndMs": "p99 after an end, ms",
    "cpuMsPerEnd": "CPU an end, ms",
    "cpuMsPerPod": "CPU a pod, ms",
    "cpuSeconds": "CPU, s",
    "cpuPercent": "CPU, % of a core",
    "peakMiB": "Peak MiB",
}
# Only these show their spread in a table. The JSON has that of every figure.
SPREAD = ("podsPerSecond", "p99LatencyMs", "p99AfterEndMs", "firstBindingSeconds", "cpuPercent")


@dataclass
class Run:
    case: str
    scheduler: str
    figures: dict[str, float]
    violations: list[str] = field(default_factory=list)


def summarise(runs):
    repeats = defaultdict(list)
    for run in runs:
        repeats[run.case, run.scheduler].append(run)
    cases = list(dict.fromkeys(case for case, _ in repeats))
    return [
        {
            "case": case,
            "scheduler": scheduler,
            "violations": [violation for run in alike for violation in run.violations],
            "figures": {
                name: _spread([run.figures[name] for run in alike if name in run.figures]) for name in alike[0].figures
            },
        }
        for (case, scheduler), alike in sorted(repeats.items(), key=lambda item: cases.index(item[0][0]))
    ]


def headline(row):
    """The figure that the row's case is about."""
    return next(name for name in SPREAD if name in row["figures"])


def by_headline(rows):
    groups = defaultdict(list)
    for row in rows:
        groups[headline(row)].append(row)
    return groups


def tables(rows):
    for main, alike in by_headline(rows).items():
        names = [name for name in HEADINGS if any(name in row["figures"] for row in alike)]
        table = Table("Case", "Scheduler", *(HEADINGS[name] for name in names), "Violations", box=box.MARKDOWN)
        for row in alike:
            cells = [_cell(row["figures"].get(name), with_spread=name == main) for name in names]
            table.add_row(row["case"], row["scheduler"], *cells, str(len(row["violations"])))
        yield table


def short(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}"


def _spread(values):
    values = [round(value, 3) for value in values]
    return {"median": median(values), "min": min(values), "max": max(values), "runs": values}


def _cell(figure, with_spread):
    if figure is None:
        return ""
    spread = f" ({short(figure['min'])} to {short(figure['max'])})" if with_spread and len(figure["runs"]) > 1 else ""
    return short(figure["median"]) + spread
