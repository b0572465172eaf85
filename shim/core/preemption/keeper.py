"""The life of kept room once it is found: the evictions, the wait for the pods in its way, and its end."""

from functools import partial

from shim.core.asks import Ask
from shim.core.holds import Hold, holder_of
from shim.core.nodes import Node
from shim.core.partition import Partition
from si_proto.si_pb2 import EventRecord

# How long room is kept while its victims exit, while their claims are freed after that, and for a starved pod.
EXIT_SECONDS = 300.0
CLEAN_UP_SECONDS = 30.0
STARVED_SECONDS = 600.0
# How long a pod whose eviction was refused is left alone.
SPARED_SECONDS = 60.0


class Keeper:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._awaiting: dict[str, dict[Hold, None]] = {}  # by the key of a pod that is leaving

    def keep(self, hold: Hold, nodes: dict[Ask, Node], victims: list[Ask], grounds: str) -> None:
        partition = self._partition
        hold.ready = True
        if hold.displaced:
            self.close(hold.displaced)
        if hold.firm:
            leaving = (ask for node in nodes.values() for ask in partition.departures.nodes.get(node, {}).values())
            hold.awaited = {ask.key: None for ask in (*victims, *leaving) if not ask.stand_in}
            for key in hold.awaited:
                self._awaiting.setdefault(key, {})[hold] = None
            for seat, node in nodes.items():
                hold.nominees.append(seat.key)
                partition.outbox.nominate(seat, node.name)
        if victims:
            self._announce(hold, list(nodes), victims, grounds)
        seconds = STARVED_SECONDS if not hold.firm else EXIT_SECONDS if hold.awaited else CLEAN_UP_SECONDS
        partition.timers.set(hold, seconds, partial(self._expire, hold))
        self._reconsider(hold)

    def evict(self, victims: list[Ask], message: str) -> None:
        """They have been marked."""
        partition = self._partition
        pods = [ask for ask in victims if not ask.stand_in]
        partition.outbox.evict(pods, message, partition.qualified_name)
        partition.events.counts["preemptions"] += len(pods)
        for ask in victims:
            assert ask.app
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

    def gone(self, ask: Ask) -> None:
        """The ask has left for good."""
        partition = self._partition
        for hold in self._awaiting.pop(ask.key, ()):
            del hold.awaited[ask.key]
            if not hold.awaited:
                partition.timers.set(hold, CLEAN_UP_SECONDS, partial(self._expire, hold))
        own = partition.holds.by_holder.get(holder_of(ask))
        if own and own.ready and (own.holder == ask.key or all(other.stand_in for other in own.app.asks.values())):
            self.close(own)

    def eviction_refused(self, key: str) -> None:
        self._partition.timers.set(("spared", key), SPARED_SECONDS, lambda: None)
        self.eviction_dropped(key)

    def eviction_dropped(self, key: str) -> None:
        """The victim stays, so whoever counted on it needs another plan."""
        self._partition.reprieve(key)
        for hold in list(self._awaiting.get(key, ())):
            self.close(hold)

    def _announce(self, hold: Hold, seats: list[Ask], victims: list[Ask], grounds: str) -> None:
        asker = f"gang {hold.app.id}" if hold.holder is hold.app else f"pod {seats[0]!r}"
        self.evict(victims, f"preempted for {asker} of queue {hold.app.queue.path}: {grounds}")
        named = [f"{ask!r} of queue {ask.app.queue.path}" for ask in victims if ask.app and not ask.stand_in]
        listed = ", ".join(named[:10]) + (f" and {len(named) - 10} more" if len(named) > 10 else "")
        for seat in seats:
            self._partition.outbox.notice(seat, "Preempting", f"preempting {listed}: {grounds}")

    def _expire(self, hold: Hold) -> None:
        """Pods that are this slow to go are no longer counted on, so the next search may choose others."""
        for ask in filter(None, map(self._partition.asks.get, hold.awaited)):
            self._partition.departures.discard(ask)
        self.close(hold)

    def _reconsider(self, hold: Hold) -> None:
        partition = self._partition
        if isinstance(hold.holder, str):
            if ask := partition.asks.get(hold.holder):
                partition.backlog.refile(ask)
        elif hold.ready:
            partition.wakes.announce(hold.app.gang)
