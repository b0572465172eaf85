"""A preemption once its victims are chosen: the nominations, the evictions, the wait for them, and its end."""

from functools import partial
from typing import NamedTuple

from shim.core.actions.nominations import reserve_nominated_node
from shim.core.actions.reclaim.policies import Policy
from shim.core.gangs.fitting import Fitting, Preferred
from shim.core.partition import Partition
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.events import AskGone, GangChanged, Preempted, ReservationChanged, Synced, VictimStays
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import gang_of, pod_group_of
from shim.core.state.reservations import Holder, Reason, Reservation, holder_of, shared_claims
from shim.util.text import listed
from si_proto.si_pb2 import EventRecord

# How long a reservation lasts while its victims exit, and while their claims are freed after that.
EXIT_SECONDS = 300.0
CLEAN_UP_SECONDS = 60.0
# How long a pod whose eviction was refused is left alone.
SPARED_SECONDS = 15.0


class PreemptionFailed(NamedTuple):
    """An event: a preemptor's reservation was given up, so its next search may begin at once."""

    app: Application


class Evictions:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition

    def subscribe(self) -> None:
        """One instance follows all preemptions, whichever action began them."""
        partition = self._partition
        partition.bus.on(AskGone, self._gone)
        partition.bus.on(VictimStays, self._victim_stays)
        partition.bus.on(ReservationChanged, self._closed)
        partition.bus.on(Synced, self._recover)

    def nominate(self, reservation: Reservation, nodes: dict[Ask, Node], in_the_way: list[Ask]) -> None:
        partition = self._partition
        partition.reservations.wait_for(reservation, in_the_way)
        for ask, node in nodes.items():
            reservation.nominees.append(ask.key)
            partition.outbox.nominate(ask, node.name)
        self._set_deadline(reservation)
        partition.reservations.make_ready(reservation)

    def preempt_for(self, reservation: Reservation, policy: Policy, victims: list[Ask]) -> None:
        if policy.undercuts:
            self._partition.reservations.reclaimers.update(dict.fromkeys(reservation.nominees))
        if victims:
            self.evict(victims, f"preempted for {policy.group} of queue {policy.app.queue.path}: {policy.grounds}")
            names = listed(
                f"{ask!r} of queue {ask.app.queue.path}" for ask in victims if ask.app and not ask.reservation
            )
            for ask in policy.members:
                self._partition.outbox.notice(ask, "Preempting", f"preempting {names}: {policy.grounds}")
        self._partition.bus.emit(Preempted(victims, reservation, policy.grounds))

    def evict(self, victims: list[Ask], message: str) -> None:
        partition = self._partition
        pods = [ask for ask in victims if not ask.reservation]
        partition.outbox.evict(pods, message, partition.qualified_name)
        partition.events.counts["preemptions"] += len(pods)
        for ask in victims:
            assert ask.app
            partition.transaction.assign(ask, preempted=True)
            partition.terminating.add(ask)
            partition.events.record(
                EventRecord.APP, EventRecord.SET, EventRecord.ALLOC_PREEMPT, ask.app.id, ask.key, ask.resources, message
            )
        for gang in filter(None, dict.fromkeys(map(gang_of, victims))):
            partition.bus.emit(GangChanged(gang))

    def check_nodes(self, ask: Ask) -> None:
        """Gives up the ask's preemption if one of its nodes no longer suits it, as after a cordon."""
        reservation = self._partition.reservations.of(ask)
        if reservation and reservation.preempting and reservation.ready:
            placeholders = reservation.placeholders.values()
            samples = {each.rules_json: each for each in placeholders}
            usable = {rules: self._partition.framework.could_ever(each) for rules, each in samples.items()}
            if any(each.node and not usable[each.rules_json][each.node.index] for each in placeholders):
                self._give_up(reservation)

    def _gone(self, event: AskGone) -> None:
        self._partition.reservations.reclaimers.pop(event.ask.key, None)
        for reservation in self._partition.reservations.stop_waiting_for(event.ask.key):
            if reservation.preempting and not reservation.awaited:
                self._set_deadline(reservation)

    def _closed(self, event: ReservationChanged) -> None:
        partition, reservation = self._partition, event.reservation
        if reservation.preempting and partition.reservations.by_holder.get(reservation.holder) is not reservation:
            partition.timers.cancel(reservation)
            for ask in filter(None, map(partition.asks.get, () if event.served else reservation.nominees)):
                partition.outbox.nominate(ask, "")

    def _victim_stays(self, event: VictimStays) -> None:
        """Whoever counted on it needs another plan."""
        partition, key = self._partition, event.key
        if event.refused:
            partition.terminating.spared[key] = None
            partition.timers.set(("spared", key), SPARED_SECONDS, lambda: partition.terminating.spared.pop(key))
        ask = partition.asks.get(key)
        if ask is None or ask.app is None or ask.terminating:
            return
        gang = gang_of(ask)
        # What its gang reserves for members to come was to go with it.
        for spared in (ask, *(other for other in (gang.asks() if gang else ()) if other.reservation)):
            spared.preempted = False
            partition.terminating.discard(spared)
        if gang:
            partition.bus.emit(GangChanged(gang))
        for reservation in partition.reservations.awaiting.get(key, ()):
            if reservation.preempting:
                self._give_up(reservation)

    def _recover(self, _: Synced) -> None:
        """After a restart the nominated nodes are reserved again, so that nobody is evicted twice."""
        partition = self._partition
        nominated: dict[Holder, dict[Ask, Node]] = {}
        for ask in partition.backlog.class_of:
            if node := partition.nodes.by_name.get(ask.nominated_node):
                nominated.setdefault(holder_of(ask), {})[ask] = node
        for nodes in map(self._with_members_to_come, nominated.values()):
            reservation = partition.reservations.open(next(iter(nodes)), Reason.PREEMPTION, partition.timers.now)
            shared = shared_claims(nodes)
            for ask, node in nodes.items():
                reserve_nominated_node(partition, reservation, ask, node, shared)
            self.nominate(
                reservation, nodes, [ask for node in nodes.values() for ask in partition.terminating.on(node)]
            )

    def _with_members_to_come(self, nodes: dict[Ask, Node]) -> dict[Ask, Node]:
        """They have no pod to carry a nomination, so the gang is placed again as if the victims had gone."""
        partition, group = self._partition, pod_group_of(next(iter(nodes)))
        if nodes.keys() >= set(members := group.unplaced()):
            return nodes
        preferred: Preferred = {}
        for ask, node in nodes.items():
            preferred.setdefault(ask.task_group, []).append(node)
        with partition.transaction.checkpoint():
            for ask in [ask for node in partition.terminating.versions for ask in partition.terminating.on(node)]:
                partition.transaction.evict(ask)
            misfit = Fitting(partition).fit(group.app, members, preferred)
            return nodes if misfit else {ask: ask.node for ask in members if ask.node}

    def _set_deadline(self, reservation: Reservation) -> None:
        seconds = EXIT_SECONDS if reservation.awaited else CLEAN_UP_SECONDS
        self._partition.timers.set(reservation, seconds, partial(self._expire, reservation))

    def _expire(self, reservation: Reservation) -> None:
        """Pods that are this slow to go are no longer counted on, so the next search may choose others."""
        for ask in filter(None, map(self._partition.asks.get, reservation.awaited)):
            self._partition.terminating.discard(ask)
        self._give_up(reservation)

    def _give_up(self, reservation: Reservation) -> None:
        assert reservation.app
        self._partition.reservations.close(reservation)
        self._partition.bus.emit(PreemptionFailed(reservation.app))
