"""The core's decisions, from their arrival to their outcome, checked against the newest cache."""

from shim.cache.foreign_pods import Contenders, NominatedPods
from shim.cache.inputs import Bound, Entrance, NotBound, Settled, VictimsStay
from shim.cache.nodes import Nodes
from shim.cache.records import Actions, Refusal, Shared, Task
from shim.cache.states import TaskState
from shim.cache.tasks import Tasks
from shim.model.resources import kubernetes_name
from si_proto import si_pb2, sync_pb2

# The core runs this far ahead of the writes: enough to keep them busy, and little enough that decisions stay fresh.
WINDOW = 256


class Decisions:
    def __init__(
        self,
        shared: Shared,
        actions: Actions,
        nodes: Nodes,
        tasks: Tasks,
        contenders: Contenders,
        nominated_pods: NominatedPods,
        enter: Entrance,
    ) -> None:
        """`enter` is the cache's entrance, which hands the outcome of each write back to `apply`."""
        self._enter, self._contenders, self._nominated_pods = enter, contenders, nominated_pods
        self._shared, self._actions, self._nodes, self._tasks = shared, actions, nodes, tasks
        self._unsettled: set[Task] = set()
        self._received = self._acknowledged = 0
        self._news = sync_pb2.SyncRequest()

    @property
    def backed_up(self) -> bool:
        return len(self._unsettled) > WINDOW // 2

    def arrived(self, allocation: si_pb2.Allocation) -> None:
        decision = allocation.decision
        if decision.registration != self._shared.registration:
            return
        self._received += 1
        task = self._asking(allocation.allocationKey, decision.revision)
        if task:
            self._unsettled.add(task)
            self._tasks.allocated(task, allocation.nodeID, decision)
        else:
            self._shared.changed()

    def rejected(self, rejection: si_pb2.RejectedAllocation) -> None:
        """Most likely its application was turned away, and that answer is on its way by another stream."""
        if task := self._asking(rejection.allocationKey, rejection.revision):
            self._tasks.withdraw(task, f"the core rejected it: {rejection.reason}", stale=True)

    def waiting(self, waiting: sync_pb2.Waiting) -> None:
        if task := self._asking(waiting.allocation_key, waiting.revision):
            task.refusal = Refusal("SchedulingSkipped" if waiting.quota else "Unschedulable", waiting.message)
            task.yielding_since = None
            self._actions.report(task)

    def revoked(self, revocation: sync_pb2.Revocation) -> None:
        task = self._tasks.by_uid.get(revocation.allocation_key)
        if task is None or task.revision != revocation.revision:
            return
        if task.state == TaskState.ALLOCATED:
            self._tasks.object_to(task, revocation.message)
        elif task.state == TaskState.SCHEDULING:  # it overtook the decision
            self._tasks.withdraw(task, revocation.message, stale=True)

    def nominated(self, nomination: sync_pb2.Nomination) -> None:
        task = self._tasks.by_uid.get(nomination.allocation_key)
        if task and not task.node:
            task.nominated = nomination.node
            self._actions.nominate(task)

    def preempt(self, preemption: sync_pb2.Preemption) -> None:
        victims = [task for key in preemption.allocation_keys if (task := self._tasks.by_uid.get(key)) and task.app]
        for task in victims:
            task.preemption = preemption.message
        self._actions.evict(victims, preemption.message)

    def objection(self, task: Task) -> str:
        """Why the task's decision no longer holds, if anything that the core had not seen says so."""
        decision, node = task.decision, self._nodes.by_name.get(task.node)
        assert decision
        if task.objection:
            return task.objection
        if decision.registration != self._shared.registration:
            return "the core that decided it is gone"
        if node is None or node.facts.uid != decision.node_uid:
            return f"node {task.node} is gone"
        if node.changed_at > decision.sequence:
            return f"node {task.node} has changed"
        if task.sent is None or task.sent.facts != task.facts:
            return "the pod has changed"
        load = self._tasks.loads.by_node[task.node]
        if (load.arrival_at if task.facts.minds_neighbours else load.repellent_at) > decision.sequence:
            return f"another pod has arrived on {task.node}"
        if self._nominated_pods.unseen(task, decision.sequence):
            return f"another scheduler's pod was nominated to {task.node}"
        capacity = node.facts.capacity
        for name in task.facts.size:
            # A resource that the node does not list is served by devices.
            if name in capacity and load.used[name] + load.occupied.get(name, 0) > capacity[name]:
                return f"another pod has taken the {kubernetes_name(name)} on {task.node}"
        return ""

    def delay(self, task: Task, waited: float) -> float:
        """The seconds for which a decision with no `objection` should still let another scheduler go first."""
        node, load = self._nodes.by_name[task.node], self._tasks.loads.by_node[task.node]
        return self._contenders.delay(task, node, load, waited)

    def devices_are_contested(self, task: Task) -> bool:
        node = self._nodes.by_name.get(task.node)
        return node is not None and self._contenders.want_devices_of(task, node)

    def settle(self, task: Task) -> None:
        """The task's decision no longer counts against the window."""
        self._enter(Settled(task.uid))

    def bound(self, task: Task) -> None:
        self._enter(Bound(task.uid))

    def not_bound(self, task: Task, cause: str, *, stale: bool) -> None:
        self._enter(NotBound(task.uid, cause, stale))

    def victims_stay(self, refused: list[Task], dropped: list[Task]) -> None:
        self._enter(VictimsStay([task.uid for task in refused], [task.uid for task in dropped]))

    def apply(self, outcome: Settled | Bound | NotBound | VictimsStay) -> None:
        if isinstance(outcome, VictimsStay):
            for spared in filter(None, map(self._tasks.by_uid.get, (*outcome.refused, *outcome.dropped))):
                spared.preemption = ""
            self._news.refused_victims.extend(outcome.refused)
            self._news.dropped_victims.extend(outcome.dropped)
            self._shared.changed()
            return
        # A journal of format 1 has a `Settled` after each `Bound` and `NotBound`, when the pod may be gone.
        if (task := self._tasks.by_uid.get(outcome.uid)) is None:
            return
        self._unsettled.discard(task)
        if self._received - len(self._unsettled) - self._acknowledged >= WINDOW // 4:
            self._shared.changed()
        if isinstance(outcome, Bound):
            self._actions.event(task, "Scheduled", f"Successfully assigned {task.name} to {task.node}")
            self._tasks.bound(task)
        elif isinstance(outcome, NotBound):
            if not outcome.stale:
                self._actions.event(task, "PodBindFailure", outcome.cause, warning=True)
            self._tasks.withdraw(task, outcome.cause, stale=outcome.stale)

    def forget_sent(self) -> None:
        self._unsettled.clear()
        self._received = self._acknowledged = 0

    def news(self) -> sync_pb2.SyncRequest:
        """What has become of the core's decisions, as far as that is worth a message."""
        news, self._news = self._news, sync_pb2.SyncRequest()
        settled = self._received - len(self._unsettled)
        if settled - self._acknowledged >= WINDOW // 4:
            news.settled = self._acknowledged = settled
        return news

    def _asking(self, uid: str, revision: int) -> Task | None:
        task = self._tasks.by_uid.get(uid)
        return task if task and task.state == TaskState.SCHEDULING and task.sent and task.revision == revision else None
