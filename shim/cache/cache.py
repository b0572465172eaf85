"""The cache as a whole. Start-up, a relist, a lost stream and a new core all take one path: send the difference."""

import math
import time
from collections.abc import Callable
from functools import partial

import msgspec
import structlog

from shim import __version__
from shim.cache import inputs
from shim.cache.batch import Batch, Cut
from shim.cache.decisions import WINDOW, Decisions
from shim.cache.device_clashes import DeviceClashes
from shim.cache.ended_pods import EndedPods
from shim.cache.foreign_pods import Contenders, NominatedPods
from shim.cache.history import History
from shim.cache.machines import Transition, announce
from shim.cache.mirror import Mirror
from shim.cache.nodes import Nodes
from shim.cache.placeholders import Placeholders, is_placeholder
from shim.cache.reader import PodReader
from shim.cache.records import Actions, Shared, Task
from shim.cache.states import NodeState
from shim.cache.tasks import Tasks
from shim.config.configmaps import Settings
from shim.config.load import load
from shim.config.quota_names import unoffered_quotas
from shim.kube import workloads
from shim.kube.objects import Node, Pod, PriorityClass
from shim.model import budgets, devices, volumes
from shim.model.meta import KubeObject
from shim.model.usage import Checkpoint, Resumption
from shim.model.wire import Request, Response, batches
from shim.util.timers import Timers
from si_proto import si_pb2, sync_pb2
from si_proto.extensions_pb2 import Options

log = structlog.get_logger()

PODS_PER_BATCH = 2000

# The kinds that the cache is fed, and the slim type of each.
KINDS: dict[str, type[KubeObject]] = {
    "Pod": Pod,
    "Node": Node,
    "PriorityClass": PriorityClass,
    "Namespace": KubeObject,
    **budgets.KINDS,
    **devices.KINDS,
    **volumes.KINDS,
    **workloads.KINDS,
}


class Cache:
    def __init__(
        self,
        scheduler_name: str,
        actions: Actions,
        changed: Callable[[], None],
        clock: Callable[[], float] = lambda: time.monotonic(),
    ) -> None:
        self._actions, self._clock = actions, clock
        self.shared = Shared(Timers(clock()), changed)
        self.history = History(lambda: time.time())
        self.shared.observers.append(self.history.record)
        self.listener: inputs.Entrance | None = None  # hears of each input before it takes effect
        self.mirror = Mirror(changed, self.apply)
        self.reader = PodReader(scheduler_name, self.mirror)
        self.tasks = Tasks(self.shared, actions, self.reader, self.is_counted)
        self.nodes = Nodes(self.shared, self._recount)
        self._contenders = Contenders(self.shared, self.reader, self.mirror, clock)
        self.nominated_pods = NominatedPods(self.shared, self.reader, self._core_has_node)
        self.decisions = Decisions(
            self.shared, actions, self.nodes, self.tasks, self._contenders, self.nominated_pods, self.apply
        )
        self.device_clashes = DeviceClashes(self.mirror, self.tasks)
        self.placeholders = Placeholders()
        self._ended = EndedPods(self.reader, self.tasks)
        self.mirror.listen("Namespace", lambda _: self.tasks.namespace_arrived())
        self.mirror.listen("Namespace", self.tasks.apps.namespace_changed)
        for kind in workloads.KINDS:
            self.mirror.listen(kind, partial(self.tasks.gangs.object_changed, kind))
        self.cut_objects: Cut = batches
        self.rm_id = ""
        self.standing_by = False  # the core is kept up to date, but may not decide
        self.synced = False  # the core has been sent everything, and may decide
        self.usage_checkpoint: Checkpoint | None = None  # the latest; it becomes an input when a core needs it
        self._usage: Checkpoint | None = None
        self._sent_settings: Settings | None = None

    def apply(self, event: inputs.Input) -> list[Request]:
        """The one entrance. Only `Sent` gives requests."""
        event.time = self._clock()
        if self.listener:
            self.listener(event)
        self.shared.timers.advance(event.time)
        match event:
            case inputs.ObjectChanged():
                self._object_changed(event)
            case inputs.Settled() | inputs.Bound() | inputs.NotBound() | inputs.VictimsStay():
                self.decisions.apply(event)
            case inputs.Sent():
                return self._differences()
            case inputs.CoreResponded():
                self._receive(event.response)
            case inputs.SettingsChanged():
                self._configure(event.settings)
            case inputs.RegistrationBegun():
                self._sent_settings = self.reader.settings
                self.rm_id = self.rm_id or self.reader.settings.cluster_id
            case inputs.Registered():
                self.shared.registration = event.registration
            case inputs.UsageRestored():
                self._usage = event.checkpoint
            case inputs.Lost():
                self._forget_sent(event.cause)
            case inputs.OwnersMissing():
                self.tasks.gangs.owners_missing(event.uids)
            case inputs.Led():
                self.standing_by = False
                self.tasks.adopt_nominations()
                self.tasks.gangs.adopt_stored_state()
                self.shared.changed()
        return []

    def watched(self, kind: str, key: str, current: KubeObject | None) -> None:
        self.apply(inputs.ObjectChanged("watch", kind, key, current))

    def configure(self, settings: Settings) -> None:
        """Their queue configuration must be valid."""
        self.apply(inputs.SettingsChanged(settings))

    def registration(self, options: Options) -> si_pb2.RegisterResourceManagerRequest:
        self.apply(inputs.RegistrationBegun(options))
        settings = self.reader.settings
        request = si_pb2.RegisterResourceManagerRequest(
            rmID=self.rm_id,
            version=__version__,
            policyGroup=settings.policy_group,
            buildInfo={"buildVersion": __version__, "rmId": self.rm_id},
            config=settings.queue_text,
            extraConfig=settings.extra,
            options=options,
        )
        request.options.hold_until_synced, request.options.decision_window = True, WINDOW
        return request

    def registered(self, registration: str) -> None:
        self._restore_usage()
        self.apply(inputs.Registered(registration))

    def core_lost(self, cause: str) -> None:
        self.apply(inputs.Lost(cause))

    def lead(self) -> None:
        self._restore_usage()
        self.apply(inputs.Led())

    def differences(self) -> list[Request]:
        """What has yet to be sent to the core. The caller must deliver all of it, or else say `core_lost`."""
        return self.apply(inputs.Sent())

    def receive(self, response: Response) -> None:
        self.apply(inputs.CoreResponded(response))

    def unoffered_quotas(self, queues: str | None = None) -> list[str]:
        """Of that queue configuration, which must be valid, or else of the one in force."""
        return unoffered_quotas(
            load(self.reader.settings.queue_text if queues is None else queues).partition.root,
            self.mirror.all("Namespace", KubeObject),
            {name for node in self.nodes.by_name.values() for name in node.facts.capacity},
            self.mirror.all(devices.DeviceClass.__name__, devices.DeviceClass),
        )

    def is_counted(self, task: Task) -> bool:
        """Whether the core should have a pod that has a node. Ours count against their queues even without the node."""
        node = self.nodes.by_name.get(task.node)
        if node and node.known_to_core:
            return True
        # Before the core may decide, a pod can wait for its node, and so be sent only once.
        return task.app is not None and (self.synced or node is None or node.state == NodeState.REJECTED)

    def idle_time(self) -> float | None:
        """How long until a deadline passes."""
        deadline = self.shared.timers.next_deadline
        return None if deadline is None else max(0.0, deadline - self._clock())

    def _restore_usage(self) -> None:
        if self.usage_checkpoint:
            self.apply(inputs.UsageRestored(self.usage_checkpoint))

    def _object_changed(self, event: inputs.ObjectChanged) -> None:
        kind, key, current = event.kind, event.key, event.current
        if kind == "Pod":
            self._pod(key, current if isinstance(current, Pod) else None)
        elif kind == "Node":
            self.nodes.watched(key, current if isinstance(current, Node) else None)
        elif kind == "PriorityClass":
            self._priority_class(key, current)
        else:
            self.mirror.apply(event)

    def _configure(self, settings: Settings) -> None:
        if settings.queue_text != self.reader.settings.queue_text:
            self.tasks.apps.queues_changed()
        self.reader.settings = settings
        self.shared.changed()

    def _forget_sent(self, cause: str) -> None:
        self.shared.registration, self.shared.next_sequence, self.synced = "", 1, False
        self.mirror.forget_sent()
        self.nodes.forget_sent(cause)
        self.tasks.forget_sent(cause)
        self.nominated_pods.forget_sent()
        self.decisions.forget_sent()
        self.device_clashes.forget_sent()
        self.placeholders.forget_sent()

    def _differences(self) -> list[Request]:
        batch = Batch(self.shared.next_sequence)
        if (settings := self.reader.settings) is not self._sent_settings:
            self._sent_settings = settings
            update = si_pb2.UpdateConfigurationRequest(
                rmID=self.rm_id,
                policyGroup=settings.policy_group,
                config=settings.queue_text,
                extraConfig=settings.extra,
            )
            batch.head = sync_pb2.SyncRequest(configuration=update)
        batch.objects += self.mirror.differences()
        # A core that may decide must hear of all changes at once. One that may not can take a large cluster in parts.
        self.tasks.differences(batch, math.inf if self.synced else PODS_PER_BATCH)
        self.nominated_pods.differences(batch)
        self.nodes.differences(batch, may_open=self.tasks.all_sent)
        news = self.decisions.news()
        if not self.tasks.all_sent:
            self.shared.changed()
        elif not (self.synced or self.standing_by or self.nodes.unanswered):
            self.synced = news.synced = True
            if usage := self._usage:
                ended = self._ended.since(usage.until) if usage.until else []
                news.usage = msgspec.json.encode(Resumption(usage.until, usage.averages, ended))
        batch.tail = news if news.ByteSize() else None
        requests = batch.requests(self.rm_id, self.shared.registration, self.cut_objects)
        self.shared.next_sequence += len(requests)
        return requests

    def _receive(self, response: Response) -> None:
        match response:
            case si_pb2.AllocationResponse():
                for reservations in response.gang_rooms:
                    self.placeholders.reported(reservations)
                for allocation in response.new:
                    self.decisions.arrived(allocation)
                for rejection in response.rejectedAllocations:
                    self.decisions.rejected(rejection)
            case si_pb2.NodeResponse():
                for accepted in response.accepted:
                    self.nodes.accepted(accepted.nodeID, accepted.sequence)
                for rejected in response.rejected:
                    self.nodes.rejected(rejected.nodeID, rejected.sequence, rejected.reason)
            case si_pb2.ApplicationResponse():
                self._receive_applications(response)
            case sync_pb2.SyncResponse():
                self._receive_sync(response)

    def _receive_applications(self, response: si_pb2.ApplicationResponse) -> None:
        apps = self.tasks.apps
        for accepted in response.accepted:
            apps.accepted(accepted)
        for rejected in response.rejected:
            apps.rejected(rejected.applicationID, rejected.sequence, rejected.reason)
        for update in response.updated:
            apps.updated(update)
        for report in response.gangs:
            if app := apps.current(report.application_id, report.sequence):
                self.tasks.gangs.reported(app, report)
        for step in response.gang_transitions:
            announce(
                Transition("gang", step.gang, step.event, step.source, step.target, step.cause), self.shared.observers
            )

    def _receive_sync(self, response: sync_pb2.SyncResponse) -> None:
        for waiting in response.waiting:
            self.decisions.waiting(waiting)
        for notice in response.notices:
            if task := self.tasks.by_uid.get(notice.allocation_key):
                self._actions.event(task, notice.reason, notice.message, warning=notice.warning)
        for revocation in response.revocations:
            self.decisions.revoked(revocation)
        for nomination in response.nominations:
            self.decisions.nominated(nomination)
        for preemption in response.preemptions:
            self.decisions.preempt(preemption)
        for claim in response.stranded_claims:
            self._actions.release_claim(claim)
        for clash in response.device_clashes:
            self.device_clashes.reported(clash)
        for message in response.refused:
            log.warning("the core passed over something", cause=message)

    def _pod(self, key: str, pod: Pod | None) -> None:
        """A placeholder pod only shows a reservation that the core counts already."""
        placeholder = pod is not None and is_placeholder(pod) and self.reader.is_ours(pod)
        self.placeholders.watched(key, pod if placeholder else None)
        known = self.tasks.by_key.get(key)
        self.tasks.watched(key, None if placeholder else pod)
        self._ended.watched(key, None if placeholder else pod)
        if known and known.gone and known.app and not self.standing_by:
            self._release_extended_claim(known.pod)
        foreign = None if pod and self.reader.is_ours(pod) else pod
        self.nominated_pods.watched(key, foreign)
        self._contenders.watched(key, foreign)

    def _release_extended_claim(self, pod: Pod) -> None:
        """The controller manager of Kubernetes 1.34 overlooks the end of a pod that has only such a claim."""
        if note := pod.status.extended_resource_claim_status:
            key = f"{pod.metadata.namespace}/{note.resource_claim_name}"
            if claim := self.mirror.get(devices.ResourceClaim.__name__, key, devices.ResourceClaim):
                stranded = sync_pb2.StrandedClaim(key=key, uid=claim.metadata.uid, allocation_key=pod.metadata.uid)
                self._actions.release_claim(stranded)

    def _priority_class(self, name: str, current: KubeObject | None) -> None:
        classes = self.reader.priority_classes
        before = classes.pop(name, PriorityClass())
        if isinstance(current, PriorityClass):
            classes[name] = current
        self.tasks.gangs.object_changed("PriorityClass", name)
        if before.metadata.annotations != classes.get(name, PriorityClass()).metadata.annotations:
            for task in [task for task in self.tasks.by_key.values() if task.pod.spec.priority_class_name == name]:
                self.tasks.watched(task.name, task.pod)

    def _recount(self, node: str) -> None:
        self.tasks.recount(node)
        self.nominated_pods.resend(node)

    def _core_has_node(self, name: str) -> bool:
        record = self.nodes.by_name.get(name)
        return record is not None and record.known_to_core
