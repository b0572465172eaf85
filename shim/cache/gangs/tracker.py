"""Keeps each pod in its gang and each gang up to date, and sends the changes to the core."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from shim.cache.batch import Batch
from shim.cache.gangs.controllers import LATE_OWNER
from shim.cache.gangs.gang import STAYING, Gang, MemberState
from shim.cache.gangs.membership import membership
from shim.cache.gangs.source import GangId, Membership, Objects
from shim.cache.gangs.task_groups import TASK_GROUPS, TASK_GROUPS_ERROR, WITHOUT_ID
from shim.cache.reader import PodReader
from shim.cache.records import Actions, AppRecord, Shared, Task
from shim.cache.states import TaskState
from shim.kube.objects import Pod
from shim.util.index import Index
from shim.util.text import shorten
from si_proto.extensions_pb2 import GangProgress, GangReport

# A controller makes a gang's pods in a burst. Until it has paused this long, pods that wait are given no reason.
SETTLE_SECONDS = 1.0
OWNER_SECONDS = 10.0  # how long a pod waits for its Job before the watches are made to catch up
RETRY_SECONDS = 900.0  # how long successes are remembered for a retry, once no pod of the gang is left

ObjectKey = tuple[str, str]


class Pods(Protocol):
    def reconcile(self, task: Task) -> None: ...

    def reread(self, task: Task) -> None:
        """Its membership may have changed."""

    def fail(self, task: Task, message: str) -> None: ...


@dataclass(eq=False)
class _Record:
    gang: Gang
    tasks: dict[Task, None] = field(default_factory=dict)
    app: AppRecord | None = None
    sent: GangProgress | None = None
    sent_to: tuple[AppRecord, int, int] | None = None  # the application, its batch, and the gang's restarts
    sent_at: int = 0  # the batch that created the gang
    explained: bool = False  # its held pods have been given their reason


class Gangs:
    def __init__(self, shared: Shared, actions: Actions, reader: PodReader, pods: Pods) -> None:
        self._shared, self._actions, self._reader, self._pods = shared, actions, reader, pods
        self.on_change: Callable[[Gang], None] = lambda gang: None
        self.awaits_owners = True
        self._records: dict[GangId, _Record] = {}
        self._ended: dict[str, tuple[_Record, str]] = {}  # by key: finished pods that still exist, with their UID
        self._readers: Index[ObjectKey, Task | _Record] = Index()
        self._read_by: dict[Task | _Record, dict[ObjectKey, None]] = {}
        self._overdue: dict[str, Task] = {}  # by UID: pods whose Job is still unseen after OWNER_SECONDS
        self._due: dict[_Record, None] = {}
        self._unsent: dict[_Record, None] = {}

    def all(self) -> list[Gang]:
        return [record.gang for record in self._records.values()]

    def wanted_kinds(self) -> set[str]:
        """Those that the gangs which hold their pods back are read from."""
        held = (record for record in self._records.values() if record.tasks and record.gang.holds[0])
        return {kind for record in held for kind, _ in self._read_by.get(next(iter(record.tasks)), ())}

    def application_of(self, gang: GangId | None) -> AppRecord | None:
        """All pods of a gang are in one application, whatever ids the later ones state."""
        record = self._records.get(gang) if gang and gang.source is not LATE_OWNER else None
        return record.app if record and record.tasks else None

    def read(self, pod: Pod, task: Task | None) -> tuple[Membership, Objects]:
        awaits_owner = self.awaits_owners and pod.status.phase in ("", "Pending") and not pod.spec.node_name
        awaits_owner &= task is None or task.awaits_owner
        objects = Objects(self._reader.find, pod.metadata.namespace, awaits_owners=awaits_owner)
        found = membership(pod, objects, gangs=not self._reader.settings.disable_gang_scheduling)
        if found.gang and found.gang.source is WITHOUT_ID and not pod.metadata.annotations.get(TASK_GROUPS):
            found = found._replace(gang=task.gang.id if task and task.gang else self._defined_elsewhere(pod, found))
        return found, objects

    def follow(self, task: Task, objects: Objects) -> None:
        """Puts the task in the gang of its membership, and notes which objects that depends on."""
        self._depend(task, objects.read)
        wanted = task.membership.gang
        task.awaits_owner = wanted is not None and wanted.source is LATE_OWNER
        if wanted and task.gang is None:
            assert task.app
            record = self._record(wanted)
            task.gang, record.tasks[task], record.app = record.gang, None, task.app
            task.app.gangs[record.gang] = None
            record.explained = False
            self._shared.timers.set(record, SETTLE_SECONDS, partial(self._settle, record))
            if task.awaits_owner:
                self._shared.timers.set((task,), OWNER_SECONDS, partial(self._overdue.update, {task.uid: task}))

    def observe(self, task: Task) -> None:
        if task.gang and not (task.gone and task.uid not in task.gang.members):
            self._observe(self._records[task.gang.id], task.pod, task.membership, _member_state(task))

    def leave(self, task: Task) -> None:
        self._depend(task, {})
        if task.gang is None:
            return
        assert task.app
        record = self._records[task.gang.id]
        del record.tasks[task]
        self._shared.timers.cancel((task,))
        self._overdue.pop(task.uid, None)
        if self._ended.get(task.name) != (record, task.uid) and task.uid in record.gang.members:
            record.gang.forget(task.uid)
        if not record.tasks:
            del task.app.gangs[record.gang]
        task.gang = None
        self._mark(record)

    def finished(self, key: str, pod: Pod | None, task: Task | None) -> None:
        """`pod` is the one of that key if it is ours and has finished, and `task` is what it was until now."""
        record, uid = self._ended.pop(key, (None, ""))
        if record and (pod is None or pod.metadata.uid != uid):
            record.gang.forget(uid)
            self._mark(record)
        if pod is None:
            return
        found = task.membership if task and task.uid == pod.metadata.uid else self.read(pod, None)[0]
        if record and pod.metadata.uid == uid:
            found = Membership(record.gang.id, record.gang.members[uid].task_group)
        if found.gang:
            record = self._record(found.gang)
            self._ended[key] = record, pod.metadata.uid
            self._observe(record, pod, found, _ending(pod))

    def object_changed(self, kind: str, key: str) -> None:
        exists = self._reader.find(kind, key) is not None
        for reader in list(self._readers[kind, key]):
            if isinstance(reader, _Record):
                reader.gang.invalidate()
                self._mark(reader)
            elif exists:  # The pods of a deleted Job stay in its gang until they are deleted too.
                self._pods.reread(reader)

    def overdue_pods(self) -> list[str]:
        return list(self._overdue)

    def owners_missing(self, uids: list[str]) -> None:
        for uid in uids:
            if task := self._overdue.pop(uid, None):
                task.awaits_owner = False
                self._pods.reread(task)

    def is_explained(self, gang: Gang) -> bool:
        return self._records[gang.id].explained

    def check_task_group(self, task: Task) -> None:
        gang, name = task.gang, task.facts.task_group
        if not (gang and name and gang.id.source.covers_application):
            return
        known = [leaf.name for leaf in gang.definition.root.groups] if gang.definition else []
        if name not in known:
            fault = f"has only {shorten(', '.join(known), 200)}" if known else f"has no {TASK_GROUPS}"
            message = f"the pod names the task group {name[:64]!r}, but its application {fault}"
            self._actions.event(task, TASK_GROUPS_ERROR, f"{message}; it is scheduled as an ordinary pod", warning=True)

    def review(self) -> None:
        """Before pods are sent, as it decides which are held back."""
        while self._due:
            due, self._due = self._due, {}
            for record in due:
                self._review(record)

    def sent(self, task: Task) -> None:
        """Its application may be new to the core."""
        if task.gang:
            self._unsent[self._records[task.gang.id]] = None

    def differences(self, batch: Batch) -> None:
        for record in self._unsent:
            self._send(record, batch)
        self._unsent.clear()

    def reported(self, app: AppRecord, report: GangReport) -> None:
        gang = next((each for each in app.gangs if each.spec and each.id.wire_name == report.gang), None)
        record = self._records[gang.id] if gang else None
        if record is None or record.sent is None or report.sequence < record.sent_at:
            return
        record.gang.saved = record.sent.saved = report.saved
        for task in list(record.tasks) if report.failure else ():
            self._pods.fail(task, report.failure)
        self.on_change(record.gang)

    def adopt_stored_state(self) -> None:
        """The former leader wrote it after a standby's core had created the gangs."""
        for record in self._records.values():
            record.gang.restore_due = True
            self._mark(record)

    def _record(self, gang_id: GangId) -> _Record:
        return self._records.get(gang_id) or self._records.setdefault(gang_id, _Record(Gang(gang_id)))

    def _defined_elsewhere(self, pod: Pod, found: Membership) -> GangId | None:
        """A pod without id or definition joins the pod that owns it, or a bare pod that defines its group."""
        owner = pod.metadata.controller
        if owner and owner.kind != "Pod":
            return found.gang
        for gang_id, record in reversed(self._records.items()):
            if gang_id.source is WITHOUT_ID and gang_id.namespace == pod.metadata.namespace:
                definers = (member.pod.metadata for member in record.gang.in_state(*STAYING))
                definer = next((meta for meta in definers if TASK_GROUPS in meta.annotations), None)
                named = (
                    definer and not definer.controller and f'"{found.task_group}"' in definer.annotations[TASK_GROUPS]
                )
                if owner.uid in record.gang.members if owner else named:
                    return gang_id
        return found.gang

    def _observe(self, record: _Record, pod: Pod, found: Membership, state: MemberState) -> None:
        if record.gang.observe(pod, found, state):
            self._mark(record)
        self.on_change(record.gang)

    def _mark(self, record: _Record) -> None:
        self._due[record] = None
        self._shared.changed()

    def _settle(self, record: _Record) -> None:
        record.gang.settled = True
        if record.gang.holds != ("", frozenset()):
            self._mark(record)

    def _depend(self, reader: Task | _Record, keys: dict[ObjectKey, None]) -> None:
        for key in self._read_by.pop(reader, ()):
            self._readers.remove(key, reader)
        for key in keys:
            self._readers.add(key, reader)
        if keys:
            self._read_by[reader] = keys

    def _review(self, record: _Record) -> None:
        gang = record.gang
        holds, warnings = gang.holds, gang.warnings
        objects = Objects(self._reader.find, gang.id.namespace)
        gang.review(objects)
        if objects.read:
            self._depend(record, objects.read)
        if gang.warnings and gang.warnings != warnings:
            for task in [
                task for task in record.tasks if gang.defining_pod and task.uid == gang.defining_pod.metadata.uid
            ]:
                self._actions.event(task, TASK_GROUPS_ERROR, "; ".join(gang.warnings), warning=True)
        if gang.holds != holds or gang.settled != record.explained:
            record.explained = gang.settled
            for task in [task for task in record.tasks if not task.node]:
                self._pods.reconcile(task)
        self._unsent[record] = None
        self.on_change(gang)
        if not (record.tasks or gang.members):
            self._shared.timers.set(record, RETRY_SECONDS if gang.has_successes else 0, partial(self._drop, record))

    def _drop(self, record: _Record) -> None:
        if not (record.tasks or record.gang.members) and self._records.get(record.gang.id) is record:
            del self._records[record.gang.id]
            self._depend(record, {})

    def _send(self, record: _Record, batch: Batch) -> None:
        gang, app = record.gang, record.app
        target = (app, app.created_at, gang.restarts) if app and app.created_at and gang.spec else None
        wanted = gang.progress(app.name) if app and target else None
        # The core reads what was saved only when it creates the gang.
        if (
            record.sent
            and record.sent_to
            and (target != record.sent_to or (wanted and wanted.saved != record.sent.saved))
        ):
            before, created_at, _ = record.sent_to
            if before.created_at == created_at:
                batch.progress.append(GangProgress(application_id=before.name, gang=gang.id.wire_name, removed=True))
            record.sent = None
        if wanted and wanted != record.sent:
            batch.progress.append(message := GangProgress())
            message.CopyFrom(wanted)
            if record.sent is None:
                record.sent_at = batch.first_sequence
            elif record.sent.definition == wanted.definition:
                message.definition = b""
        record.sent, record.sent_to = wanted, target


def _member_state(task: Task) -> MemberState:
    if task.gone and task.pod.status.phase in ("Succeeded", "Failed"):
        return _ending(task.pod)
    if task.gone or task.facts.terminating or task.state == TaskState.REJECTED:
        return MemberState.LEAVING
    if task.node:
        return MemberState.BOUND if task.state == TaskState.BOUND else MemberState.ALLOCATED
    return MemberState.GATED if task.pod.spec.scheduling_gates else MemberState.WAITING


def _ending(pod: Pod) -> MemberState:
    return MemberState.SUCCEEDED if pod.status.phase == "Succeeded" else MemberState.FAILED
