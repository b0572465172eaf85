"""The metrics of usage, by leaf queue. They count from the start of this replica's lead."""

from collections.abc import Iterator

from prometheus_client import Counter, Histogram, Metric

from shim.model.usage import Reading

WAIT_BUCKETS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86_400, 3 * 86_400)


class UsageMetrics:
    def __init__(self) -> None:
        self._seconds = Counter(
            "ykshim_queue_resource_seconds",
            "Resources times seconds that were used or reserved, and the used ones of pods that were preempted.",
            ("queue", "resource", "state"),
            registry=None,
        )
        self._waits = Histogram(
            "ykshim_queue_wait_seconds",
            "Time from a pod's creation to its placement.",
            ("queue",),
            buckets=WAIT_BUCKETS,
            registry=None,
        )
        self._preemptions = Counter(
            "ykshim_queue_preemptions", "Pods of the queue that were preempted.", ("queue",), registry=None
        )

    def count(self, reading: Reading) -> None:
        queue = reading.queue
        for state, amounts in (
            ("used", reading.used),
            ("reserved", reading.reserved),
            ("preempted", reading.preempted),
        ):
            for resource, seconds in amounts.items():
                self._seconds.labels(queue, resource, state).inc(max(0.0, seconds))
        self._preemptions.labels(queue).inc(reading.preemptions)
        waits = self._waits.labels(queue)
        for wait in reading.waits:
            waits.observe(wait)

    def collect(self) -> Iterator[Metric]:
        for each in (self._seconds, self._waits, self._preemptions):
            for family in each.collect():
                family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
                yield family
