"""The life of kept room once it is found: the evictions, the wait for the pods in its way, and its end."""

from collections.abc import Hashable, Iterable
from functools import partial

from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.state.asks import Ask
from shim.core.state.nodes import Node
from shim.core.state.reservations import Hold, Holder, holder_of
from si_proto.si_pb2 import EventRecord

# How long room is kept while its victims exit, and while their claims are freed after that.
EXIT_SECONDS = 300.0
CLEAN_UP_SECONDS = 60.0
# How long it is kept for a starved pod while none of the pods in its way ends.
STARVED_SECONDS = 900.0
# How long a pod whose eviction was refused is left alone.
SPARED_SECONDS = 15.0
MAX_NAMES_LISTED = 10


def search_timer(eclass: EquivalenceClass) -> Hashable:
    return ("search", eclass)


class Keeper:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._awaiting: dict[str, dict[Hold, None]] = {}  # by the key of a pod that is in the way

    def keep(self, hold: Hold, nodes: dict[Ask, Node], in_the_way: list[Ask]) -> None:
        hold.ready = True
        if hold.displaced:
            self.close(hold.displaced)
        hold.awaited = {ask.key: None for ask in in_the_way if not ask.stand_in}
        for key in hold.awaited:
            self._awaiting.setdefault(key, {})[hold] = None
        where = _listed(dict.fromkeys(node.name for node in nodes.values()))
        hold.note = f"room is being {'made' if hold.firm else 'kept'} for it on {where}"
        for seat, node in nodes.items() if hold.firm else ():
            hold.nominees.append(seat.key)
            self._partition.outbox.nominate(seat, node.name)
        self._set_deadline(hold)
        self._reconsider(hold)

    def preempt_for(self, hold: Hold, seats: list[Ask], victims: list[Ask], grounds: str) -> None:
        if not victims:
            return
        asker = f"gang {hold.app.id}" if hold.holder is hold.app else f"pod {seats[0]!r}"
        self.evict(victims, f"preempted for {asker} of queue {hold.app.queue.path}: {grounds}")
        listed = _listed(f"{ask!r} of queue {ask.app.queue.path}" for ask in victims if ask.app and not ask.stand_in)
        for seat in seats:
            self._partition.outbox.notice(seat, "Preempting", f"preempting {listed}: {grounds}")

    def evict(self, victims: list[Ask], message: str) -> None:
        partition = self._partition
        pods = [ask for ask in victims if not ask.stand_in]
        partition.outbox.evict(pods, message, partition.qualified_name)
        partition.events.counts["preemptions"] += len(pods)
        for ask in victims:
            assert ask.app
            ask.preempted = True
            partition.departures.add(ask)
            partition.events.record(
                EventRecord.APP, EventRecord.SET, EventRecord.ALLOC_PREEMPT, ask.app.id, ask.key, ask.resources, message
            )
        for app in dict.fromkeys(ask.app for ask in victims if ask.app):
            partition.watcher.regrouped(app)

    def close(self, hold: Hold, *, served: bool = False) -> None:
        partition = self._partition
        for key in hold.awaited:
            del self._awaiting[key][hold]
            if not self._awaiting[key]:
                del self._awaiting[key]
        for stand_in in hold.stand_ins:
            if stand_in.node:
                partition.departures.refresh(stand_in.node)
        for ask in filter(None, map(partition.asks.get, () if served else hold.nominees)):
            partition.outbox.nominate(ask, "")
        partition.timers.cancel(hold)
        partition.holds.close(hold)
        self._reconsider(hold)

    def check(self, holder: Holder) -> None:
        """Gives up the holder's room if one of its nodes no longer suits, as after a cordon."""
        hold = self._partition.holds.by_holder.get(holder)
        if hold is None or not hold.ready:
            return
        samples = {ask.rules_json: ask for ask in hold.stand_ins}
        usable = {rules: self._partition.framework.could_ever(ask) for rules, ask in samples.items()}
        if any(ask.node and not usable[ask.rules_json][ask.node.index] for ask in hold.stand_ins):
            self._give_up(hold)

    def gone(self, ask: Ask) -> None:
        """The ask has left for good."""
        for hold in self._awaiting.pop(ask.key, ()):
            del hold.awaited[ask.key]
            if not (hold.firm and hold.awaited):
                self._set_deadline(hold)
        own = self._partition.holds.by_holder.get(holder_of(ask))
        if own and own.ready and (own.holder == ask.key or all(other.stand_in for other in own.app.asks.values())):
            self.close(own)

    def eviction_refused(self, key: str) -> None:
        self._partition.timers.set(("spared", key), SPARED_SECONDS, lambda: None)
        self.eviction_dropped(key)

    def eviction_dropped(self, key: str) -> None:
        """The victim stays, so whoever counted on it needs another plan."""
        partition = self._partition
        ask = partition.asks.get(key)
        if ask is None or ask.app is None or ask.terminating:
            return
        # The room that its gang keeps for members to come was to go with it.
        for spared in (ask, *(other for other in ask.app.asks.values() if other.stand_in)):
            spared.preempted = False
            partition.departures.discard(spared)
        partition.watcher.regrouped(ask.app)
        for hold in [hold for hold in self._awaiting.get(key, ()) if hold.firm]:
            self._give_up(hold)

    def _set_deadline(self, hold: Hold) -> None:
        seconds = CLEAN_UP_SECONDS if not hold.awaited else EXIT_SECONDS if hold.firm else STARVED_SECONDS
        self._partition.timers.set(hold, seconds, partial(self._expire, hold))

    def _expire(self, hold: Hold) -> None:
        """Pods that are this slow to go are no longer counted on, so the next search may choose others."""
        for ask in filter(None, map(self._partition.asks.get, hold.awaited)):
            self._partition.departures.discard(ask)
        self._give_up(hold)

    def _give_up(self, hold: Hold) -> None:
        """The next search begins at once."""
        partition = self._partition
        self.close(hold)
        partition.backlog.settle()
        for eclass in filter(None, map(partition.backlog.class_of.get, hold.app.asks.values())):
            partition.timers.cancel(search_timer(eclass))
            partition.backlog.requeue(eclass)

    def _reconsider(self, hold: Hold) -> None:
        partition = self._partition
        if isinstance(hold.holder, str):
            if ask := partition.asks.get(hold.holder):
                partition.backlog.reclassify(ask)
        elif hold.ready:
            partition.hints.announce(hold.app.gang)


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = len(names) - MAX_NAMES_LISTED
    return ", ".join(names[:MAX_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")
