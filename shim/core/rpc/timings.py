"""How long the core takes. It reads no clock itself, so its turns are timed from outside."""

from prometheus_client import CollectorRegistry, Histogram, generate_latest

_BUCKETS = [10.0**exponent for exponent in range(-4, 4)]


class Timings:
    """The names are YuniKorn's. Like its histograms, they count seconds."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._cycle = self._histogram("cycle", "Seconds for one turn of the core in which it tried some ask.")
        self._latency = self._histogram("latency", "Seconds for one try of an ask, as the mean of its turn.")

    def observe_turn(self, seconds: float, attempts: int) -> None:
        if attempts:
            self._cycle.observe(seconds)
        for _ in range(attempts):
            self._latency.observe(seconds / attempts)

    def exposition(self) -> str:
        return generate_latest(self._registry).decode()

    def _histogram(self, what: str, documentation: str) -> Histogram:
        name = f"yunikorn_scheduler_scheduling_{what}_milliseconds"
        return Histogram(name, documentation, buckets=_BUCKETS, registry=self._registry)
