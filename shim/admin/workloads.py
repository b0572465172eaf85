"""Finds pods and applications by namespace, user, labels, queue, node and state."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

import msgspec

from shim.admin.errors import Refusal
from shim.admin.explain.pods import pod_status
from shim.admin.queries import Queries, Record
from shim.cache.cache import Cache
from shim.cache.records import Task
from shim.config.problems import quote, suggestion
from shim.model.selectors import LabelSelector, parse_selector

PODS_PER_TURN = 2000


@dataclass(frozen=True)
class Filter:
    namespace: str = ""
    user: str = ""
    selector: LabelSelector | None = None  # of pods
    queue: str = ""
    node: str = ""
    app: str = ""
    waiting: bool = False
    ended: bool = False

    @classmethod
    def of(cls, query: Mapping[str, str], scope: str) -> Self:
        texts = {key: query.get(key, "") for key in ("user", "queue", "node", "app")}
        waiting, ended = (query.get(key, "false") != "false" for key in ("waiting", "ended"))
        namespace = scope or query.get("namespace", "")
        return cls(namespace, selector=selector_of(query.get("selector", "")), waiting=waiting, ended=ended, **texts)

    def admits(self, task: Task) -> bool:
        """Apart from its queue, which only the core knows. Other schedulers' pods show only on their node."""
        meta = task.pod.metadata
        return (
            (task.node == self.node if self.node else task.app is not None)
            and (not self.waiting or is_waiting(task))
            and self.namespace in ("", meta.namespace)
            and self.app in ("", application_of(task))
            and (not self.user or self.user == _user(task))
            and (self.selector is None or self.selector.matches(meta.labels))
        )


def selector_of(text: str) -> LabelSelector | None:
    try:
        return parse_selector(text) if text else None
    except ValueError as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, str(error)) from None


async def queue_path(queries: Queries, name: str) -> str:
    """`name` is a path, or the end of only one."""
    paths, wanted = await queries.one("queue-paths", list[str]), name.lower()
    found = [path for path in paths if path in (wanted, f"root.{wanted}")]
    found = found or [path for path in paths if path.endswith(f".{wanted}")]
    if not found:
        hint = suggestion(wanted, paths) or suggestion(f"root.{wanted}", paths)
        raise Refusal(HTTPStatus.NOT_FOUND, f"there is no queue {quote(name)}{hint}")
    if len(found) > 1 and wanted not in found:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"{quote(name)} could be {' or '.join(found[:5])}; give the whole path")
    return found[0]


async def applications(cache: Cache, queries: Queries, wanted: Filter) -> AsyncGenerator[list[Record], None]:
    """In batches, none of them empty. A selector finds those that have a matching pod."""
    queue = await queue_path(queries, wanted.queue) if wanted.queue else ""
    labelled = None
    if wanted.selector:
        labelled = {application_of(task) for task in await pods(cache, queries, Filter(selector=wanted.selector))}
    async with aclosing(queries.batches("apps", queue=queue, ended=wanted.ended)) as batches:
        async for lines in batches:
            apps = [
                app | {"message": _failure(cache, app["id"])} if app["state"] in ("Failing", "Failed") else app
                for app in map(msgspec.json.decode, lines)
                if wanted.namespace in ("", app["namespace"])
                and wanted.user in ("", app["user"])
                and (labelled is None or app["id"] in labelled)
            ]
            if apps:
                yield apps


async def pods(cache: Cache, queries: Queries, wanted: Filter) -> list[Task]:
    candidates = cache.tasks.loads.tasks_on(wanted.node) if wanted.node else list(cache.tasks.by_key.values())
    found: list[Task] = []
    for start in range(0, len(candidates), PODS_PER_TURN):
        found += filter(wanted.admits, candidates[start : start + PODS_PER_TURN])
        await asyncio.sleep(0)
    if not wanted.queue:
        return found
    top, queues = await queue_path(queries, wanted.queue), await _queues(queries, found)
    return [task for task in found if f"{queues.get(application_of(task), '')}.".startswith(f"{top}.")]


async def pod_records(cache: Cache, queries: Queries, tasks: list[Task]) -> list[Record]:
    """All but the queue comes from the cache, and so is there while the core is away."""
    queues: Record = {}
    with suppress(Refusal):
        queues = await _queues(queries, tasks)
    return [
        {
            "name": task.name,
            "application": application_of(task),
            "queue": queues.get(application_of(task), ""),
            "user": _user(task),
            "state": pod_status(cache, task)[0],
            "node": task.node,
            "created": task.pod.metadata.creation_timestamp,
            "requests": task.facts.size,
            "claims": len(task.facts.claims),
            "reason": reason_of(task),
        }
        for task in tasks
    ]


def is_waiting(task: Task) -> bool:
    return not task.node and not task.facts.terminating


def application_of(task: Task) -> str:
    return task.app.name if task.app else ""


def reason_of(task: Task) -> str:
    if not is_waiting(task):
        return ""
    if task.pod.spec.scheduling_gates:
        return "held by its scheduling gates"
    return task.refusal.message if task.refusal else "in line to be tried"


def _failure(cache: Cache, name: str) -> str:
    if (app := cache.tasks.apps.by_id.get(name)) and app.failure:
        return app.failure.message
    step = cache.history.ended["application"].get(name)
    return step.cause if step and step.target == "Failed" else ""


def _user(task: Task) -> str:
    return task.app.submission.user if task.app and task.app.submission else ""


async def _queues(queries: Queries, tasks: list[Task]) -> Record:
    names = list(dict.fromkeys(map(application_of, tasks)))
    return dict(await queries.all("app-queues", tuple[str, str], names=names))
