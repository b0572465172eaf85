"""A registration at the edge: puts its requests in order, drives its core by the clock, and queues the answers."""

import asyncio
import contextlib
import grp
import os
import pwd
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable

import structlog
from prometheus_client import CollectorRegistry, Histogram, generate_latest

from shim.core.machine import Core
from shim.model.wire import Request, Response
from si_proto import si_pb2

log = structlog.get_logger()

STEPS_PER_TURN = 100
MAX_RESOURCE_MANAGERS = 16
# Counted in messages. While a client leaves this many decisions unread, no more are made.
MAX_UNREAD_DECISIONS = 64
# A client need not open every stream, so of any other answers only the newest are kept for it.
MAX_UNREAD = 4096

MakeCore = Callable[[si_pb2.RegisterResourceManagerRequest, str, float], Core]

_BUCKETS = [10.0**exponent for exponent in range(-4, 4)]


class Timings:
    """The names are YuniKorn's. Like its histograms, they count seconds."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._cycle = self._histogram("cycle", "Seconds for one turn of the core in which it tried some ask.")
        self._latency = self._histogram("latency", "Seconds for one try of an ask, as the mean of its turn.")

    def observe_turn(self, seconds: float, attempts: int) -> None:
        if attempts:
            self._cycle.observe(seconds)
        for _ in range(attempts):
            self._latency.observe(seconds / attempts)

    def exposition(self) -> str:
        return generate_latest(self._registry).decode()

    def _histogram(self, what: str, documentation: str) -> Histogram:
        name = f"yunikorn_scheduler_scheduling_{what}_milliseconds"
        return Histogram(name, documentation, buckets=_BUCKETS, registry=self._registry)


class SessionEnded(Exception):
    pass


class Session:
    def __init__(self, request: si_pb2.RegisterResourceManagerRequest, make_core: MakeCore = Core) -> None:
        self.core = make_core(request, uuid.uuid4().hex, time.time())
        self.ended = ""  # why
        self.replaced = False
        self.timings = Timings()
        self._next_sequence = 1
        self._unread: defaultdict[type, deque[Response]] = defaultdict(deque)
        self._work = asyncio.Event()
        self._progress = asyncio.Event()
        self._driver = asyncio.create_task(self._drive())

    async def submit(self, request: Request) -> None:
        """Each stream is itself in order, so waiting here for the request's turn needs no buffer."""
        sequence = request.order.sequence
        if sequence and request.order.registration != self.core.registration:
            raise SessionEnded("the request belongs to an earlier registration")
        while sequence > self._next_sequence:
            await self._await_progress()
        if isinstance(request, si_pb2.ApplicationRequest) and self.core.partition.queues.spec.group_resolver == "os":
            await asyncio.to_thread(fill_in_groups, request)
        if self.ended:
            raise SessionEnded(self.ended)
        if sequence and sequence < self._next_sequence:
            return  # a repeat
        try:
            self.core.receive(request, time.time())
        except Exception as error:
            self._fail(error)
            raise SessionEnded(self.ended) from error
        self._next_sequence += bool(sequence)
        self._collect()
        self.poke()

    @property
    def idle(self) -> bool:
        return not self._work.is_set()

    async def answer(self, kind: type, done: Callable[[], bool]) -> Response | None:
        """The next answer of one stream, or None once there is none and the stream is `done`."""
        unread = self._unread[kind]
        while not unread:
            if done():
                return None
            await self._await_progress()
        if len(unread) == MAX_UNREAD_DECISIONS:
            self.poke()
        return unread.popleft()

    def catch_up(self) -> None:
        """The clock of an idle core stands still, so it is moved on before a query."""
        try:
            self.core.run(time.time(), 0)
        except Exception as error:
            self._fail(error)
        self.poke()

    def poke(self) -> None:
        """The core may have work."""
        self._work.set()

    def end(self, why: str) -> None:
        self.ended = self.ended or why
        self._driver.cancel()
        self._signal_progress()

    async def _drive(self) -> None:
        try:
            while True:
                self._work.clear()
                backed_up = len(self._unread[si_pb2.AllocationResponse]) >= MAX_UNREAD_DECISIONS
                more = not backed_up and self._turn()
                self._collect()
                if more:
                    self.poke()
                    await asyncio.sleep(0)
                else:
                    await self._rest(None if backed_up else self.core.next_deadline)
        except Exception as error:
            self._fail(error)

    def _turn(self) -> bool:
        started, attempts = time.perf_counter(), self.core.cycle.attempts
        more = self.core.run(time.time(), STEPS_PER_TURN)
        self.timings.observe_turn(time.perf_counter() - started, self.core.cycle.attempts - attempts)
        return more

    async def _rest(self, deadline: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if deadline is None else max(0.001, deadline - time.time())):
                await self._work.wait()

    def _fail(self, error: Exception) -> None:
        """The state can no longer be trusted. The client registers again and sends it all again."""
        log.error("the core failed", rm=self.core.request.rmID, exc_info=error)
        self.end(f"the core failed: {error!r}")

    def _collect(self) -> None:
        for response in self.core.take():
            unread = self._unread[type(response)]
            unread.append(response)
            if len(unread) > MAX_UNREAD and not isinstance(response, si_pb2.AllocationResponse):
                unread.popleft()
        self._signal_progress()

    def _signal_progress(self) -> None:
        self._progress.set()
        self._progress = asyncio.Event()

    async def _await_progress(self) -> None:
        if not self.ended:
            await self._progress.wait()
        if self.ended:
            raise SessionEnded(self.ended)


class Sessions:
    """The current registration of each resource manager."""

    def __init__(self, make_core: MakeCore = Core) -> None:
        self._make_core = make_core
        self.by_rm: dict[str, Session] = {}

    def register(self, request: si_pb2.RegisterResourceManagerRequest) -> Session:
        """Registering again erases all of the resource manager's state. Raises ValueError, and then changes nothing."""
        if not request.rmID:
            raise ValueError("a registration needs an rmID")
        if request.rmID not in self.by_rm and len(self.by_rm) >= MAX_RESOURCE_MANAGERS:
            raise ValueError(f"the core already serves its limit of {MAX_RESOURCE_MANAGERS} resource managers")
        session = Session(request, self._make_core)
        if earlier := self.by_rm.get(request.rmID):
            earlier.replaced = True
            earlier.end("the resource manager registered again")
        self.by_rm[request.rmID] = session
        log.info("resource manager registered", rm=request.rmID, registration=session.core.registration)
        return session

    def find(self, rm_id: str) -> Session:
        """Raises SessionEnded."""
        session = self.by_rm.get(rm_id)
        if session is None or session.ended:
            raise SessionEnded(session.ended if session else f"resource manager {rm_id!r} is not registered")
        return session

    def end_all(self) -> None:
        for session in self.by_rm.values():
            session.end("the core is stopping")


def fill_in_groups(request: si_pb2.ApplicationRequest) -> None:
    """Give each user who came without groups those that this machine knows. May block on a name service."""
    for addition in request.new:
        if not addition.ugi.groups:
            addition.ugi.groups.extend(_groups_of(addition.ugi.user))


def _groups_of(user: str) -> list[str]:
    try:
        ids = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    except (KeyError, ValueError, OSError):
        return []
    names = []
    for group_id in ids:
        with contextlib.suppress(KeyError):
            names.append(grp.getgrgid(group_id).gr_name)
    return names
