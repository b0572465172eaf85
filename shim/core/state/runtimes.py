"""How long pods run: by their time limits, or else by an estimate from earlier pods of the same kind."""

import math
from collections import deque
from dataclasses import dataclass, field

from shim.core.state.asks import Ask
from shim.util.caches import LRU

MAX_KINDS = 4096
SAMPLES_KEPT = 64
FEWEST_SAMPLES = 3
# An estimate is a run that this part of the recent pods did not outlast.
QUANTILE = 0.8
# Waiting pods are classified by their estimates, so one changes only when it is this far off.
TOLERANCE = 1.25


@dataclass(slots=True)
class _History:
    samples: deque[float] = field(default_factory=lambda: deque(maxlen=SAMPLES_KEPT))
    estimate: float = math.inf


class Runtimes:
    def __init__(self) -> None:
        self._histories: LRU[tuple[str, str], _History] = LRU(MAX_KINDS)

    def record(self, ask: Ask, now: float) -> bool:
        """The pod has ended. True if that changed the estimate for its kind."""
        if not ask.workload_kind or ask.preempted or ask.endless:
            return False
        history = self._histories.fetch((ask.namespace, ask.workload_kind), _History)
        history.samples.append(max(1.0, now - ask.placed_at))
        if len(history.samples) < FEWEST_SAMPLES:
            return False
        seen = sorted(history.samples)[math.ceil(QUANTILE * (len(history.samples) - 1))]
        if changed := not history.estimate / TOLERANCE <= seen <= history.estimate:
            history.estimate = seen * math.sqrt(TOLERANCE)
        return changed

    def duration(self, ask: Ask) -> float:
        """The seconds that it is expected to run at the most. Infinite if nothing is known, or only a deadline."""
        if ask.time_limit:
            return ask.time_limit
        if ask.deadline or ask.endless or not ask.workload_kind:
            return math.inf
        history = self._histories.peek((ask.namespace, ask.workload_kind))
        return history.estimate if history else math.inf

    def end(self, ask: Ask, started: float) -> float:
        """When it is expected to have ended. Infinite if nothing is known."""
        return min(started + self.duration(ask), ask.deadline or math.inf)
