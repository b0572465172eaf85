"""Writes what has become of a gang: the status of its PodGroups, and the state that the next scheduler needs."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import structlog

from shim.cache.cache import Cache
from shim.cache.gangs import pod_groups, trees
from shim.cache.gangs.gang import STATE, STAYING, Gang, MemberState
from shim.cache.records import Task
from shim.dispatch.retries import persist
from shim.kube import kinds
from shim.kube.client import KubeClient, PatchKind
from shim.kube.errors import KubeError
from shim.kube.kinds import Kind
from shim.kube.objects import Condition
from shim.kube.workloads import CoschedulingPodGroup, PhaseStatus, PodGroup, VolcanoPodGroup
from shim.model.gangs import TaskGroup
from shim.model.meta import Metadata
from shim.model.times import rfc3339

log = structlog.get_logger()

PAUSE_SECONDS = 0.5  # between two rounds, so that a burst of changes to a gang costs one write
WRITES_IN_FLIGHT = 8
CARRIERS = 3  # so many members carry the state, as any of them may be gone by the time it is needed
# Volcano's scheduler, if it runs too, marks each new PodGroup well within this time.
UNCLAIMED_SECONDS = 5.0

Body = dict[str, Any]


class Write(NamedTuple):
    kind: Kind
    key: str
    subresource: str
    body: Body
    patch: PatchKind = "merge"


class GangStatuses:
    def __init__(self, client: KubeClient, cache: Cache) -> None:
        self._client, self._cache = client, cache
        self._due: dict[Gang, None] = {}
        self._podless: dict[str, float] = {}  # Volcano's PodGroups that nobody has marked, and since when
        self._has_work = asyncio.Event()
        self._slots = asyncio.Semaphore(WRITES_IN_FLIGHT)
        self._preempted: WeakKeyDictionary[Gang, str] = WeakKeyDictionary()
        self._written: WeakKeyDictionary[Gang, Write] = WeakKeyDictionary()

    def review(self, gang: Gang) -> None:
        self._due[gang] = None
        self._has_work.set()

    def evicting(self, victims: list[Task], message: str) -> None:
        self._preempted.update({task.gang: message for task in victims if task.gang})

    async def run(self) -> None:
        """Only the leader may."""
        gangs, mirror = self._cache.tasks.gangs, self._cache.mirror
        gangs.on_change = self.review
        mirror.listen(kinds.VOLCANO_POD_GROUP.name, self._note_podless)
        self._due = dict.fromkeys(gangs.all())
        for group in mirror.all(kinds.VOLCANO_POD_GROUP.name, VolcanoPodGroup):
            self._note_podless(group.metadata.key)
        while True:
            self._has_work.clear()
            due, self._due = self._due, {}
            writes = [self._write_for(gang, write) for gang in due for write in self.writes(gang)]
            await asyncio.gather(*writes, *map(self._write, self._admissions()))
            if not self._podless:
                await self._has_work.wait()
            await asyncio.sleep(PAUSE_SECONDS)

    async def _write_for(self, gang: Gang, write: Write) -> None:
        if not await self._write(write):
            self._written.pop(gang, None)
            self.review(gang)

    async def _write(self, write: Write) -> bool:
        """False if it should be tried again."""
        try:
            for kind in write.kind.versions():
                request = partial(
                    self._client.patch, kind.path_of(write.key, write.subresource), write.body, write.patch
                )
                async with self._slots:
                    if await persist(request, HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT) is not None:
                        break
        except KubeError as error:
            log.warning("cannot write the state of a gang", kind=write.kind.name, key=write.key, cause=str(error))
            return not error.transient
        return True

    def writes(self, gang: Gang) -> Iterator[Write]:
        yield from _state_annotations(gang)
        key, mirror, write = f"{gang.id.namespace}/{gang.id.name}", self._cache.mirror, None
        if gang.id.source in (pod_groups.POD_GROUP, pod_groups.COMPOSITE_POD_GROUP):
            yield from self._conditions(gang)
        elif gang.id.source is pod_groups.COSCHEDULING:
            if group := mirror.get(kinds.COSCHEDULING_POD_GROUP.name, key, CoschedulingPodGroup):
                write = _coscheduling_status(gang, group)
        elif gang.id.source is pod_groups.VOLCANO and (
            volcano := mirror.get(kinds.VOLCANO_POD_GROUP.name, key, VolcanoPodGroup)
        ):
            write = _volcano_status(gang, volcano, self._reason(gang))
        # Their own controllers may write these too. Saying a thing only once means that we never fight over it.
        if write and write != self._written.get(gang):
            self._written[gang] = write
            yield write

    def _reason(self, gang: Gang) -> str:
        tasks = (self._cache.tasks.by_uid.get(each.pod.metadata.uid) for each in gang.in_state(MemberState.WAITING))
        return next((task.refusal.message for task in tasks if task and task.refusal), "")

    def _conditions(self, gang: Gang) -> Iterator[Write]:
        if gang.definition is None:
            return
        bound, reason = gang.count(MemberState.BOUND), self._reason(gang)
        preempted = self._preempted.get(gang) if gang.disrupted else None
        started = bound + gang.count(MemberState.SUCCEEDED)
        for part in trees.walk(gang.definition.root):
            kind = kinds.COMPOSITE_POD_GROUP if part.name.endswith("/") else kinds.POD_GROUP
            group = self._cache.mirror.get(kind.name, f"{gang.id.namespace}/{part.name.rstrip('/')}", PodGroup)
            if group is None:
                continue
            scheduled = trees.is_whole(part, started) and _has_any(part, bound)
            wanted = list(_wanted_conditions(kind, group, scheduled, reason, preempted))
            if wanted:
                yield Write(kind, group.metadata.key, "status", _body(group.metadata, conditions=wanted), "strategic")

    def _note_podless(self, key: str) -> None:
        group = self._cache.mirror.get(kinds.VOLCANO_POD_GROUP.name, key, VolcanoPodGroup)
        if group and group.status.phase in ("", "Pending") and not group.status.conditions:
            self._podless.setdefault(key, time.monotonic())
            self._has_work.set()
        else:
            self._podless.pop(key, None)

    def _admissions(self) -> Iterator[Write]:
        """Volcano's job controller and Kubeflow's training operator make no pod until the phase is Inqueue."""
        for key, since in list(self._podless.items()):
            group = self._cache.mirror.get(kinds.VOLCANO_POD_GROUP.name, key, VolcanoPodGroup)
            if group and time.monotonic() - since >= UNCLAIMED_SECONDS:
                self._podless[key] = time.monotonic()
                guard = {"resourceVersion": group.metadata.resource_version}
                yield Write(
                    kinds.VOLCANO_POD_GROUP, group.metadata.key, "", {"metadata": guard, "status": {"phase": "Inqueue"}}
                )


def _state_annotations(gang: Gang) -> Iterator[Write]:
    if gang.restore_due:  # what the last leader stored has not been read yet
        return
    pods = sorted((each.pod for each in gang.in_state(*STAYING)), key=lambda pod: STATE not in pod.metadata.annotations)
    for place, pod in enumerate(pods):
        meta = pod.metadata
        if place >= CARRIERS and STATE not in meta.annotations:
            return
        if (state := gang.stored_state(pod)) != meta.annotations.get(STATE, ""):
            # The status subresource takes annotations too, so this needs no permission to change pods.
            body = {"metadata": {"uid": meta.uid, "annotations": {STATE: state or None}}}
            yield Write(kinds.POD, meta.key, "status", body)


def _wanted_conditions(
    kind: Kind, group: PodGroup, scheduled: bool, reason: str, preempted: str | None
) -> Iterator[Body]:
    """Those that differ from what the group shows."""
    shown = {each.type: each for each in group.status.conditions}
    initially, wanted = f"{kind.name}InitiallyScheduled", []
    if shown.get(initially, Condition()).status != "True":  # once true, it stays so
        if scheduled:
            wanted.append(Condition(initially, "True", "Scheduled", "its pods have been bound"))
        elif reason:
            wanted.append(Condition(initially, "False", "Unschedulable", reason))
    if preempted:
        wanted.append(Condition("DisruptionTarget", "True", "PreemptionByScheduler", preempted))
    elif scheduled and "DisruptionTarget" in shown:
        wanted.append(Condition("DisruptionTarget", "False", "Scheduled", "its pods have been bound again"))
    for each in wanted:
        before = shown.get(each.type, Condition())
        if (before.status, before.message) != (each.status, each.message):
            yield _condition(each, before) | {"observedGeneration": group.metadata.generation}


def _coscheduling_status(gang: Gang, group: CoschedulingPodGroup) -> Write | None:
    """By the rules of its own controller, which need not be installed."""
    counts, least = _counts(gang), group.spec.min_member
    if group.status.phase in ("Finished", "Failed") or not gang.members:
        return None
    if len(gang.members) < least:
        phase = "Pending"
    elif counts["succeeded"] >= least:
        phase = "Finished"
    elif counts["failed"] and sum(counts.values()) >= least:
        phase = "Failed"
    else:
        phase = "Running" if counts["running"] + counts["succeeded"] >= least else "Scheduling"
    if group.status == PhaseStatus(phase, counts["running"], counts["succeeded"], counts["failed"]):
        return None
    return Write(
        kinds.COSCHEDULING_POD_GROUP, group.metadata.key, "status", _body(group.metadata, phase=phase, **counts)
    )


def _volcano_status(gang: Gang, group: VolcanoPodGroup, reason: str) -> Write | None:
    """Never Pending, as that would stop its controller from making pods. Its status is no subresource."""
    counts, bound = _counts(gang), gang.count(MemberState.BOUND).total()
    shown = next(iter(group.status.conditions), Condition())
    if not gang.members and group.status.phase == "Completed":
        return None
    if bound + counts["succeeded"] + counts["failed"] >= max(1, group.spec.min_member):
        phase, condition = "Running" if bound else "Completed", Condition("Scheduled", "True", "Scheduled")
    else:
        phase = "Inqueue"
        condition = Condition("Unschedulable", "True", "NotEnoughResources", reason) if reason else Condition()
    now = (
        group.status.phase,
        group.status.running,
        group.status.succeeded,
        group.status.failed,
        shown.type,
        shown.message,
    )
    if now == (phase, *counts.values(), condition.type, condition.message):
        return None
    conditions = [_condition(condition, shown)] if condition.type else None
    return Write(
        kinds.VOLCANO_POD_GROUP,
        group.metadata.key,
        "",
        _body(group.metadata, phase=phase, conditions=conditions, **counts),
    )


def _counts(gang: Gang) -> dict[str, int]:
    return {phase.lower(): gang.phases[phase] for phase in ("Running", "Succeeded", "Failed")}


def _has_any(group: TaskGroup, counts: trees.Counts) -> bool:
    return any(counts[leaf.name] for leaf in group.leaves())


def _condition(condition: Condition, before: Condition) -> Body:
    lasts = (before.type, before.status) == (condition.type, condition.status) and before.last_transition_time
    since = rfc3339(lasts.timestamp() if lasts else time.time())
    said = {"type": condition.type, "status": condition.status, "reason": condition.reason}
    return said | {"message": condition.message, "lastTransitionTime": since}


def _body(meta: Metadata, **status: object) -> Body:
    return {"metadata": {"uid": meta.uid}, "status": status}
