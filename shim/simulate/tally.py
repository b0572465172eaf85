"""Adds up a simulation as it runs."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from shim.model.resources import MEMORY, VCORE, Resources
from shim.model.usage import add_scaled
from shim.simulate.gpus import Gpus
from shim.simulate.results import GPU, FairShare, QueueResult, Sample, Waits

MAX_SAMPLES = 500
RESOURCES = (VCORE, MEMORY, GPU)
_SCATTERED = "scattered"


@dataclass
class _Queue:
    outcomes: Counter[str] = field(default_factory=Counter)
    waits: list[float] = field(default_factory=list)
    using: Counter[str] = field(default_factory=Counter)
    used: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # times seconds
    due: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # by its fair share, likewise


class Tally:
    def __init__(self) -> None:
        self.gpus = Gpus()
        self.seconds = self.node_seconds = 0.0
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)
        self._offered: defaultdict[str, float] = defaultdict(float)
        self._shared: defaultdict[str, float] = defaultdict(float)  # what the queues used together
        self._capacity: dict[str, int] = {}
        self._samples: list[Sample] = []
        self.fair_shares: dict[str, float] = {}  # of the leaves that have work

    def count(self, queue: str, outcome: str) -> None:
        self._queues[queue].outcomes[outcome] += 1

    def waited(self, queue: str, seconds: float) -> None:
        self._queues[queue].waits.append(seconds)

    def use(self, queue: str, size: Resources, sign: int) -> None:
        self._queues[queue].using.update({name: sign * size.get(name, 0) for name in (VCORE, MEMORY)})

    def advance(self, time: float) -> None:
        """Things have stood since the last sample until now."""
        elapsed, self.seconds = time - self.seconds, time
        self.node_seconds += elapsed * (self._samples[-1].nodes if self._samples else 0)
        if elapsed:
            self._accrue(elapsed)

    def sample(self, capacity: Resources, nodes: int, waiting: int) -> None:
        self._capacity = {name: capacity.get(name, 0) for name in RESOURCES} | {GPU: self.gpus.capacity.total()}
        using = {name: sum(queue.using[name] for queue in self._queues.values()) for name in RESOURCES}
        using[GPU] = self.gpus.used.total()
        shares = {name: round(using[name] / amount, 4) for name, amount in self._capacity.items() if amount}
        self._samples.append(Sample(self.seconds, waiting, nodes, shares))

    def timeline(self) -> list[Sample]:
        """The last sample of each of equal stretches of time."""
        width = self.seconds / MAX_SAMPLES or 1
        return list({int(sample.time / width): sample for sample in self._samples}.values())

    def results(self) -> tuple[QueueResult, list[QueueResult]]:
        """For the whole cluster, and for each queue. If no time has passed, the figures are those of the moment."""
        if not self.seconds:
            self._accrue(1.0)
        queues = [
            replace(self._result(name, [queue]), fair_share=self._fair_share(queue))
            for name, queue in sorted(self._queues.items())
        ]
        return self._result("total", list(self._queues.values())), queues

    def _accrue(self, elapsed: float) -> None:
        for name, amount in self._capacity.items():
            self._offered[name] += amount * elapsed
        shared: defaultdict[str, float] = defaultdict(float)
        for name, queue in self._queues.items():
            amounts = {**queue.using, GPU: self.gpus.used[name], _SCATTERED: self.gpus.scattered[name]}
            for resource, held in amounts.items():
                queue.used[resource] += held * elapsed
                shared[resource] += held * elapsed if name in self.fair_shares else 0.0
        add_scaled(self._shared, shared)
        for name, share in self.fair_shares.items():
            for resource in RESOURCES:
                self._queues[name].due[resource] += share * shared[resource]

    def _fair_share(self, queue: _Queue) -> FairShare | None:
        """Of GPUs if any were used, or else of the resource that was used the most."""
        total = self._shared
        resource = (
            GPU if total[GPU] else max(RESOURCES, key=lambda name: total[name] / (self._offered[name] or math.inf))
        )
        if not (queue.due and total[resource]):
            return None
        return FairShare(resource, *(round(each[resource] / total[resource], 4) for each in (queue.due, queue.used)))

    def _result(self, name: str, queues: list[_Queue]) -> QueueResult:
        def used(resource: str, among: Iterable[_Queue] = queues) -> float:
            return sum(queue.used[resource] for queue in among)

        outcomes: Counter[str] = sum((queue.outcomes for queue in queues), Counter())
        waits = sorted(wait for queue in queues for wait in queue.waits)
        free_gpus = self._offered[GPU] - used(GPU, self._queues.values())
        return QueueResult(
            name,
            outcomes["pods"],
            started=outcomes["started"],
            finished=outcomes["finished"],
            waiting=outcomes["waiting"],
            failed=outcomes["failed"] + outcomes["deadline"],
            preempted=outcomes["preempted"],
            wait=_summary(waits),
            utilization={each: round(used(each) / offered, 4) for each, offered in self._offered.items() if offered},
            gpu_fragmentation=round(abs(used(_SCATTERED)) / free_gpus, 4) if free_gpus > 1e-9 else 0.0,
        )


def _summary(ordered: list[float]) -> Waits:
    if not ordered:
        return Waits()
    p95 = ordered[-(-len(ordered) * 95 // 100) - 1]
    return Waits(
        *(round(each, 3) for each in (statistics.fmean(ordered), statistics.median(ordered), p95, ordered[-1]))
    )
