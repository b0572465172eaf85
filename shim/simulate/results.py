"""What a simulation reports. The JSON output is these values."""

from dataclasses import dataclass

from shim.model.meta import Slim

GPU = "gpu"


class Waits(Slim, frozen=True, omit_defaults=False):
    """In seconds, of the pods that started."""

    mean: float = 0.0
    median: float = 0.0
    p95: float = 0.0
    longest: float = 0.0


class FairShare(Slim, frozen=True, omit_defaults=False):
    """Both are parts of what all queues used of the resource. Only queues with work have a share at any moment."""

    resource: str
    share: float
    usage: float


class QueueResult(Slim, frozen=True, omit_defaults=False):
    queue: str
    pods: int
    started: int
    finished: int
    waiting: int  # at the end
    failed: int
    preempted: int
    wait: Waits
    utilization: dict[str, float]  # of the cluster's vcore, memory and gpu, over the whole time
    gpu_fragmentation: float
    fair_share: FairShare | None = None


class Sample(Slim, frozen=True, omit_defaults=False):
    time: float
    waiting: int
    nodes: int
    utilization: dict[str, float]


class Unplaced(Slim, frozen=True, omit_defaults=False):
    pod: str  # the first of them
    pods: int
    reason: str


class Run(Slim, frozen=True, omit_defaults=False):
    name: str
    seconds: float
    node_hours: float
    total: QueueResult
    queues: list[QueueResult]
    unplaced: list[Unplaced]
    timeline: list[Sample]


@dataclass(slots=True)
class PodRow:
    """A row of `--pods`. Times are seconds from the start of the run."""

    run: str
    namespace: str
    workload: str
    pod: str
    arrived: float
    queue: str = ""
    node: str = ""
    started: float | None = None
    ended: float | None = None
    outcome: str = "waiting"
