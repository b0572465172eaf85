"""Quota preemption: a configured queue that stays above a lowered max is shrunk to it."""

from functools import partial

from shim.core.actions.reclaim.evictions import Evictions
from shim.core.actions.reclaim.for_quota import victims_for_quota
from shim.core.actions.reclaim.rules import PreemptorDemand, disabled_in, exceeded_max
from shim.core.actions.reclaim.victims import Selection, Terms, pods_of
from shim.core.partition import Partition
from shim.core.state.asks import Ask
from shim.core.state.events import Configured, Synced
from shim.core.state.queues import Queue, Side, side_of
from shim.model.resources import spell_amount


class QuotaPreemption:
    def __init__(self, partition: Partition, evictions: Evictions) -> None:
        self._partition, self._evictions = partition, evictions
        self._synced = False
        partition.bus.on(Synced, self._review)
        partition.bus.on(Configured, self._review)

    def _review(self, event: Synced | Configured) -> None:
        """After a start or a reload: start the clock of each queue that is above its max, and stop the others'."""
        timers, self._synced = self._partition.timers, self._synced or isinstance(event, Synced)
        for queue in self._partition.queues.by_path.values() if self._synced else ():
            if not self._excess(queue):
                timers.cancel(("shrink", queue))
            elif ("shrink", queue) not in timers:
                timers.set(("shrink", queue), queue.properties.quota_preemption_delay, partial(self._shrink, queue))

    def _excess(self, queue: Queue) -> dict[str, int]:
        enabled = self._partition.queues.spec.quota_preemption and queue.properties.quota_preemption_delay
        return exceeded_max(queue, dict.fromkeys(queue.account.max, 0)) if enabled and queue.managed else {}

    def _shrink(self, queue: Queue) -> None:
        excess = self._excess(queue)
        selection = Selection(self._partition, Terms(partial(_protectors, queue), PreemptorDemand(excess)))
        if victims := pods_of(victims_for_quota(queue, excess, selection, self._partition.terminating)):
            caps = ", ".join(f"{spell_amount(name, queue.account.max[name])} {name}" for name in excess)
            self._evictions.evict(victims, f"preempted because queue {queue.path} is above its maximum of {caps}")
        # Budgets may have allowed only some, and an eviction may yet be refused.
        if excess:
            delay = queue.properties.quota_preemption_delay
            self._partition.timers.set(("shrink", queue), delay, partial(self._shrink, queue))


def _protectors(queue: Queue, victim: Ask) -> Side | str:
    assert victim.app
    leaf = victim.app.queue
    if queue not in leaf.lineage:
        return f"outside queue {queue.path}"
    return disabled_in(leaf) or side_of(leaf, queue)
