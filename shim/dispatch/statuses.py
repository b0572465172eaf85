"""Writes to a pod's status why it waits, or why it has failed."""

import asyncio
import time
from http import HTTPStatus

import structlog

from shim.cache.records import Refusal, Task
from shim.cache.states import TaskState
from shim.dispatch.events import Events
from shim.kube import kinds
from shim.kube.client import KubeClient, RateLimiter
from shim.kube.errors import KubeError
from shim.model.times import rfc3339
from shim.model.wire import UNMADE_CLAIM
from shim.util.backoff import Backoff

log = structlog.get_logger()

WRITERS = 8
# While nodes come and go, the counts in every reason keep changing. Writing them all would slow the bindings.
REWORDINGS_PER_SECOND, REWORDINGS_AT_ONCE = 10, 200


class Statuses:
    """A pod is queued at most once, and what is written is whatever holds when its turn comes."""

    def __init__(self, client: KubeClient, events: Events) -> None:
        self._client, self._events = client, events
        self._news: asyncio.Queue[Task] = asyncio.Queue()
        self._rewordings: asyncio.Queue[Task] = asyncio.Queue()
        self._queued: dict[Task, asyncio.Queue[Task]] = {}
        self._backoff = Backoff(0.2, 10.0)

    def report(self, task: Task) -> None:
        refusal, shown = task.refusal, _shown(task)
        if refusal and refusal != shown:
            queue = self._rewordings if shown and shown.reason == refusal.reason else self._news
            if self._queued.get(task) not in (queue, self._news):
                self._queued[task] = queue
                queue.put_nowait(task)

    async def run(self) -> None:
        writers = [self._work(self._news) for _ in range(WRITERS)]
        await asyncio.gather(
            *writers, self._work(self._rewordings, RateLimiter(REWORDINGS_PER_SECOND, REWORDINGS_AT_ONCE))
        )

    async def _work(self, queue: asyncio.Queue[Task], limiter: RateLimiter | None = None) -> None:
        while True:
            task = await queue.get()
            if self._queued.get(task) is not queue:
                continue
            del self._queued[task]
            if task.refusal and task.refusal != _shown(task) and not task.node:
                await self._write(task, task.refusal)
                if limiter:
                    await limiter.acquire()

    async def _write(self, task: Task, refusal: Refusal) -> None:
        """Guarded by the pod's version, so that it cannot land after a binding. A newer pod is reported anew."""
        meta, fails = task.pod.metadata, task.state == TaskState.REJECTED
        status = {"phase": "Failed", **refusal._asdict()} if fails else {"conditions": [_condition(task, refusal)]}
        body = {"metadata": {"uid": meta.uid, "resourceVersion": meta.resource_version}, "status": status}
        try:
            await self._client.patch(kinds.POD.path(meta.namespace, meta.name, "status"), body, "strategic")
        except KubeError as error:
            if error.transient:
                await asyncio.sleep(error.pause + self._backoff.next())
                self.report(task)
            elif error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                log.warning("cannot write a pod's status", pod=task.name, cause=str(error))
        else:
            self._backoff.reset()
            # A failed binding has had its own event, and a claim that is about to be made is nothing to warn of.
            if refusal.reason != "SchedulerError" and UNMADE_CLAIM not in refusal.message:
                self._events.emit(meta, "Pod", _event_reason(refusal, fails), refusal.message, warning=True)


def _shown(task: Task) -> Refusal | None:
    condition = task.pod.condition("PodScheduled")
    return Refusal(condition.reason, condition.message) if condition and condition.status == "False" else None


def _condition(task: Task, refusal: Refusal) -> dict[str, object]:
    since = {} if _shown(task) else {"lastTransitionTime": rfc3339(time.time())}
    observed = {"observedGeneration": task.pod.metadata.generation}
    return {"type": "PodScheduled", "status": "False", **refusal._asdict(), **observed, **since}


def _event_reason(refusal: Refusal, fails: bool) -> str:
    if fails:
        return "TaskRejected" if refusal.reason == "ApplicationRejected" else "ApplicationFailed"
    return "FailedScheduling"
