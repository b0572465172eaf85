"""One run: workloads arrive, their pods run and end, and their controllers replace them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from shim.cache.records import Task
from shim.cache.tasks import FINISHED_PHASES
from shim.config.configmaps import Settings
from shim.core.queueing.fair_shares import shares
from shim.core.state.queues import Queue
from shim.kube.objects import Node, Pod
from shim.model.devices import Allocation, ResourceSlice
from shim.model.meta import KubeObject
from shim.model.resources import from_quantities
from shim.model.scaling import plugin_gpus
from shim.simulate.cluster import Cluster
from shim.simulate.controllers import DisruptionController, JobSetController
from shim.simulate.results import PodRow, Run, Unplaced
from shim.simulate.scenario import Scenario, Timed
from shim.simulate.tally import Tally
from shim.util.timers import Timers
from si_proto.extensions_pb2 import Options

# Later than the creation of any object in a dump, and fixed so that runs repeat exactly.
EPOCH = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
# With nothing left to arrive or end, timeouts and preemption delays get this long to change something.
QUIET_SECONDS = 3600.0
MAX_UNPLACED = 20
OTHER_SCHEDULERS, NO_QUEUE = "(other schedulers)", "(rejected)"


@dataclass
class _Owner:
    timed: Timed
    made: int = 0
    running: int = 0
    succeeded: int = 0
    to_come: int = 0  # pods that will be made as others finish
    pods: dict[str, None] = field(default_factory=dict)  # the UIDs of those that exist


@dataclass
class _Life:
    owner: _Owner
    row: PodRow


class Simulation:
    """It is the cluster's `Observer`."""

    def __init__(
        self, name: str, scenario: Scenario, settings: Settings, scheduler_name: str, options: Options
    ) -> None:
        self._name, self._scenario, self._scheduler_name = name, scenario, scheduler_name
        self.rows: list[PodRow] = []
        budgets = DisruptionController(scenario.budget_limits())
        self.cluster = Cluster(scheduler_name, settings, options, EPOCH, self, budgets)
        self.cluster.cache.shared.observers.clear()  # nobody reads the history of transitions
        self.agenda = Timers(EPOCH)
        self._tally = Tally()
        self._job_sets = JobSetController(each.workload for each in scenario.workloads)
        self._lives: dict[str, _Life] = {}
        self._found_running: list[Task] = []
        self._refusals: dict[str, list[str]] = {}
        self._waiting = 0
        self._busy: tuple[list[Queue], set[str]] = [], set()
        self._last_change = EPOCH
        self._chore: tuple[float, Callable[[], None]] | None = None
        self._chore_due = EPOCH
        self.on_progress: Callable[[], None] = lambda: None  # a pod has started or failed

    def run(self, until: float | None) -> Run:
        cluster = self.cluster
        for kind, current in self._scenario.objects:
            self.add(kind, current)
        for number, timed in enumerate(self._scenario.workloads):
            arrive = partial(self._arrive, _Owner(timed))
            self.agenda.set(number, timed.arrival, partial(self._job_sets.when_due, timed.workload, arrive))
        moment: float | None = EPOCH
        while moment is not None and (until is None or moment <= EPOCH + until):
            cluster.now = moment
            self.agenda.advance(moment)
            cluster.settle()
            self._count_found_running()
            if self._chore and moment >= self._chore_due:
                period, chore = self._chore
                self._chore_due = moment + period
                chore()
                cluster.settle()
            if self._last_change == moment:
                nodes = cluster.core.partition.nodes
                self._tally.sample(nodes.capacity, len(nodes.by_name), self._waiting)
                self._note_fair_shares()
            moment = self._next_moment()
        self._tally.advance(self._tally.seconds if moment is None or until is None else until)
        return self._result()

    def repeat(self, period: float, chore: Callable[[], None]) -> None:
        """It rests while nothing has changed for long."""
        self._chore = period, chore

    def remove_node(self, name: str, slices: list[ResourceSlice]) -> None:
        self._note_change()
        for published in slices:
            self.cluster.remove("ResourceSlice", published.metadata.key)
        self.cluster.remove("Node", name)
        del self._tally.gpus.capacity[name]

    def add(self, kind: str, current: KubeObject) -> None:
        self._note_change()
        self.cluster.put(kind, current)
        if isinstance(current, ResourceSlice):
            self._tally.gpus.publish(current)
        elif isinstance(current, Node):
            self._tally.gpus.capacity[current.metadata.name] += plugin_gpus(from_quantities(current.status.allocatable))

    def started(self, task: Task, allocations: list[Allocation]) -> None:
        row = self._lives[task.uid].row
        self._waiting -= 1
        self._run_pod(task, allocations)
        self._tally.waited(row.queue, self._seconds - row.arrived)

    def evicted(self, task: Task, outcome: str = "preempted") -> None:
        life = self._end(task, outcome)
        if life.owner.timed.workload.manifest.kind != "Pod":
            self._create(life.owner)

    def failed(self, task: Task) -> None:
        self._end(task, "failed")

    @property
    def _seconds(self) -> float:
        return self.cluster.now - EPOCH

    def _next_moment(self) -> float | None:
        quiet_at = self._last_change + QUIET_SECONDS
        own, theirs = self.agenda.next_deadline, self.cluster.next_deadline()
        moments = [own, self._chore_due if self._chore and self._chore_due <= quiet_at else None]
        moments.append(theirs if own is not None or (theirs and theirs <= quiet_at) else None)
        return min((moment for moment in moments if moment is not None), default=None)

    def _note_fair_shares(self) -> None:
        """They are worked out again only when other queues have work, or hold other resources."""
        partition = self.cluster.core.partition
        queues = partition.queues
        leaves = [each for each in queues.by_path.values() if each.apps and (each.account.allocated or each.pending)]
        busy = leaves, set(queues.root.account.allocated)
        if busy != self._busy:
            found = shares(queues.root, partition.recent_usage, partition.capacity(), with_idle=False)
            self._busy = busy
            self._tally.set_fair_shares({leaf.path: found[leaf].fair for leaf in leaves})

    def _note_change(self) -> None:
        self._last_change = self.cluster.now
        self._tally.advance(self._seconds)

    def _arrive(self, owner: _Owner) -> None:
        workload = owner.timed.workload
        owner.to_come = workload.completions - workload.replicas
        for _ in range(workload.replicas):
            self._create(owner)
        if owner.pods and workload.active_deadline_seconds > 0:
            self.agenda.set(workload.metadata.uid, workload.active_deadline_seconds, partial(self._fail_job, owner))
        self._job_sets.report(workload, owner.running, owner.succeeded)

    def _fail_job(self, owner: _Owner) -> None:
        for uid in list(owner.pods):
            self._end(self.cluster.cache.tasks.by_uid[uid], "deadline")

    def _create(self, owner: _Owner) -> None:
        pod, claims, volume_claims = owner.timed.workload.replica(owner.made, self._scenario.defaults)
        owner.made += 1
        if pod.status.phase in FINISHED_PHASES or pod.metadata.key in self.cluster.cache.tasks.by_key:
            return
        self._note_change()
        for kind, made in (("ResourceClaim", claims), ("PersistentVolumeClaim", volume_claims)):
            for each in made:
                self.cluster.put(kind, each)
        meta = pod.metadata
        row = PodRow(self._name, meta.namespace, owner.timed.workload.metadata.name, meta.name, self._seconds)
        self.rows.append(row)
        self._lives[meta.uid], owner.pods[meta.uid] = _Life(owner, row), None
        self.cluster.put("Pod", self._as_created(pod, owner.timed))
        if pod.spec.node_name:
            self._found_running.append(self.cluster.cache.tasks.by_uid[pod.metadata.uid])
        else:
            self._waiting += 1

    def _as_created(self, pod: Pod, timed: Timed) -> Pod:
        """Every pod without a node is ours, and one from a dump keeps its place in line."""
        now = datetime.fromtimestamp(self.cluster.now, UTC)
        created = now if timed.arrival else pod.metadata.creation_timestamp or now
        spec = pod.spec if pod.spec.node_name else replace(pod.spec, scheduler_name=self._scheduler_name)
        return replace(pod, metadata=replace(pod.metadata, creation_timestamp=created), spec=spec)

    def _count_found_running(self) -> None:
        for task in self._found_running:
            if not task.gone:
                claims = self.cluster.claims_of(task.pod)
                self._run_pod(task, [claim.status.allocation for claim in claims if claim.status.allocation])
        self._found_running.clear()

    def _run_pod(self, task: Task, allocations: list[Allocation]) -> None:
        self._note_change()
        life, size = self._lives[task.uid], task.facts.size
        row, timed = life.row, life.owner.timed
        self._count_pod(task, row)
        row.node, row.started, row.outcome = task.node, self._seconds, "running"
        self._tally.count(row.queue, "started")
        self._tally.use(row.queue, size, 1)
        node = self.cluster.cache.nodes.by_name.get(task.node)
        by_plugin = plugin_gpus({name: size[name] for name in size if node and name in node.facts.capacity})
        self._tally.gpus.take(task.node, task.uid, row.queue, by_plugin, allocations)
        limit = timed.workload.template.spec.active_deadline_seconds
        if limit > 0 and (timed.duration is None or timed.duration > limit):
            self.agenda.set(task.uid, limit, partial(self._finish, task, "deadline"))
        elif timed.duration is not None:
            self.agenda.set(task.uid, timed.duration, partial(self._finish, task, "finished"))
        life.owner.running += 1
        self._job_sets.report(timed.workload, life.owner.running, life.owner.succeeded)

    def _count_pod(self, task: Task, row: PodRow) -> None:
        """Once for each pod: when it starts, or when it is clear that it never will."""
        row.queue = self._queue_of(task)
        self._tally.count(row.queue, "pods")
        self.on_progress()

    def _finish(self, task: Task, outcome: str) -> None:
        owner = self._end(task, outcome).owner
        owner.succeeded += outcome == "finished"
        self._job_sets.report(owner.timed.workload, owner.running, owner.succeeded)
        if owner.to_come:
            owner.to_come -= 1
            self._create(owner)
        elif not owner.pods:
            self.agenda.cancel(owner.timed.workload.metadata.uid)

    def _end(self, task: Task, outcome: str) -> _Life:
        self._note_change()
        life = self._lives.pop(task.uid)
        del life.owner.pods[task.uid]
        row = life.row
        if row.started is None:
            self._waiting -= 1
            self._count_pod(task, row)
            self._note_refusal(task)
        else:
            life.owner.running -= 1
            self._tally.use(row.queue, task.facts.size, -1)
            self._tally.gpus.give_back(task.node, task.uid)
        row.ended, row.outcome = self._seconds, outcome
        self._tally.count(row.queue, outcome)
        self.agenda.cancel(task.uid)
        self.cluster.end(task.pod, succeeded=outcome == "finished")
        return life

    def _queue_of(self, task: Task) -> str:
        if task.app is None:
            return OTHER_SCHEDULERS
        app = self.cluster.core.partition.apps.active.get(task.app.name)
        return app.queue.path if app else NO_QUEUE

    def _note_refusal(self, task: Task) -> None:
        reason = task.refusal.message if task.refusal else "it has scheduling gates, or is being deleted"
        self._refusals.setdefault(reason, []).append(task.name)

    def _result(self) -> Run:
        for task in self.cluster.cache.tasks.by_uid.values():
            if not task.node:
                row = self._lives[task.uid].row
                self._count_pod(task, row)
                self._tally.count(row.queue, "waiting")
                self._note_refusal(task)
        for workload, awaited in self._job_sets.unmade():
            reason = f"its Job is not made until the replicated job {awaited.replicated_job} is {awaited.status}"
            pods = [f"{workload.metadata.key}-{index}" for index in range(workload.replicas)]
            if pods:
                self._refusals.setdefault(reason, []).extend(pods)
        commonest = sorted(self._refusals.items(), key=lambda item: -len(item[1]))[:MAX_UNPLACED]
        unplaced = [Unplaced(pods[0], len(pods), reason) for reason, pods in commonest]
        tally = self._tally
        total, queues = tally.results()
        node_hours = round(tally.node_seconds / 3600, 2)
        return Run(self._name, tally.seconds, node_hours, total, queues, unplaced, tally.timeline())
