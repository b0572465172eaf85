"""Adds up a simulation as it runs."""

import math
import statistics
from collections import Counter, defaultdict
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
    since: float = 0.0  # `using` is in `used` up to then
    used: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # times seconds
    due: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # by its fair share, likewise

    def catch_up(self, now: float) -> None:
        """Only when its usage changes, so that a moment costs no time for each queue."""
        add_scaled(self.used, self.using, now - self.since)
        self.since = now


class Tally:
    def __init__(self) -> None:
        self.gpus = Gpus()
        self.seconds = self.node_seconds = 0.0
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)
        self._offered: defaultdict[str, float] = defaultdict(float)
        self._shared: defaultdict[str, float] = defaultdict(float)  # what the queues used together
        self._capacity: dict[str, int] = {}
        self._samples: list[Sample] = []
        self._using: Counter[str] = Counter()  # by all queues
        self._fair_shares: dict[str, float] = {}  # of the leaves that have work
        self._undivided: defaultdict[str, float] = defaultdict(float)  # what was used since those were set

    def count(self, queue: str, outcome: str) -> None:
        self._queues[queue].outcomes[outcome] += 1

    def waited(self, queue: str, seconds: float) -> None:
        self._queues[queue].waits.append(seconds)

    def use(self, queue: str, size: Resources, sign: int) -> None:
        change = {name: sign * size.get(name, 0) for name in (VCORE, MEMORY)}
        self._queues[queue].catch_up(self.seconds)
        self._queues[queue].using.update(change)
        self._using.update(change)

    def set_fair_shares(self, fair_shares: dict[str, float]) -> None:
        for name, share in self._fair_shares.items() if self._undivided else ():
            add_scaled(self._queues[name].due, self._undivided, share)
        add_scaled(self._shared, self._undivided)
        self._fair_shares = fair_shares
        self._undivided.clear()

    def advance(self, time: float) -> None:
        """Things have stood since the last sample until now."""
        elapsed, self.seconds = time - self.seconds, time
        self.node_seconds += elapsed * (self._samples[-1].nodes if self._samples else 0)
        if elapsed:
            self._accrue(elapsed)

    def sample(self, capacity: Resources, nodes: int, waiting: int) -> None:
        self._capacity = {name: capacity.get(name, 0) for name in RESOURCES} | {GPU: self.gpus.capacity.total()}
        using = {VCORE: self._using[VCORE], MEMORY: self._using[MEMORY], GPU: self.gpus.used.total()}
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
        self.set_fair_shares({})
        for queue in self._queues.values():
            queue.catch_up(self.seconds or 1.0)
        free_gpus = self._offered[GPU] - sum(queue.used[GPU] for queue in self._queues.values())
        queues = [
            replace(self._result(name, [queue], free_gpus), fair_share=self._fair_share(queue))
            for name, queue in sorted(self._queues.items())
        ]
        return self._result("total", list(self._queues.values()), free_gpus), queues

    def _accrue(self, elapsed: float) -> None:
        for name, amount in self._capacity.items():
            self._offered[name] += amount * elapsed
        add_scaled(self._undivided, {**self._using, GPU: self.gpus.used.total()}, elapsed)
        for resource, by_queue in ((GPU, self.gpus.used), (_SCATTERED, self.gpus.scattered)):
            for name, held in by_queue.items():
                if held:
                    self._queues[name].used[resource] += held * elapsed

    def _fair_share(self, queue: _Queue) -> FairShare | None:
        """Of GPUs if any were used, or else of the resource that was used the most."""
        total = self._shared
        resource = (
            GPU if total[GPU] else max(RESOURCES, key=lambda name: total[name] / (self._offered[name] or math.inf))
        )
        if not (queue.due and total[resource]):
            return None
        return FairShare(resource, *(round(each[resource] / total[resource], 4) for each in (queue.due, queue.used)))

    def _result(self, name: str, queues: list[_Queue], free_gpus: float) -> QueueResult:
        def used(resource: str) -> float:
            return sum(queue.used[resource] for queue in queues)

        outcomes: Counter[str] = sum((queue.outcomes for queue in queues), Counter())
        waits = sorted(wait for queue in queues for wait in queue.waits)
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
