"""Pods: what Kubernetes says of each, how far its scheduling has come, and what has been sent to the core."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from shim.cache.applications import Applications
from shim.cache.batch import Batch
from shim.cache.gangs.membership import facts_of_member
from shim.cache.gangs.source import Membership, Objects
from shim.cache.gangs.tracker import Gangs
from shim.cache.machines import StateMachine
from shim.cache.pod_facts import PodFacts, write_ask
from shim.cache.reader import PodReader
from shim.cache.records import GANG_TIMEOUT, Actions, Loads, Refusal, Shared, Task, View
from shim.cache.run_times import time_limit_mistake
from shim.cache.states import TASK, TaskState
from shim.cache.submission import conflicts
from shim.kube.objects import Pod
from shim.util.backoff import Backoff
from si_proto import si_pb2
from si_proto.extensions_pb2 import Decision

FINISHED_PHASES = ("Succeeded", "Failed")
# So many stale decisions in a row are retried at once. More suggest a disagreement that haste will not cure.
FREE_RETRIES = 3
HELD = "SchedulingSkipped"  # as for a quota: more nodes would not help, so no autoscaler should act on it


class Tasks:
    def __init__(self, shared: Shared, actions: Actions, reader: PodReader, counted: Callable[[Task], bool]) -> None:
        """`counted` says whether the core should count a pod that has a node."""
        self._shared, self._actions, self._reader, self._counted = shared, actions, reader, counted
        self._machine = StateMachine(TASK, shared.observers)
        self.apps = Applications(shared, actions, reader, self.reconcile, self._resend)
        self.gangs = Gangs(shared, actions, reader, self)
        self.loads = Loads()
        self.by_key: dict[str, Task] = {}
        self.by_uid: dict[str, Task] = {}  # also has deleted pods whose writes are still in flight
        self._stale: OrderedDict[Task, None] = OrderedDict()
        self._awaiting_namespace: dict[Task, None] = {}
        self._moved: list[si_pb2.AllocationRelease] = []  # of pods that have gone to another application

    def watched(self, key: str, pod: Pod | None) -> None:
        ours = pod is not None and self._reader.is_ours(pod)
        live = pod if pod and pod.status.phase not in FINISHED_PHASES and (ours or pod.spec.node_name) else None
        facts = self._reader.facts(live) if live else None
        task = self.by_key.get(key)
        self.gangs.finished(key, pod if ours and live is None else None, task)
        if task and (live is None or live.metadata.uid != task.uid):
            del self.by_key[key]
            task.gone, task.pod = True, pod if pod and pod.metadata.uid == task.uid else task.pod
            self.reconcile(task)
            task = None
        if live is None or facts is None:
            return
        if task is None:
            task = self.by_key[key] = self.by_uid[live.metadata.uid] = Task(live, facts, None)
            task.nominated = live.status.nominated_node_name
            if ours:
                self._join(task, *self.gangs.read(live, None))
                for conflict in conflicts(live.metadata) if not live.spec.node_name else ():
                    self._actions.event(task, "Scheduling", conflict, warning=True)
        else:
            before, task.pod = task.pod.metadata, live
            if task.app and (before.labels != live.metadata.labels or before.annotations != live.metadata.annotations):
                self._read_membership(task)
        self._update(task, facts)

    def reread(self, task: Task) -> None:
        if not task.gone and self._read_membership(task):
            self._update(task, self._reader.facts(task.pod))

    def fail(self, task: Task, message: str) -> None:
        """Its gang has timed out."""
        if task.state in (TaskState.PENDING, TaskState.SCHEDULING):
            task.refusal = Refusal(GANG_TIMEOUT, message)
            self._machine.fire(task, "TaskRejected", message)
            self.reconcile(task)

    def reconcile(self, task: Task) -> None:
        """Bring the task's state in line with its pod. One that is being bound waits for the outcome."""
        if task.state == TaskState.ALLOCATED:
            if task.gone or task.facts.terminating or task.pod.spec.node_name not in ("", task.node):
                self.object_to(task, "the pod was deleted, or bound by someone else")
        elif task.gone:
            self._complete(task)
        elif task.pod.spec.node_name:
            self._found_bound(task)
        elif task.state != TaskState.BOUND:
            self._keep_pending(task)
        self.gangs.observe(task)
        self.loads.count(task, self._shared.next_sequence)
        self._touch(task)

    def adopt_nominations(self) -> None:
        """The former leader wrote them, and the core must know them before it decides."""
        for task in self.by_uid.values():
            if not task.node and task.nominated != task.pod.status.nominated_node_name:
                task.nominated, task.sent = task.pod.status.nominated_node_name, None
                self._touch(task)

    def namespace_arrived(self) -> None:
        waiting, self._awaiting_namespace = self._awaiting_namespace, {}
        for task in waiting:
            self._touch(task)

    def recount(self, node: str) -> None:
        """The core has a new node of that name or none, so the pods on it must be sent again."""
        for task in self.loads.tasks_on(node):
            if task.sent and task.sent.node == node:
                task.sent = View(task.sent.facts, "") if task.app else None  # it may still count ours, on no node
            self._touch(task)

    def allocated(self, task: Task, node: str, decision: Decision) -> None:
        assert task.sent
        task.node, task.decision, task.refusal, task.sent = node, decision, None, View(task.sent.facts, node)
        self._machine.fire(task, "TaskAllocated", f"the core chose {node}")
        self.gangs.observe(task)
        self.loads.count(task, self._shared.next_sequence)
        self._actions.bind(task)

    def object_to(self, task: Task, objection: str) -> None:
        task.objection = objection
        self._actions.interrupt(task)

    def bound(self, task: Task) -> None:
        task.decision, task.objection = None, ""
        self._machine.fire(task, "TaskBound", f"bound to {task.node}")
        self.reconcile(task)

    def withdraw(self, task: Task, cause: str, *, stale: bool) -> None:
        """Back to pending. The core lets go of what it held when the pod is next sent, or released."""
        task.node, task.decision, task.objection = "", None, ""
        task.setbacks += 1
        self._machine.fire(task, "WithdrawTask", cause)
        if not stale or task.setbacks > FREE_RETRIES:
            task.backoff = task.backoff or Backoff(0.5, 30.0, task.uid)
            self._shared.timers.set(task, task.backoff.next(), partial(self._touch, task))
            task.refusal = Refusal("SchedulerError", cause)
        self.reconcile(task)

    def forget_sent(self, cause: str) -> None:
        self.apps.forget_sent(cause)
        self.loads.forget_sent()
        self._moved.clear()
        self._stale.clear()
        for task in self.by_uid.values():
            self._resend(task, cause)

    @property
    def all_sent(self) -> bool:
        return not self._stale

    def differences(self, batch: Batch, most: float) -> None:
        self.gangs.review()
        batch.releases += self._moved
        self._moved.clear()
        while self._stale and len(batch.allocations) < most:
            task, _ = self._stale.popitem(last=False)
            wanted = self._wanted(task)
            if wanted is None:
                self._release(task, batch)
            elif wanted != task.sent or task.state == TaskState.PENDING:
                self._send(task, wanted, batch)
        self.apps.differences(batch)
        self.gangs.differences(batch)

    def _join(self, task: Task, membership: Membership, objects: Objects) -> None:
        app = self.apps.for_pod(task.pod, membership, self.gangs.application_of(membership.gang))
        task.app, task.membership, app.tasks[task] = app, membership, None
        self.gangs.follow(task, objects)

    def _read_membership(self, task: Task) -> bool:
        """Whether it has changed. A pod that has a node stays where it is counted."""
        assert task.app
        before = task.membership
        found, objects = self.gangs.read(task.pod, task)
        if found.gang != before.gang and task.node:
            return False
        if found.gang == before.gang:
            task.membership = found
            self.gangs.follow(task, objects)
            return found != before
        if task.sent:
            self._moved.append(_release_of(task))
        self._resend(task, "it has joined or left a gang")
        self.gangs.leave(task)
        self.apps.leave(task.app, task)
        self._join(task, found, objects)
        return True

    def _update(self, task: Task, facts: PodFacts) -> None:
        facts = facts_of_member(facts, task.membership)
        if facts != task.facts:
            task.facts = facts
        self.reconcile(task)

    def _resend(self, task: Task, cause: str) -> None:
        """The core no longer has the pod."""
        task.sent = None
        if task.state == TaskState.SCHEDULING:
            self._machine.fire(task, "WithdrawTask", cause)
        self._touch(task)

    def _wanted(self, task: Task) -> View | None:
        if task.node:
            being_written = task.state == TaskState.ALLOCATED and task.sent and task.sent.node
            return task.sent if being_written else View(task.facts, task.node) if self._counted(task) else None
        if task.state not in (TaskState.PENDING, TaskState.SCHEDULING) or task.gone or _is_held(task):
            return None
        if not self._reader.knows_namespace(task.pod):
            self._awaiting_namespace[task] = None  # whose annotations may hold its quota
            return None
        return None if task in self._shared.timers else View(task.facts, "")

    def _send(self, task: Task, view: View, batch: Batch) -> None:
        app = task.app
        message = write_ask(task.pod, view.facts, app.name if app else None)
        task.sent, task.revision = view, task.revision + 1
        message.nodeID, message.facts.revision = view.node, task.revision
        if not view.node:
            message.facts.nominated_node = task.nominated
        if task.decision:
            message.facts.grants.update(task.decision.grants)
        if app:
            self.apps.ensure_submitted(app, batch)
            message.originator = app.originator == task.uid
            if task.revision == 1 and not view.node:
                self.gangs.check_task_group(task)
                self.apps.warn_of_queue(app, task)
                if mistake := time_limit_mistake(task.pod):
                    self._actions.event(task, "TimeLimitIgnored", mistake, warning=True)
            self.gangs.sent(task)
        if task.state == TaskState.PENDING:
            self._machine.fire(task, "SubmitTask", "sent to the core")
        batch.allocations.append(message)

    def _release(self, task: Task, batch: Batch) -> None:
        if task.sent:
            task.sent = None
            batch.releases.append(_release_of(task))

    def _complete(self, task: Task) -> None:
        task.node, task.refusal = "", None
        del self.by_uid[task.uid]
        self._shared.timers.cancel(task)
        self._awaiting_namespace.pop(task, None)
        if task.app:
            self._machine.fire(task, "CompleteTask", _how_it_ended(task))
            self.gangs.observe(task)
            self.gangs.leave(task)
            self.apps.leave(task.app, task)

    def _found_bound(self, task: Task) -> None:
        task.node, task.refusal = task.pod.spec.node_name, None
        if task.app:
            if not (task.sent and task.sent.node):
                self.apps.found_running(task.app)
            if task.state != TaskState.BOUND:
                task.sent = task.sent and View(task.sent.facts, "")  # whatever the core had chosen, it must hear this
                self._machine.fire(task, "RecoverTask", f"found on {task.node}")

    def _keep_pending(self, task: Task) -> None:
        assert task.app
        if task.state == TaskState.NEW:
            self._machine.fire(task, "InitTask", "created")
        if task.app.recovery and not task.facts.terminating:
            self.apps.leave_recovery(task.app, task)
        if task.app.failure and task.state != TaskState.REJECTED:
            task.refusal = task.app.failure
            self._machine.fire(task, "TaskRejected", task.refusal.message)
        elif task.state != TaskState.REJECTED:
            self._explain_hold(task)
        if task.refusal:
            self._actions.report(task)

    def _explain_hold(self, task: Task) -> None:
        hold = _hold(task)
        if task.state == TaskState.SCHEDULING and _is_held(task):
            self._machine.fire(task, "WithdrawTask", hold or "it is being deleted")
        # The API server has given a gated pod its condition.
        shown = not (task.facts.terminating or task.pod.spec.scheduling_gates)
        if hold and shown and (task.gang is None or self.gangs.is_explained(task.gang)):
            task.refusal = Refusal(HELD, hold)
        elif not hold and task.state == TaskState.PENDING and task.refusal and task.refusal.reason == HELD:
            task.refusal = None

    def _touch(self, task: Task) -> None:
        if task.sent is None or task.state != TaskState.BOUND or task.sent != View(task.facts, task.node):
            self._stale[task] = None
            self._shared.changed()


def _hold(task: Task) -> str:
    """Why its application or its gang keeps the pod from the core."""
    return (task.app.recovery if task.app else "") or (task.gang.hold(task.facts.task_group) if task.gang else "")


def _is_held(task: Task) -> bool:
    return task.facts.terminating or bool(task.pod.spec.scheduling_gates or _hold(task))


def _release_of(task: Task) -> si_pb2.AllocationRelease:
    app_id = task.app.name if task.app else ""
    return si_pb2.AllocationRelease(applicationID=app_id, allocationKey=task.uid, terminationType=si_pb2.STOPPED_BY_RM)


def _how_it_ended(task: Task) -> str:
    phase = task.pod.status.phase
    if phase == "Succeeded":
        return "succeeded"
    # Whoever else evicts or preempts a pod says so in this condition.
    disruption = task.pod.condition("DisruptionTarget")
    disrupted = disruption.message if disruption and disruption.status == "True" else ""
    return task.preemption or disrupted or ("failed" if phase == "Failed" else "deleted")
