"""Carries decisions out, many at a time: their claims and volumes first, then the binding itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

import msgspec
import structlog

from shim.cache.decisions import Decisions
from shim.cache.gangs.gang import Gang
from shim.cache.records import Task
from shim.dispatch.steps import BindFailure, Binding, StaleDecision, Step
from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.objects import Pod
from shim.util.backoff import Backoff

log = structlog.get_logger()

WRITES_IN_FLIGHT = 64
BIND_ATTEMPTS = 4
FIRST_LOOK = 0.02  # seconds until a pod that lets another scheduler go first looks again; later looks are rarer
NOMINATE_AFTER = 0.5  # seconds of waiting for a volume or device; a shorter wait is not worth a write

MakeWay = Callable[[str], Awaitable[None]]  # clears a node of the placeholder pods whose capacity is given away


class _Job:
    def __init__(self) -> None:
        self.decided = time.monotonic()
        self.has_slot = False
        self.wait: asyncio.Timeout | None = None  # around the steps' waits, to cut them short
        self.stepped_aside = False
        self.nomination: asyncio.TimerHandle | None = None
        self.nominated = False

    def cut_short(self) -> None:
        if self.wait and self.stepped_aside and not self.wait.expired():
            self.wait.reschedule(0)


class _GangStart(NamedTuple):
    """Members that were decided together. None is bound until all may be."""

    members: list[Task]
    failure: asyncio.Task[StaleDecision | None]


class Binder:
    def __init__(
        self,
        client: KubeClient,
        decisions: Decisions,
        steps: Sequence[Step],
        make_way: MakeWay,
        nominate: Callable[[Task], None],
    ) -> None:
        self._client, self._decisions, self._steps, self._make_way = client, decisions, steps, make_way
        self._nominate = nominate
        self._slots = asyncio.Semaphore(WRITES_IN_FLIGHT)
        self._jobs: dict[Task, _Job] = {}
        self._starting: dict[Gang, _GangStart] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._writing = 0
        self._stopping = False
        self.quiet = asyncio.Event()  # no decision is being written or waits to be
        self.quiet.set()
        self.on_bound: list[Callable[[float], None]] = []  # given the seconds from decision to binding

    def bind(self, task: Task) -> None:
        self._jobs[task] = job = _Job()
        self._count_writing(1)
        running = asyncio.create_task(self._run(task, job, self._join_start(task.gang, task) if task.gang else None))
        self._running.add(running)
        running.add_done_callback(self._running.discard)

    def interrupt(self, task: Task) -> None:
        if job := self._jobs.get(task):
            job.cut_short()

    async def finish(self) -> None:
        """Complete the writes that have begun, and drop the decisions whose writes have not."""
        self._stopping = True
        for job in self._jobs.values():
            job.cut_short()
        if self._running:
            await asyncio.wait(self._running)

    def abandon(self) -> None:
        for running in self._running:
            running.cancel()

    def _join_start(self, gang: Gang, task: Task) -> _GangStart:
        if gang not in self._starting:
            self._starting[gang] = _GangStart([], asyncio.create_task(self._await_start(gang)))
        self._starting[gang].members.append(task)
        return self._starting[gang]

    async def _await_start(self, gang: Gang) -> StaleDecision | None:
        """One stale decision withdraws all, so that the core places the gang whole again."""
        members, began, settled = self._starting[gang].members, time.monotonic(), 0
        try:
            while delay := max(self._delay(task, began) for task in members):
                for task in members[settled:]:
                    self._decisions.settle(task)
                settled = len(members)
                await _pause(delay, began)
        except StaleDecision as failure:
            return failure
        finally:
            del self._starting[gang]
        return None

    async def _run(self, task: Task, job: _Job, start: _GangStart | None) -> None:
        failure: Exception | None = await start.failure if start else None
        if failure:
            self._count_writing(-1)
        else:
            await self._slots.acquire()
            job.has_slot = True
            failure = await self._carry_out(task, job)
            self._give_up_slot(job)
        del self._jobs[task]
        if failure is None:
            self._decisions.bound(task)
            for observe in self.on_bound:
                observe(time.monotonic() - job.decided)
        else:
            self._decisions.not_bound(task, str(failure), stale=isinstance(failure, StaleDecision))
            if job.nominated:
                self._nominate(task)

    async def _carry_out(self, task: Task, job: _Job) -> Exception | None:
        assert task.decision
        contested = partial(self._decisions.devices_are_contested, task)
        binding = Binding(task.pod, task.node, partial(self._step_aside, task, job), contested)
        grants = task.decision.grants
        begun: list[tuple[Step, bytes]] = []
        try:
            await self._let_others_go_first(task, job)
            await self._make_way(task.node)
            self._check(task)
            for step in self._steps:
                if step.name in grants:
                    begun.append((step, grants[step.name]))
                    await step.prepare(binding, grants[step.name])
            if begun:
                await self._settle(task, job, binding, begun)
                self._check(task)
            await self._write_binding(task)
        except Exception as failure:
            if not isinstance(failure, BindFailure | KubeError):
                log.exception("binding failed unexpectedly", pod=task.name)
            for step, grant in reversed(begun):
                await self._undo(step, binding, grant)
            return failure
        return None

    async def _let_others_go_first(self, task: Task, job: _Job) -> None:
        """Returns with a write slot. A pod that waits holds none, so uncontested nodes are not held up."""
        while True:
            if delay := self._delay(task, job.decided):
                if job.has_slot:
                    self._give_up_slot(job)
                    self._decisions.settle(task)
                await _pause(delay, job.decided)
            elif job.has_slot:
                return
            else:
                self._count_writing(1)
                await self._slots.acquire()
                job.has_slot = True

    def _delay(self, task: Task, since: float) -> float:
        """Raises StaleDecision."""
        if self._stopping:
            raise StaleDecision("the scheduler is stopping")
        self._check(task)
        return self._decisions.delay(task, time.monotonic() - since)

    def _check(self, task: Task) -> None:
        if objection := self._decisions.objection(task):
            raise StaleDecision(objection)

    async def _settle(self, task: Task, job: _Job, binding: Binding, begun: list[tuple[Step, bytes]]) -> None:
        try:
            async with asyncio.timeout(None) as job.wait:
                for step, grant in begun:
                    await step.settle(binding, grant)
        except TimeoutError:
            raise StaleDecision(task.objection or "the scheduler is stopping") from None
        finally:
            job.wait = None
            if job.nomination:
                job.nomination.cancel()

    def _step_aside(self, task: Task, job: _Job) -> None:
        if not job.stepped_aside:
            job.nomination = asyncio.get_running_loop().call_later(NOMINATE_AFTER, self._show_node, task, job)
        job.stepped_aside = True
        self._give_up_slot(job)
        self._decisions.settle(task)
        if self._stopping or task.objection:
            job.cut_short()

    def _show_node(self, task: Task, job: _Job) -> None:
        job.nominated = True
        self._nominate(task)

    def _give_up_slot(self, job: _Job) -> None:
        if job.has_slot:
            job.has_slot = False
            self._slots.release()
            self._count_writing(-1)

    def _count_writing(self, change: int) -> None:
        self._writing += change
        if self._writing:
            self.quiet.clear()
        else:
            self.quiet.set()

    async def _write_binding(self, task: Task) -> None:
        """Returns once the pod is known to be on its node, and raises once it is known not to be."""
        meta = task.pod.metadata
        path = kinds.POD.path(meta.namespace, meta.name, "binding")
        body = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": meta.name, "uid": meta.uid},
            "target": {"kind": "Node", "name": task.node},
        }
        backoff = Backoff(0.1, 5.0)
        for attempt in range(1, BIND_ATTEMPTS + 1):
            try:
                await self._client.post(path, body)
                return
            except KubeError as error:
                if await self._is_bound(task, backoff):
                    return
                if not error.transient or attempt == BIND_ATTEMPTS:
                    raise BindFailure(f"binding to {task.node} failed: {error}") from None
                await asyncio.sleep(error.pause + backoff.next())
                self._check(task)

    async def _is_bound(self, task: Task, backoff: Backoff) -> bool:
        """Reads the pod back, for as long as it takes: until then, what it may hold cannot be given to another."""
        meta = task.pod.metadata
        while not task.pod.spec.node_name and not task.gone:
            try:
                pod = msgspec.json.decode(await self._client.get(kinds.POD.path(meta.namespace, meta.name)), type=Pod)
            except KubeError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    raise StaleDecision("the pod was deleted") from None
                if not error.transient:
                    return False
                await asyncio.sleep(error.pause + backoff.next())
            else:
                return _is_on_its_node(task, pod)
        return _is_on_its_node(task, task.pod)

    async def _undo(self, step: Step, binding: Binding, grant: bytes) -> None:
        backoff = Backoff(0.1, 5.0)
        while True:
            try:
                return await step.undo(binding, grant)
            except Exception as error:
                if not (isinstance(error, KubeError) and error.transient):
                    log.error("cannot undo a write", pod=binding.pod.metadata.key, step=step.name, cause=repr(error))
                    return None
                await asyncio.sleep(error.pause + backoff.next())


async def _pause(delay: float, since: float) -> None:
    await asyncio.sleep(min(delay, max(FIRST_LOOK, (time.monotonic() - since) / 2)))


def _is_on_its_node(task: Task, pod: Pod) -> bool:
    if pod.metadata.uid == task.uid and pod.spec.node_name == task.node:
        return True
    if task.gone or pod.metadata.uid != task.uid or pod.spec.node_name or pod.metadata.deletion_timestamp:
        raise StaleDecision("the pod was deleted, or bound by someone else")
    return False
