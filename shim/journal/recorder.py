"""Listens to a scheduler's cache and embedded core, and writes down each input and what came of it."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import msgspec

from shim import __version__
from shim.cache import inputs
from shim.cache.cache import Cache
from shim.cache.history import MAX_CAUSE
from shim.cache.machines import Transition
from shim.core import machine
from shim.journal import records
from shim.journal.redaction import Redactor, redacted_options, redacted_response, redacted_settings
from shim.journal.writer import Writer
from shim.model.devices import DeviceGrant
from shim.model.meta import KubeObject
from shim.model.wire import Response, batches
from shim.util.text import shorten
from si_proto import si_pb2, sync_pb2
from si_proto.extensions_pb2 import Options

SEGMENT_SHARE = 0.25  # of the journal's size, without the snapshot

_decode_grant = msgspec.json.Decoder(DeviceGrant).decode


class Journal:
    def __init__(self, writer: Writer, options: Options, clock: Callable[[], float], *, remote_core: bool) -> None:
        """`clock` gives the time of day. It must also be the cache's."""
        self.writer, self.clock, self.remote_core = writer, clock, remote_core
        key = secrets.token_bytes(32)
        self._redactor, self._snapshot_redactor = Redactor(key, options), Redactor(key, options)
        self._options = redacted_options(options)
        self._objects: dict[tuple[str, str], KubeObject] = {}  # as the watches last showed them, by kind and key
        self._inputs = 0
        self._sent = inputs.Sent()

    def listen_to_cache(self, cache: Cache, scheduler_name: str) -> None:
        """The cache must be new, and standing by."""
        self._cache, self._scheduler_name = cache, scheduler_name
        cache.listener, cache.cut_objects = self._cache_input, self._cut
        cache.shared.observers.append(self._moved)
        self._begin_segment(self.clock())

    def core(self, request: si_pb2.RegisterResourceManagerRequest, registration: str, now: float) -> machine.Core:
        """A new core, to which the journal listens."""
        core = machine.Core(request, registration, now)
        core.listener = self._core_input
        self._add(records.CoreStarted(registration, time=now))
        return core

    def _core_input(self, event: machine.Input) -> None:
        match event:
            case machine.Received(si_pb2.ApplicationRequest(new=added), now) if any(new.ugi.groups for new in added):
                self._add(records.CoreApplied(tuple(tuple(new.ugi.groups) for new in added), time=now))
            case machine.Received(_, now):
                self._add(records.CoreApplied(time=now))
            case machine.Ran(steps, now):
                self._add(records.CoreRan(steps, time=now))
            case machine.Taken(now):
                self._add(records.CoreAnswered(time=now))

    def _cache_input(self, event: inputs.Input) -> None:
        now = event.time
        if isinstance(event, inputs.Sent | inputs.ObjectChanged) and self.writer.fill >= SEGMENT_SHARE:
            self._begin_segment(now)
        match event:
            case inputs.ObjectChanged():
                self._object_changed(event)
            case inputs.CoreResponded():
                self._core_responded(event)
            case inputs.SettingsChanged():
                self._add(records.Configured(redacted_settings(event.settings), time=now))
            case inputs.RegistrationBegun():
                self._add(records.Registering(redacted_options(event.options), time=now))
            case inputs.Sent():
                self._sent = event
                self._add(event)
            case _:
                self._add(event)

    def _add(self, record: inputs.Input) -> None:
        self._inputs += 1
        self.writer.add(record)

    def _object_changed(self, event: inputs.ObjectChanged) -> None:
        current = None if self.writer.failure else event.current
        encoded = self._redactor.encode(current) if current else records.GONE
        self._add(records.Seen(event.source, event.kind, event.key, encoded, time=event.time))
        if current is None:
            self._objects.pop((event.kind, event.key), None)
        elif event.source == "watch":
            self._objects[event.kind, event.key] = current

    def _core_responded(self, event: inputs.CoreResponded) -> None:
        response, message = event.response, None
        if self.remote_core:
            response = redacted_response(response)
            message = response.SerializeToString()
        self._add(records.Received(records.STREAM_OF[type(response)], message, time=event.time))
        for decision in decisions_in(response, self._cache):
            self.writer.add(decision)

    def _cut(self, objects: Iterable[sync_pb2.Object]) -> list[list[sync_pb2.Object]]:
        parts = list(batches(objects))
        self._sent.cuts = tuple(map(len, parts)) if len(parts) > 1 else ()
        return parts

    def _moved(self, transition: Transition) -> None:
        kind, name, event, source, target, cause = transition
        self.writer.add(records.Moved(kind, name, event, source, target, shorten(cause, MAX_CAUSE)))

    def _begin_segment(self, now: float) -> None:
        """The objects are gathered now. They never change, so the writer's thread can encode them later."""
        core: Literal["remote", "embedded"] = "remote" if self.remote_core else "embedded"
        header = records.Header(records.FORMAT, now, __version__, self._scheduler_name, core, self._inputs)
        settings, objects = self._cache.reader.settings, self._objects.copy()
        usage = self._cache.usage_checkpoint

        def snapshot() -> Iterator[records.Record]:
            yield header
            yield records.Configured(redacted_settings(settings), time=now)
            yield records.Registering(self._options, time=now)
            if usage:
                yield inputs.UsageRestored(usage, time=now)
            for (kind, key), current in objects.items():
                yield records.Seen("watch", kind, key, self._snapshot_redactor.encode(current), time=now)
            yield records.Afresh("the snapshot is complete", time=now)

        self.writer.begin(snapshot())


def decisions_in(response: Response, cache: Cache) -> Iterator[records.Outcome]:
    """The placements and preemptions in an answer of the core."""

    def name(uid: str) -> str:
        task = cache.tasks.by_uid.get(uid)
        return task.name if task else uid

    if isinstance(response, si_pb2.AllocationResponse):
        for new in response.new:
            yield records.Decided(name(new.allocationKey), new.nodeID, _devices(new.decision.grants.get("devices")))
    elif isinstance(response, sync_pb2.SyncResponse):
        for preemption in response.preemptions:
            yield records.Preempted(tuple(map(name, preemption.allocation_keys)))


def _devices(encoded: bytes | None) -> tuple[str, ...]:
    allocations = _decode_grant(encoded).allocations if encoded else []
    return tuple(f"{each.driver}/{each.pool}/{each.device}" for one in allocations for each in one.devices.results)
