"""A new cache and core, fed with the inputs of one segment. What the two said to each other is made anew."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import msgspec

from shim.cache.cache import KINDS, Cache
from shim.cache.machines import Observer, Transition
from shim.cache.records import Task
from shim.config.configmaps import merge
from shim.core.machine import Core
from shim.journal import records
from shim.journal.outcomes import decisions_in
from shim.kube.objects import ConfigMap
from shim.model.quantity import QuantityError
from shim.model.wire import Request, Response
from si_proto import si_pb2, sync_pb2
from si_proto.extensions_pb2 import Options


class Mismatch(Exception):
    """The input presupposes something that has not happened in the replay."""


class Stage:
    def __init__(self, header: records.Header, observe: Observer) -> None:
        self._now, self._observe = header.time, observe
        self.cache = Cache(header.scheduler_name, _NoWrites(), lambda: None, lambda: self._now)
        self.cache.standing_by = True
        self.cache.cut_objects = self._cut
        self.cache.shared.observers[:] = [self._moved]
        self.core: Core | None = None
        self.in_snapshot = True
        self.outcomes: deque[records.Outcome] = deque()
        self._cuts: tuple[int, ...] = ()
        self._registration = si_pb2.RegisterResourceManagerRequest()
        self._requests: deque[Request] = deque()
        self._responses: defaultdict[records.Stream, deque[Response]] = defaultdict(deque)

    def feed(self, record: records.Input) -> None:
        self._now = record.time
        match record:
            case records.Seen():
                self._see(record)
            case records.CoreStarted() | records.CoreApplied() | records.CoreRan() | records.CoreAnswered():
                self._feed_core(record)
            case records.Settled() | records.Bound() | records.NotBound() | records.VictimsStay():
                self._end_write(record)
            case _:
                self._feed_cache(record)

    def _feed_cache(self, record: records.Input) -> None:
        cache = self.cache
        match record:
            case records.Sent():
                self._cuts = record.cuts
                requests = cache.differences()
                self._requests += requests if self.core else ()
            case records.Received():
                response = self._response(record)
                self.outcomes += decisions_in(response, cache)
                cache.receive(response)
            case records.Configured():
                cache.configure(merge(None, ConfigMap(data=record.data)))
            case records.Registering():
                self._registration = cache.registration(Options.FromString(record.options))
            case records.Registered():
                cache.registered(record.registration)
            case records.Lost():
                cache.core_lost(record.cause)
            case records.Led():
                cache.lead()
            case records.Afresh():
                cache.start_afresh(record.cause)
                self.in_snapshot = False

    def _see(self, record: records.Seen) -> None:
        kind, mirror = record.kind, self.cache.mirror
        current = None if record.object == records.GONE else msgspec.json.decode(record.object, type=KINDS[kind])
        if record.source == "watch":
            with suppress(QuantityError):  # the informer passed over it too
                self.cache.watched(kind, record.key, current)
        elif current is None:
            mirror.missed(kind, record.key)
        elif record.source == "reply":
            mirror.replied(kind, current)
        else:
            mirror.created(kind, current)

    def _end_write(self, record: records.Input) -> None:
        decisions, tasks = self.cache.decisions, self.cache.tasks.by_uid
        match record:
            case records.Settled() if record.uid in tasks:
                decisions.settle(tasks[record.uid])
            case records.Bound():
                decisions.bound(self._allocated(record.uid))
            case records.NotBound():
                decisions.not_bound(self._allocated(record.uid), record.cause, stale=record.stale)
            case records.VictimsStay():
                decisions.keys_stay(record.refused, record.dropped)

    def _feed_core(self, record: records.Input) -> None:
        if isinstance(record, records.CoreStarted):
            self.core = Core(self._registration, record.registration, record.time)
            self._requests.clear()
            self._responses.clear()
        elif self.core is None:
            raise Mismatch("the core has not been started")
        elif isinstance(record, records.CoreRan):
            self.core.run(record.time, record.steps)
        elif isinstance(record, records.CoreApplied):
            self.core.receive(self._request(record), record.time)
        else:
            for response in self.core.take():
                self._responses[records.STREAM_OF[type(response)]].append(response)

    def _request(self, record: records.CoreApplied) -> Request:
        if not self._requests:
            raise Mismatch("the core took a request, and in the replay the cache has sent none")
        request = self._requests.popleft()
        if isinstance(request, si_pb2.ApplicationRequest):
            for new, groups in zip(request.new, record.groups, strict=False):
                new.ugi.groups[:] = groups
        return request

    def _response(self, record: records.Received) -> Response:
        if record.message is not None:
            return records.STREAMS[record.stream].FromString(record.message)
        if not self._responses[record.stream]:
            raise Mismatch(f"the core answered on the {record.stream} stream, and in the replay it has not")
        return self._responses[record.stream].popleft()

    def _allocated(self, uid: str) -> Task:
        task = self.cache.tasks.by_uid.get(uid)
        if task is None or task.decision is None:
            raise Mismatch(f"a binding of pod {task.name if task else uid} ended, and in the replay none has begun")
        return task

    def _cut(self, objects: Iterable[sync_pb2.Object]) -> Iterator[list[sync_pb2.Object]]:
        """Redacted objects have other sizes, and the requests must still get the numbers that they had."""
        rest = iter(objects)
        parts = [*(list(islice(rest, count)) for count in self._cuts), list(rest)]
        return filter(None, parts)

    def _moved(self, transition: Transition) -> None:
        if not self.in_snapshot:
            self.outcomes.append(records.Moved(transition.kind, transition.name, transition.event))
            self._observe(transition)


class _NoWrites:
    """How each write ended is among the inputs."""

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    bind = interrupt = report = event = evict = nominate = release_claim = _ignore
