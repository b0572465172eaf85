"""A new cache and core, fed with recorded inputs. What the two said to each other is made anew."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import msgspec

from shim.cache import inputs
from shim.cache.cache import KINDS, Cache
from shim.cache.machines import Transition
from shim.config.configmaps import merge
from shim.core.machine import Core
from shim.journal import records
from shim.journal.recorder import decisions_in
from shim.kube.objects import ConfigMap
from shim.model.meta import KubeObject
from shim.model.quantity import QuantityError
from shim.model.wire import Request, Response
from si_proto import si_pb2, sync_pb2
from si_proto.extensions_pb2 import Options


class Mismatch(Exception):
    """The replay and the journal disagree."""


class Rerun:
    def __init__(self, scheduler_name: str, now: float) -> None:
        self._now = now
        self.cache = Cache(scheduler_name, _NoWrites(), lambda: None, lambda: self._now)
        self.cache.standing_by = True
        self.cache.cut_objects = self._cut
        self.cache.shared.observers[:] = [self._moved]
        self.core: Core | None = None
        self.outcomes: deque[records.Outcome] = deque()  # not yet held against the journal
        self._cuts: tuple[int, ...] = ()
        self._registration = si_pb2.RegisterResourceManagerRequest()
        self._requests: deque[Request] = deque()
        self._responses: defaultdict[records.Stream, deque[Response]] = defaultdict(deque)

    def feed(self, record: inputs.Input) -> None:
        cache, self._now = self.cache, record.time
        match record:
            case records.Seen():
                gone = record.object == records.GONE
                current = None if gone else msgspec.json.decode(record.object, type=KINDS.get(record.kind, KubeObject))
                with suppress(QuantityError):  # the informer passed over it too
                    cache.apply(inputs.ObjectChanged(record.source, record.kind, record.key, current))
            case records.CoreStarted() | records.CoreApplied() | records.CoreRan() | records.CoreAnswered():
                self._feed_core(record)
            case inputs.Sent():
                self._cuts = record.cuts
                requests = cache.apply(record)
                self._requests += requests if self.core else ()
            case records.Received():
                response = self._response(record)
                self.outcomes += decisions_in(response, cache)
                cache.receive(response)
            case records.Configured():
                cache.configure(merge(None, ConfigMap(data=record.data)))
            case records.Registering():
                self._registration = cache.registration(Options.FromString(record.options))
            case records.Afresh():
                cache.core_lost(record.cause)
            case _:
                cache.apply(record)

    def catch_up(self, now: float) -> Core:
        """Send all that the cache has to a new core, which places nothing. Raises ValueError."""
        cache, self._now = self.cache, now
        core = Core(cache.registration(self._registration.options), "replay", now)
        cache.registered(core.registration)
        cache.lead()
        while not cache.synced:
            for request in cache.differences():
                core.receive(request, now)
            core.run(now, 0)
            for response in core.take():
                cache.receive(response)
        return core

    def _feed_core(self, record: inputs.Input) -> None:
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

    def _cut(self, objects: Iterable[sync_pb2.Object]) -> Iterator[list[sync_pb2.Object]]:
        """Redacted objects have other sizes, and the requests must still get the numbers that they had."""
        rest = iter(objects)
        parts = [*(list(islice(rest, count)) for count in self._cuts), list(rest)]
        return filter(None, parts)

    def _moved(self, transition: Transition) -> None:
        self.outcomes.append(records.Moved(*transition))


class _NoWrites:
    """How each write ended is among the inputs."""

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    bind = interrupt = report = event = evict = nominate = release_claim = _ignore
