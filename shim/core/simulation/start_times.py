"""When waiting pods are expected to start: the cycle in a dry run, in which each pod ends when it is expected to.

It assumes that no more work arrives, and that pods of which nothing is known never end.
"""

import heapq
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from shim.core.actions.backfill.timeline import UNKNOWN, Timeline
from shim.core.partition import Partition
from shim.core.simulation.dry_run import DryRun, dry_run
from shim.core.simulation.query import Record, Work
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.events import Scheduled
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import pod_group_of
from shim.core.state.queues import Queue
from shim.model.times import rfc3339
from shim.util.text import listed

MAX_WAITING = 1000
# In the cycle's unit of cost.
END_COST = 2
PODS_PER_PAUSE = 1000
MAX_NAMED = 3

Ends = list[tuple[float, int, Ask]]


class _Start(NamedTuple):
    time: float
    nodes: list[Node]
    ended: int  # how many pods had ended by then


def expected_ends(partition: Partition) -> Work[Ends]:
    """Ahead of the dry run, which cannot pause."""
    timeline, ends = Timeline(partition), []
    for number, ask in enumerate(list(partition.asks.values()), 1):
        if ask.node and (end := timeline.end(ask)) < UNKNOWN:
            ends.append((end, ask.arrival, ask))
        if number % PODS_PER_PAUSE == 0:
            yield None
    return ends


class Forecast:
    def __init__(self, run: DryRun, ends: Ends) -> None:
        self._run, self._timeline = run, Timeline(run.partition)
        placed = [(end, ask.arrival, ask) for ask in run.placed_at if (end := self._timeline.end(ask)) < UNKNOWN]
        # A drained pod has been placed anew.
        self._ends = [each for each in ends if each[2] not in run.placed_at] + placed
        heapq.heapify(self._ends)
        self._ended: list[tuple[Ask, Node]] = []
        self._starts: dict[Ask, _Start] = {}
        run.partition.bus.on(Scheduled, self._scheduled)

    def run(self, wanted: Iterable[Ask]) -> None:
        """Until the wanted asks have started, nothing more is known to end, or the budget is spent."""
        run, waiting = self._run, list(wanted)
        run.run(waiting)
        while self._ends and not run.cut_short:
            while waiting and waiting[-1] in self._starts:
                waiting.pop()
            if not waiting:
                return
            run.advance(self._ends[0][0])
            while self._ends and self._ends[0][0] <= run.partition.timers.now and not run.cut_short:
                ask = heapq.heappop(self._ends)[2]
                if ask.node:
                    self._ended.append((ask, ask.node))
                    run.end(ask)
                    run.budget -= END_COST
            run.settle()

    def record(self, ask: Ask) -> Record:
        """`text` reads well after "It"."""
        start = self._starts.get(ask)
        if start is None:
            why = (
                "it is too far back in line"
                if self._run.cut_short or ask not in self._run.partition.backlog.class_of
                else "no pod's expected end would let it start"
            )
            return {"text": f"has no expected start, as {why}"}
        seconds = start.time - self._run.began
        awaited = [each for each, node in self._ended[: start.ended] if node in start.nodes]
        awaited = awaited or [each for each, _ in self._ended[: start.ended][-1:]]
        text = f"is expected to start by {rfc3339(start.time)}" if seconds or awaited else "is expected to start now"
        return {
            "time": rfc3339(start.time),
            "seconds": round(seconds),
            "estimated": not all(map(_is_bound_to_end, awaited)),
            "text": f"{text}, {_basis(awaited)}" if awaited else text,
        }

    def _scheduled(self, event: Scheduled) -> None:
        start = _Start(self._run.partition.timers.now, [ask.node for ask in event.asks if ask.node], len(self._ended))
        for ask in event.asks:
            self._starts.setdefault(ask, start)
            if (end := self._timeline.end(ask)) < UNKNOWN:
                heapq.heappush(self._ends, (end, ask.arrival, ask))


def expected_start(partition: Partition, ask: Ask) -> Work[Record]:
    ends = yield from expected_ends(partition)
    if partition.asks.get(ask.key) is not ask or ask.node:
        return {}
    with dry_run(partition) as run:
        forecast = Forecast(run, ends)
        run.enqueue_waiting(MAX_WAITING)
        forecast.run([ask] if ask in partition.backlog.class_of else [])
        return forecast.record(ask)


def expected_starts(partition: Partition) -> Work[tuple[dict[str, Record], int]]:
    """Of the first waiting pod of each application near the front of the line, by its id, and what that cost."""
    ends = yield from expected_ends(partition)
    with dry_run(partition) as run:
        forecast, budget = Forecast(run, ends), run.budget
        pods = [ask for ask in run.enqueue_waiting(MAX_WAITING) if not ask.reservation]
        firsts = {pod_group_of(ask).app.id: ask for ask in reversed(pods)}
        forecast.run(firsts.values())
        return {name: forecast.record(ask) for name, ask in firsts.items()}, budget - run.budget + len(pods)


def places_in_line(partition: Partition) -> dict[Application, int]:
    """Of each application with waiting pods, among those of its queue."""
    backlog, counts, positions = partition.backlog, Counter[Queue](), {}
    backlog.settle()
    for app in sorted((app for app in partition.apps.active.values() if app.pending), key=backlog.app_rank):
        counts[app.queue] += 1
        positions[app] = counts[app.queue]
    return positions


def _is_bound_to_end(ask: Ask) -> bool:
    return bool(ask.time_limit or ask.deadline or not ask.stays)


def _basis(awaited: list[Ask]) -> str:
    limits = sum(map(_is_bound_to_end, awaited))
    parts = ["time limits"] * bool(limits) + ["how long earlier pods of the same kind ran"] * (limits < len(awaited))
    names = listed(map(repr, reversed(awaited)), MAX_NAMED)
    return f"after the end of {names}, going by {' and '.join(parts)}"
