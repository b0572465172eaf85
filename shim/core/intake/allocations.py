"""Allocation requests: asks, pods that are already bound, other schedulers' pods, and releases."""

import msgspec

from shim.core.intake.asks import BadAsk, read_ask
from shim.core.partition import Partition
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, Grants
from shim.core.state.events import AskGone
from shim.core.state.nodes import Node
from shim.core.state.placement_rules import RECOVERY_QUEUE
from shim.model.wire import FOREIGN_TAG
from si_proto import si_pb2
from si_proto.si_pb2 import EventRecord


class AllocationIntake:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition

    def apply(self, request: si_pb2.AllocationRequest) -> None:
        messages = list(request.allocations)
        # All are read first: one step for many pods runs faster than many steps for one, which crowd the CPU's caches.
        for message, ask in zip(messages, list(map(_read_or_refuse, messages)), strict=True):
            try:
                self._put(message, ask)
            except BadAsk as error:
                self._partition.events.counts["allocations rejected"] += 1
                self._partition.outbox.allocations.append(
                    si_pb2.RejectedAllocation(
                        allocationKey=message.allocationKey,
                        applicationID=message.applicationID,
                        reason=str(error),
                        revision=message.facts.revision,
                    )
                )
        for release in request.releases.allocationsToRelease:
            self._release(release)

    def drop(self, ask: Ask, detail: EventRecord.ChangeDetail.ValueType, message: str, *, echo: bool = True) -> None:
        """The ask is gone for good."""
        partition, app, node = self._partition, ask.app, ask.node
        partition.remove_ask(ask)
        partition.bus.emit(AskGone(ask, node))
        if app is None or ask.reservation:
            return
        if node is None:
            detail = EventRecord.REQUEST_CANCEL
        else:
            self._count_release(ask, node, message if echo else None)
        partition.events.record(EventRecord.APP, EventRecord.REMOVE, detail, app.id, ask.key, ask.resources)
        partition.apps.lost_an_ask(app)

    def _put(self, message: si_pb2.Allocation, ask: Ask | BadAsk) -> None:
        partition = self._partition
        before = partition.asks.get(message.allocationKey)
        app, node = self._locate(message, before)
        if isinstance(ask, BadAsk):
            raise ask
        ask.app, ask.arrival = app, before.arrival if before else partition.next_arrival()
        ask.created = ask.created or (before.created if before else partition.timers.now)
        grants = self._read_grants(message)
        was_on = before.node if before else None
        if before:
            if not node and not ask.revision:
                node, grants = before.node, before.grants  # si.v1's way to resize
            ask.placed_at = before.placed_at if node is was_on else ask.placed_at
            ask.preempted = before.preempted and node is not None
            ask.replaced_placeholder = before.replaced_placeholder and node is was_on
            partition.remove_ask(before)
        if node and node is not was_on and not 0 < ask.placed_at < partition.timers.now:
            ask.placed_at = partition.timers.now
        partition.add_ask(ask, node, grants)
        if node and before and not was_on:
            partition.bus.emit(AskGone(before, None))
        if before and before.app and before.app is not ask.app:
            partition.apps.lost_an_ask(before.app)
        if ask.app and not before and not node:
            partition.events.record(
                EventRecord.APP, EventRecord.ADD, EventRecord.APP_REQUEST, ask.app.id, ask.key, ask.resources
            )
        if ask.app and node and node is not was_on:
            partition.count_allocation(ask.app, ask, node)
            if not ask.revision:
                partition.outbox.allocate(ask, partition.qualified_name)

    def _locate(self, message: si_pb2.Allocation, before: Ask | None) -> tuple[Application | None, Node | None]:
        partition = self._partition
        foreign = FOREIGN_TAG in message.allocationTags
        app = None if foreign else partition.apps.active.get(message.applicationID)
        node = partition.nodes.by_name.get(message.nodeID)
        if not partition.is_named(message.partitionName):
            raise BadAsk(f"partition {message.partitionName} is not scheduled: only {partition.name} is")
        if not foreign and app is None:
            raise BadAsk(f"application {message.applicationID} does not exist")
        if node is None and app and message.nodeID and message.facts.revision:
            was_on = before.node if before else None
            node = was_on if was_on and was_on.name == message.nodeID else partition.nodes.absent(message.nodeID)
        if node is None and (message.nodeID or (foreign and not message.facts.nominated_node)):
            raise BadAsk(f"node {message.nodeID} does not exist" if message.nodeID else "a foreign pod needs a node")
        resized = before and not message.facts.revision
        if app and not (node or resized) and app.queue.path == RECOVERY_QUEUE:
            raise BadAsk(f"application {app.id} is in {RECOVERY_QUEUE}, which is only for pods that already run")
        return app, node

    def _read_grants(self, message: si_pb2.Allocation) -> Grants:
        sent = message.facts.grants
        if not sent:
            return {}
        try:
            plugins = [plugin for plugin in self._partition.framework.plugins if plugin.name and plugin.name in sent]
            return {plugin.name: msgspec.json.decode(sent[plugin.name], type=plugin.grant_type) for plugin in plugins}
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise BadAsk(f"its grants cannot be read: {error}") from None

    def _release(self, release: si_pb2.AllocationRelease) -> None:
        """An empty key releases a whole application; an empty application, a foreign pod."""
        partition = self._partition
        app = partition.apps.active.get(release.applicationID)
        if release.allocationKey:
            ask = partition.asks.get(release.allocationKey)
            asks = [ask] if ask and (ask.app.id if ask.app else "") == release.applicationID else []
        else:
            asks = list(app.asks.values()) if app else []
        for ask in asks:
            # The other types confirm a release that the core asked for.
            echo = release.terminationType in (si_pb2.STOPPED_BY_RM, si_pb2.UNKNOWN_TERMINATION_TYPE)
            self.drop(ask, EventRecord.ALLOC_CANCEL, release.message, echo=echo and not ask.revision)

    def _count_release(self, ask: Ask, node: Node, message: str | None) -> None:
        partition, app = self._partition, ask.app
        assert app
        app.queue.releases += 1
        partition.events.counts["allocations released"] += 1
        partition.events.record(
            EventRecord.NODE, EventRecord.REMOVE, EventRecord.NODE_ALLOC, node.name, ask.key, ask.resources
        )
        if message is not None:
            partition.outbox.release(ask, si_pb2.STOPPED_BY_RM, message, partition.qualified_name)


def _read_or_refuse(message: si_pb2.Allocation) -> Ask | BadAsk:
    try:
        return read_ask(message, None, 0.0, 0)
    except BadAsk as error:
        return error
