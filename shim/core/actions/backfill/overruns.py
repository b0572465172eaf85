"""Evicts a pod that borrowed reserved capacity by stating a time limit, and has outlasted it."""

from functools import partial

from shim.core.actions.action import Action
from shim.core.actions.backfill.timeline import GRACE_SECONDS
from shim.core.actions.reclaim.evictions import Evictions
from shim.core.actions.reclaim.rules import PreemptorDemand, disabled_in
from shim.core.actions.reclaim.victims import Resort, Selection, Terms
from shim.core.partition import Partition
from shim.core.state.asks import Ask
from shim.core.state.events import AskGone, Scheduled
from shim.core.state.queues import Side
from shim.core.state.reservations import Reason

# A disruption budget may refuse the eviction, and allow it later.
RETRY_SECONDS = 60.0


class Overruns(Action):
    def __init__(self, partition: Partition) -> None:
        super().__init__(partition)
        partition.bus.on(Scheduled, self._watch)
        partition.bus.on(AskGone, lambda event: partition.timers.cancel(("overrun", event.ask.key)))

    def _watch(self, event: Scheduled) -> None:
        partition = self.partition
        for ask in event.asks if partition.reservations.lendable and not partition.transaction.dry else ():
            if ask.time_limit and (lenders := self._lenders(ask)):
                self._evict_after(ask.time_limit + GRACE_SECONDS, ask.key, lenders)

    def _evict_after(self, seconds: float, key: str, lenders: set[int]) -> None:
        self.partition.timers.set(("overrun", key), seconds, partial(self._evict, key, lenders))

    def _lenders(self, ask: Ask) -> set[int]:
        """The serials of the reservations on its node or its quotas, other than those that it may delay."""
        reservations = self.partition.reservations
        parts, outranked = {ask.node, *(ask.app.accounts if ask.app else ())}, reservations.outranked_by(ask, None)
        return {
            each.serial
            for each in reservations.lendable
            if each.reason is Reason.BACKFILL and each not in outranked and not parts.isdisjoint(each.free_at)
        }

    def _evict(self, key: str, lenders: set[int]) -> None:
        partition = self.partition
        ask = partition.asks.get(key)
        if ask is None or lenders.isdisjoint(self._lenders(ask)):
            return
        self._evict_after(RETRY_SECONDS, key, lenders)
        victims = Selection(partition, Terms(_protectors, PreemptorDemand({})), Resort.WHOLE_GANG).take(ask)
        if not isinstance(victims, str):
            message = f"preempted because pod {ask!r} is past its time limit, on capacity reserved for an earlier job"
            Evictions(partition).evict(victims, message)


def _protectors(victim: Ask) -> Side | str:
    """No guarantee shields it, as the capacity was only lent."""
    assert victim.app
    return disabled_in(victim.app.queue) or ()
