"""Quota preemption: a configured queue that stays above a lowered max is shrunk to it."""

from functools import partial

from shim.core.asks import Ask
from shim.core.partition import Partition
from shim.core.preemption.keeper import Keeper
from shim.core.preemption.laws import exceeded_max
from shim.core.preemption.policies import shed
from shim.core.preemption.victims import Selection
from shim.core.queues.queue import Queue
from shim.model.resources import spell_amount


class Shrinking:
    def __init__(self, partition: Partition, keeper: Keeper) -> None:
        self._partition, self._keeper = partition, keeper

    def review(self) -> None:
        """After a start or a reload: start the clock of each queue that is above its max, and stop the others'."""
        timers = self._partition.timers
        for queue in self._partition.queues.by_path.values():
            if not self._excess(queue):
                timers.cancel(("shrink", queue))
            elif ("shrink", queue) not in timers:
                timers.set(("shrink", queue), queue.properties.quota_preemption_delay, partial(self._shrink, queue))

    def _excess(self, queue: Queue) -> dict[str, int]:
        enabled = self._partition.queues.spec.quota_preemption and queue.properties.quota_preemption_delay
        return exceeded_max(queue, dict.fromkeys(queue.account.max, 0)) if enabled and queue.managed else {}

    def _shrink(self, queue: Queue) -> None:
        def protectors(ask: Ask) -> tuple[Queue, ...]:
            assert ask.app
            return ask.app.queue.lineage[: ask.app.queue.lineage.index(queue)] if queue in ask.app.queue.lineage else ()

        excess = self._excess(queue)
        selection = Selection(self._partition, protectors, excess, opted_out=True)
        victims = [ask for bundle in shed(queue, dict(excess), selection) for ask in bundle]
        if victims:
            for ask in victims:
                self._partition.mark_victim(ask)
            caps = ", ".join(f"{spell_amount(name, queue.account.max[name])} {name}" for name in excess)
            self._keeper.evict(victims, f"preempted because queue {queue.path} is above its maximum of {caps}")
        # Budgets may have allowed only some, and an eviction may yet be refused.
        if excess:
            delay = queue.properties.quota_preemption_delay
            self._partition.timers.set(("shrink", queue), delay, partial(self._shrink, queue))
