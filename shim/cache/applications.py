"""Applications: made for their first pod, sent before their first ask, and removed a while after their last."""

from collections.abc import Callable, Container
from dataclasses import replace
from functools import partial

from shim.cache.batch import Batch
from shim.cache.gangs.source import Membership
from shim.cache.gangs.task_groups import TASK_GROUPS, write_task_groups
from shim.cache.machines import StateMachine
from shim.cache.pod_facts import created_at
from shim.cache.reader import PodReader
from shim.cache.records import GANG_TIMEOUT, Actions, AppRecord, Refusal, Shared, Task
from shim.cache.states import APPLICATION, AppState
from shim.cache.submission import AppKey, Submission
from shim.config.names import RECOVERY, ROOT
from shim.kube.objects import Pod
from shim.model.wire import COMPLETING_SECONDS
from si_proto import si_pb2


class Applications:
    def __init__(
        self,
        shared: Shared,
        actions: Actions,
        reader: PodReader,
        reconsider: Callable[[Task], None],
        resend: Callable[[Task, str], None],
    ) -> None:
        self._shared, self._actions, self._reader = shared, actions, reader
        self._reconsider, self._resend = reconsider, resend
        self._machine = StateMachine(APPLICATION, shared.observers)
        self.by_id: dict[str, AppRecord] = {}
        self._by_key: dict[AppKey, AppRecord] = {}  # those that new pods join
        self._removed: list[str] = []

    def name_for(self, key: AppKey, also_taken: Container[str] = ()) -> str:
        app = self._by_key.get(key)
        return app.name if app else key.free_name(lambda name: name in self.by_id or name in also_taken)

    def for_pod(self, pod: Pod, membership: Membership, of_gang: AppRecord | None) -> AppRecord:
        key = of_gang.key if of_gang else self._reader.application_key(pod, membership)
        app = self._by_key.get(key)
        if app and app.state == AppState.COMPLETING:
            if self._reader.submission(pod, membership) == app.submission and not app.recovery:
                self._shared.timers.cancel(app)
                self._machine.fire(app, "RunApplication", "a new pod joined it")
            else:
                self._complete(app, "its id was taken by a pod of another queue or user")
        elif app and app.submission and not pod.spec.node_name and _is_ending(app):
            self._start_over(app, self._reader.submission(pod, membership))
        if key not in self._by_key:
            name = self.name_for(key)
            self._by_key[key] = self.by_id[name] = AppRecord(name, key)
        return self._by_key[key]

    def leave(self, app: AppRecord, task: Task) -> None:
        del app.tasks[task]
        if app.tasks:
            return
        if app.state in (AppState.ACCEPTED, AppState.RUNNING):
            self._machine.fire(app, "LastTaskGone", "its last pod is gone")
            self._shared.timers.set(app, COMPLETING_SECONDS, partial(self._complete, app, "no new pod came"))
        else:
            self._complete(app, "its last pod is gone")

    def queues_changed(self) -> None:
        cause = "the queue configuration changed"
        self._complete_idle(cause)
        for app in list(self.by_id.values()):
            if app.recovery:
                app.tried.clear()
                self.resubmit(app, cause)
            elif app.passed_over and app.key.is_shared and self._by_key.get(app.key) is app:
                del self._by_key[app.key]  # The queue that its pods name may exist now, so new ones are placed anew.

    def namespace_changed(self, name: str) -> None:
        """The core reads a namespace's quota from the applications in it, and some of those never end."""
        if not self._shared.registration:
            return
        for app in [app for app in self.by_id.values() if app.key.namespace == name and app.tasks]:
            task = next(iter(app.tasks))
            if app.submission and not app.failure and self._reader.knows_namespace(task.pod):
                tags = self._submission(task).tags
                if tags != app.submission.tags:
                    app.submission = replace(app.submission, tags=tags)
                    self.resubmit(app, "the annotations of its namespace changed")

    def ensure_submitted(self, app: AppRecord, batch: Batch) -> None:
        if app.state != AppState.NEW:
            return
        if app.submission is None:
            first = min(app.tasks, key=_seniority)
            app.submission, app.originator = self._submission(first), first.uid
            app.submitted = created_at(first.pod)
            for reason, message in app.submission.warnings:
                self._actions.event(first, reason, message, warning=True)
        request = app.submission.request(app.name, app.submitted, forced=any(task.node for task in app.tasks))
        for gang in app.gangs:
            if gang.spec and gang.id.source.covers_application:
                write_task_groups(gang.spec, request)
        batch.new_apps.append(request)
        app.created_at = batch.first_sequence
        self._machine.fire(app, "SubmitApplication", "sent to the core")

    def accepted(self, answer: si_pb2.AcceptedApplication) -> None:
        app = self.current(answer.applicationID, answer.sequence)
        if app is None:
            return
        self._machine.fire(app, "AcceptApplication", "the core accepted it")
        if answer.queue == f"{ROOT}.{RECOVERY}":
            app.recovery = f"no queue takes new pods of application {app.name}: {answer.passed_over}"
            for task in list(app.tasks):
                self._reconsider(task)
        elif answer.passed_over:
            app.passed_over = f"the pod goes to queue {answer.queue}, not to the one it names: {answer.passed_over}"
            for task in app.tasks:
                if not task.pod.spec.node_name:
                    self.warn_of_queue(app, task)

    def warn_of_queue(self, app: AppRecord, task: Task) -> None:
        if app.passed_over:
            self._actions.event(task, "QueueNotUsed", app.passed_over, warning=True)

    def leave_recovery(self, app: AppRecord, task: Task) -> None:
        """A new pod may name a queue that exists, as after a rename. The whole application then moves there."""
        assert app.submission
        app.tried.add(app.submission.placement)
        if (submission := self._submission(task)).placement not in app.tried:
            app.submission = submission
            self.resubmit(app, f"its new pod {task.name} names another queue or user")

    def rejected(self, app_id: str, sequence: int, reason: str) -> None:
        if app := self.current(app_id, sequence):
            self._machine.fire(app, "RejectApplication", reason)
            app.created_at = 0
            app.failure = Refusal("ApplicationRejected", f"application {app_id} was rejected: {reason}")
            for task in list(app.tasks):
                task.sent = None
                self._reconsider(task)

    def updated(self, update: si_pb2.UpdatedApplication) -> None:
        app = self.current(update.applicationID, update.sequence)
        if app and update.state == "Running" and app.state == AppState.ACCEPTED:
            self._machine.fire(app, "RunApplication", "its first pod has a node")
        elif app and update.state == "Failing":
            self._machine.fire(app, "FailApplication", update.message)
            app.failure = Refusal(GANG_TIMEOUT, update.message)
            for task in list(app.tasks):
                self._reconsider(task)

    def found_running(self, app: AppRecord) -> None:
        """A bound pod must be counted, so its application is forced in even if it was turned away."""
        if app.failure:
            self.resubmit(app, "one of its pods is bound")

    def resubmit(self, app: AppRecord, cause: str) -> None:
        """The core forgets the application, and hears of it and its pods again in the same batch."""
        if app.state != AppState.NEW:
            self._removed += [app.name] if app.created_at else []
            self._reset(app, cause)
            for task in list(app.tasks):
                self._resend(task, cause)

    def forget_sent(self, cause: str) -> None:
        self._complete_idle(cause)
        self._removed.clear()
        for app in self.by_id.values():
            if app.created_at:
                self._reset(app, cause)

    def differences(self, batch: Batch) -> None:
        batch.removed_apps += [si_pb2.RemoveApplicationRequest(applicationID=app_id) for app_id in self._removed]
        self._removed.clear()

    def current(self, app_id: str, sequence: int) -> AppRecord | None:
        """The record that an answer is for, unless that was an earlier application of the same id."""
        app = self.by_id.get(app_id)
        return app if app and 0 < app.created_at <= sequence else None

    def _submission(self, task: Task) -> Submission:
        return self._reader.submission(task.pod, task.membership)

    def _start_over(self, app: AppRecord, submission: Submission) -> None:
        if app.failure or submission != app.submission:
            app.submission = None
            self.resubmit(app, "it is run again while its old pods are being deleted")

    def _reset(self, app: AppRecord, cause: str) -> None:
        app.created_at, app.failure, app.recovery, app.passed_over = 0, None, "", ""
        self._machine.fire(app, "ResubmitApplication", cause)

    def _complete_idle(self, cause: str) -> None:
        for app in [app for app in self.by_id.values() if app.state == AppState.COMPLETING]:
            self._complete(app, cause)

    def _complete(self, app: AppRecord, cause: str) -> None:
        self._shared.timers.cancel(app)
        self._machine.fire(app, "CompleteApplication", cause)
        del self.by_id[app.name]
        if self._by_key.get(app.key) is app:
            del self._by_key[app.key]
        if app.created_at:
            self._removed.append(app.name)
            app.created_at = 0
            self._shared.changed()


def _is_ending(app: AppRecord) -> bool:
    return all(task.facts.terminating for task in reversed(app.tasks))


def _seniority(task: Task) -> tuple[bool, int, bool]:
    """Times are in whole seconds, and a driver that defines a gang comes before the executors that it made."""
    return task.facts.terminating, created_at(task.pod), TASK_GROUPS not in task.pod.metadata.annotations
