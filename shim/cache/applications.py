"""Applications: made for their first pod, sent before their first ask, and removed a while after their last."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from shim.cache.actions import Actions
from shim.cache.batch import Batch
from shim.cache.machines import StateMachine
from shim.cache.pod_facts import TASK_GROUP_NAME, created_at
from shim.cache.records import AppRecord, Refusal, Task
from shim.cache.shared import Shared
from shim.cache.states import APPLICATION, AppState
from shim.cache.submission import TASK_GROUPS_ERROR, Submission
from shim.cache.succeeded import SucceededMembers
from shim.cache.task_groups import TASK_GROUPS
from shim.kube.objects import Pod
from shim.model.wire import COMPLETING_SECONDS
from si_proto import si_pb2
from si_proto.extensions_pb2 import GangProgress


class Applications:
    def __init__(
        self,
        shared: Shared,
        actions: Actions,
        read_submission: Callable[[Pod], Submission],
        reconsider: Callable[[Task], None],
    ) -> None:
        self._shared, self._actions = shared, actions
        self._read_submission, self._reconsider = read_submission, reconsider
        self._machine = StateMachine(APPLICATION, shared.observers)
        self.by_id: dict[str, AppRecord] = {}
        self._removed: list[str] = []
        self._progressed: dict[AppRecord, None] = {}
        self._succeeded = SucceededMembers()

    def for_pod(self, app_id: str, pod: Pod) -> AppRecord:
        app = self.by_id.get(app_id)
        if app and app.state == AppState.COMPLETING:
            if app.submission and not app.submission.gang and self._read_submission(pod) == app.submission:
                self._shared.timers.cancel(app)
                self._machine.fire(app, "RunApplication", "a new pod joined it")
            else:
                self._complete(app, "its id was taken by a pod of another queue, user or gang")
        return self.by_id.get(app_id) or self.by_id.setdefault(app_id, AppRecord(app_id))

    def forget_success(self, key: str) -> None:
        self._succeeded.discard(key)

    def note_success(self, app_id: str, pod: Pod, task: Task | None) -> None:
        """A pod that exits cleanly because it was deleted has not done its work."""
        meta = pod.metadata
        group = meta.annotations.get(TASK_GROUP_NAME)
        if not group or (task and task.facts.terminating):
            return
        if not meta.deletion_timestamp:
            self._succeeded.add(app_id, meta)
        if task and task.uid == meta.uid and task.app:
            task.app.succeeded[meta.uid] = group
            self._progressed[task.app] = None

    def check_membership(self, app: AppRecord, task: Task) -> None:
        if app.submission and (mistake := app.submission.membership_mistake(task.facts.task_group)):
            self._actions.event(task, TASK_GROUPS_ERROR, mistake, warning=True)

    def leave(self, app: AppRecord, task: Task) -> None:
        del app.tasks[task]
        if app.tasks:
            return
        if app.state in (AppState.ACCEPTED, AppState.RUNNING):
            self._machine.fire(app, "LastTaskGone", "its last pod is gone")
            self._shared.timers.set(app, COMPLETING_SECONDS, partial(self._complete, app, "no new pod came"))
        else:
            self._complete(app, "its last pod is gone")

    def complete_idle(self, cause: str) -> None:
        for app in [app for app in self.by_id.values() if app.state == AppState.COMPLETING]:
            self._complete(app, cause)

    def ensure_submitted(self, app: AppRecord, batch: Batch) -> None:
        if app.state != AppState.NEW:
            return
        if app.submission is None:
            first = min(app.tasks, key=_seniority)
            app.submission, app.originator = self._read_submission(first.pod), first.uid
            app.submitted = created_at(first.pod)
            for reason, message in app.submission.warnings:
                self._actions.event(first, reason, message, warning=True)
        forced = any(task.node for task in app.tasks)
        if app.submission.gang:
            live = (task.pod.metadata for task in app.tasks)
            app.succeeded |= self._succeeded.beside(app.name, live, under_way=forced)
            self._progressed[app] = None
        batch.new_apps.append(app.submission.request(app.name, app.submitted, forced=forced))
        app.created_at = batch.first_sequence
        self._machine.fire(app, "SubmitApplication", "sent to the core")

    def accepted(self, app_id: str, sequence: int) -> None:
        if app := self._current(app_id, sequence):
            self._machine.fire(app, "AcceptApplication", "the core accepted it")

    def rejected(self, app_id: str, sequence: int, reason: str) -> None:
        if app := self._current(app_id, sequence):
            self._machine.fire(app, "RejectApplication", reason)
            app.created_at, app.failure = (
                0,
                Refusal("ApplicationRejected", f"application {app_id} was rejected: {reason}"),
            )
            for task in list(app.tasks):
                task.told = None
                self._reconsider(task)

    def updated(self, update: si_pb2.UpdatedApplication) -> None:
        app = self._current(update.applicationID, update.sequence)
        if app and update.state == "Running" and app.state == AppState.ACCEPTED:
            self._machine.fire(app, "RunApplication", "its first pod has a node")
        elif app and update.state == "Failing":
            self._machine.fire(app, "FailApplication", update.message)
            app.failure = Refusal("ResourceReservationTimeout", update.message)
            for task in list(app.tasks):
                self._reconsider(task)

    def found_running(self, app: AppRecord) -> None:
        """A bound pod must be counted, so its application is forced in even if it was turned away."""
        if app.failure:
            self._machine.fire(app, "ResubmitApplication", "one of its pods is bound")
            self._removed += [app.name] if app.created_at else []
            app.created_at, app.failure = 0, None

    def forget_told(self, cause: str) -> None:
        self.complete_idle(cause)
        self._removed.clear()
        for app in self.by_id.values():
            if app.created_at:
                app.created_at, app.failure = 0, None
                self._machine.fire(app, "ResubmitApplication", cause)

    def differences(self, batch: Batch) -> None:
        batch.removed_apps += [si_pb2.RemoveApplicationRequest(applicationID=app_id) for app_id in self._removed]
        self._removed.clear()
        for app in self._progressed:
            if app.succeeded and app.created_at and self.by_id.get(app.name) is app:
                batch.progress.append(GangProgress(application_id=app.name, succeeded=Counter(app.succeeded.values())))
        self._progressed.clear()

    def _current(self, app_id: str, sequence: int) -> AppRecord | None:
        """The record that an answer is for, unless that was an earlier application of the same id."""
        app = self.by_id.get(app_id)
        return app if app and 0 < app.created_at <= sequence else None

    def _complete(self, app: AppRecord, cause: str) -> None:
        self._shared.timers.cancel(app)
        self._machine.fire(app, "CompleteApplication", cause)
        del self.by_id[app.name]
        if app.created_at:
            self._removed.append(app.name)
            self._shared.changed()


def _seniority(task: Task) -> tuple[int, bool]:
    """Times are in whole seconds, and a driver that defines a gang comes before the executors that it made."""
    return created_at(task.pod), TASK_GROUPS not in task.pod.metadata.annotations
