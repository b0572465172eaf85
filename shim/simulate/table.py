"""The results as rows of text, for the terminal, the page and the CSV."""

from collections.abc import Iterable, Sequence
from dataclasses import fields

from shim.model.resources import MEMORY, VCORE
from shim.model.times import spell_time
from shim.simulate.results import GPU, PodRow, QueueResult, Run, Unplaced
from shim.util.text import csv_text, decimal

HEADINGS = ("PODS", "DONE", "WAITING", "FAILED", "PREEMPTED", "WAIT P50", "P95", "CPU", "MEMORY", "GPU", "GPU FRAG")
SHARE_HEADINGS = ("USAGE", "FAIR SHARE")


def headings(runs: Sequence[Run]) -> list[str]:
    return ["QUEUE", *(["QUEUES FILE"] if len(runs) > 1 else []), *HEADINGS, *SHARE_HEADINGS]


def rows(runs: Sequence[Run]) -> list[list[str]]:
    """Compared runs stand line by line under each queue."""
    by_queue: dict[str, list[tuple[str, QueueResult]]] = {}
    results = sorted(((run.name, each) for run in runs for each in run.queues), key=lambda pair: pair[1].queue)
    for name, result in (*results, *((run.name, run.total) for run in runs)):
        by_queue.setdefault(result.queue, []).append((name, result))
    return [
        ["" if line else queue, *([name] if len(runs) > 1 else []), *_cells(result)]
        for queue, compared in by_queue.items()
        for line, (name, result) in enumerate(compared)
    ]


def summary(run: Run) -> str:
    return f"{run.name}: {spell_time(run.seconds)} simulated, {run.node_hours:g} node-hours"


def unplaced(entry: Unplaced) -> str:
    return f"{entry.pod}{f' and {entry.pods - 1} more' if entry.pods > 1 else ''}: {entry.reason}"


def as_csv(pods: Iterable[PodRow]) -> str:
    def cell(value: str | float | None) -> str:
        return value if isinstance(value, str) else "" if value is None else decimal(value, 3)

    columns = [column.name for column in fields(PodRow)]
    return csv_text([columns, *([cell(getattr(pod, column)) for column in columns] for pod in pods)])


def _cells(result: QueueResult) -> list[str]:
    counts = (result.pods, result.finished, result.waiting, result.failed, result.preempted)
    shares = [result.utilization.get(name) for name in (VCORE, MEMORY, GPU)]
    shares.append(result.gpu_fragmentation if GPU in result.utilization else None)
    shares += [result.fair_share.usage, result.fair_share.share] if result.fair_share else [None, None]
    return [
        *map(str, counts),
        *(spell_time(wait) if result.started else "-" for wait in (result.wait.median, result.wait.p95)),
        *("-" if share is None else f"{share:.0%}" for share in shares),
    ]
