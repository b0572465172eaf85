"""Turns manifests into what the core would be sent if they were applied."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace as with_fields
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from shim.admin.plan.admission import Admission
from shim.admin.plan.policies import Policies
from shim.admin.plan.unknowns import Unknowns
from shim.admin.plan.validation import mistakes
from shim.admin.queries import Record
from shim.cache.cache import Cache
from shim.cache.gangs.gang import Gang, MemberState
from shim.cache.gangs.membership import facts_of_member, membership
from shim.cache.gangs.source import GangId, Membership, Objects
from shim.cache.gangs.task_groups import write_task_groups
from shim.cache.pod_facts import pod_facts, write_ask
from shim.cache.submission import AppKey, submission
from shim.kube import workloads as groups
from shim.kube.objects import Pod, PodStatus
from shim.manifests.defaults import Defaults, Inadmissible
from shim.manifests.kinds import LIMIT_RANGE, RESOURCE_QUOTA, RUNTIME_CLASS
from shim.manifests.reading import Manifest
from shim.manifests.relevance import relevant
from shim.manifests.specs import GivenPod, GivenVolumeClaim, ResourceQuota
from shim.manifests.workloads import KINDS, Workload, with_uid, workloads
from shim.model.devices import DeviceClass, ResourceClaim, ResourceClaimTemplate
from shim.model.meta import KubeObject
from shim.model.plans import MAX_PODS, DryRunResult, Work
from shim.model.volumes import Phase, PodVolume, StorageClass, VolumeClaim
from shim.util.errors import UserError
from si_proto.si_pb2 import AddApplicationRequest

T = TypeVar("T", bound=KubeObject)

MAX_BYTES = 8 << 20  # of all the pods and claims, once they are made from their templates
_CHARGED_OTHERWISE = (*KINDS, RESOURCE_QUOTA.name, LIMIT_RANGE.name)  # with their pods, or not at all


class Submissions:
    """Raises UserError."""

    def __init__(
        self,
        cache: Cache,
        manifests: Sequence[Manifest],
        policies: Policies,
        dry_runs: Mapping[str, DryRunResult],
        queue_text: str,
    ) -> None:
        self._cache, self._policies, self._dry_runs = cache, policies, dry_runs
        self._manifests, notes = relevant(policies.added_to(manifests))
        self._defaults = Defaults(
            dict(cache.reader.priority_classes),
            self._live("StorageClass", StorageClass),
            self._live("ResourceClaimTemplate", ResourceClaimTemplate),
        )
        self._defaults.learn(self._manifests)
        self._namespaces = self._given("Namespace", KubeObject)
        self._claims = {
            key: ResourceClaim(with_uid("ResourceClaim", each.metadata), each.spec)
            for key, each in self._given("ResourceClaim", ResourceClaim).items()
        }
        self._volume_claims: dict[str, VolumeClaim] = {}
        self._owners = {
            (each.kind, each.key): _as_new(each.kind, each.decode(groups.KINDS[each.kind]))
            for each in self._manifests
            if each.kind in groups.KINDS
        }
        self._pods: list[tuple[Pod, Membership]] = []
        self._gangs: dict[GangId, Gang] = {}
        self._definitions: dict[Gang, bytes] = {}
        self._names: dict[AppKey, str] = {}
        self._applications: dict[str, AddApplicationRequest] = {}
        self._asks: dict[str, bytes] = {}
        self._bytes = 0
        self.notes = dict.fromkeys(notes)
        self.unknowns = Unknowns(cache.reader, self._manifests, policies, queue_text)
        self._templates: dict[str, GivenPod] = {}  # by the key of each pod
        self.held: list[dict[str, str]] = []  # the outcomes of pods that the core would not hear of
        for claim in self._given("PersistentVolumeClaim", GivenVolumeClaim).values():
            self._add_volume_claim(self._defaults.admit_volume_claim(claim))
        quotas = self._given("ResourceQuota", ResourceQuota)
        classes = self._live("DeviceClass", DeviceClass)
        self._admission = Admission(
            self._defaults.limit_ranges.values(), quotas.values(), classes.values(), self.unknowns
        )
        self._refusal = self._admit_objects()
        for workload in self._workloads():
            if workload.replicas:
                self._add_workload(workload)
        for gang in self._gangs.values():
            gang.settled = True
            gang.review(Objects(self._find, gang.id.namespace))
            for warning in gang.warnings:
                self._note(f"{gang.id}: {warning}")
        for pod, found in self._pods:
            self._add_ask(pod, found)

    def work(self) -> Work:
        return Work(
            tuple(each.SerializeToString() for each in self._applications.values()),
            tuple(self._asks.values()),
            tuple(self._claims.values()),
            tuple(self._given("ResourceClaimTemplate", ResourceClaimTemplate).values()),
            tuple(self._volume_claims.values()),
            tuple(self._definitions.values()),
        )

    def with_extended_claim(self, outcome: Record) -> Record:
        """Only the core's outcome tells whether a pod needs that claim, which is the one without a name."""
        needed = any(not device["claim"] for device in outcome.get("allocated", ()))
        if needed and (refusal := self._admission.admit_extended_claim(self._templates[outcome["name"]])):
            reason = f"the API server would refuse the claim for its extended resources: {refusal}"
            return {"name": outcome["name"], "queue": outcome["queue"], "reason": reason}
        return outcome

    def _admit_objects(self) -> str:
        """Those that are new and make no pods themselves. Gives the first refusal."""
        claims: dict[str, Mapping[str, ResourceClaim | VolumeClaim]]
        claims = {"ResourceClaim": self._claims, "PersistentVolumeClaim": self._volume_claims}
        for each in self._manifests:
            if not each.namespace or each.kind in _CHARGED_OTHERWISE or self._cache.reader.find(each.kind, each.key):
                continue
            if each.kind in claims:
                refusal = self._admission.admit_claim(claims[each.kind][each.key])
            else:
                refusal = self._admission.admit_object(each)
            if refusal:
                return f"{each.title}: {refusal}"
        return ""

    def _find(self, kind: str, key: str) -> KubeObject | None:
        if kind == "PriorityClass":
            return self._defaults.priority_classes.get(key)
        return self._owners.get((kind, key)) or self._cache.reader.find(kind, key)

    def _live(self, kind: str, model: type[T]) -> dict[str, T]:
        return {each.metadata.key: each for each in self._cache.mirror.all(kind, model)}

    def _given(self, kind: str, model: type[T]) -> dict[str, T]:
        return {each.key: each.decode(model) for each in self._manifests if each.kind == kind}

    def _workloads(self) -> Iterator[Workload]:
        found = workloads(self._manifests)
        if (pods := sum(each.replicas for each in found)) > MAX_PODS:
            raise UserError(f"these manifests make {pods:,} pods, and the limit of one plan is {MAX_PODS:,}")
        repeats = Counter((each.manifest.kind, each.manifest.key) for each in found)
        for workload in found:
            workload = self._as_admitted(workload)
            manifest, template = workload.manifest, workload.template
            if repeats[manifest.kind, manifest.key] > 1:
                raise manifest.error("it is there more than once")
            if template.spec.node_name:
                raise manifest.error("spec.nodeName is set, so no scheduler would place it")
            if not workload.replicas:
                self._note(f"{manifest.title} makes no pods")
            # What was dumped from a cluster is planned as a new object.
            metadata = replace(template.metadata, uid="", creation_timestamp=None, deletion_timestamp=None)
            yield with_fields(workload, template=replace(template, metadata=metadata, status=PodStatus()))

    def _as_admitted(self, given: Workload) -> Workload:
        result = self._dry_runs.get(given.manifest.title)
        admitted = given.admitted_as(result.pod) if result and result.pod else given
        if given.replicas:
            self.unknowns.check_workload(given, admitted if result else None)
        return admitted

    def _add_workload(self, workload: Workload) -> None:
        try:
            template = self._defaults.with_defaults(replace(workload.template, metadata=workload.metadata))
        except Inadmissible as error:
            raise workload.manifest.error(str(error)) from None
        runtime = template.spec.runtime_class_name if workload.template.spec.priority is None else ""
        if runtime and runtime not in self._defaults.runtime_classes and RUNTIME_CLASS not in self._policies.unread:
            raise workload.manifest.error(f"spec.runtimeClassName: there is no RuntimeClass {runtime}")
        result = self._dry_runs.get(workload.manifest.title)
        refusal = (result.refusal if result else next(mistakes(workload), "")) or self._refusal
        refusal = refusal or self._admission.admit_workload(workload.manifest, template)
        for index in range(workload.replicas):
            self._add_replica(workload, index, template, refusal)

    def _add_replica(self, workload: Workload, index: int, template: GivenPod, refusal: str) -> None:
        pod, claims, volume_claims = replica = workload.replica(index, self._defaults)
        self._bytes += len(msgspec.json.encode(replica))
        if self._bytes > MAX_BYTES:
            raise workload.manifest.error(f"the pods come to more than the limit of {MAX_BYTES >> 20} MiB")
        self._claims |= {claim.metadata.key: claim for claim in claims}
        for claim in volume_claims:
            self._add_volume_claim(claim)
        if pod.metadata.key in self._templates:
            raise workload.manifest.error(f"a plan calls two pods {pod.metadata.name}, so give it another name")
        about, self._templates[pod.metadata.key] = workload.manifest.title, template
        if not self._cache.reader.is_ours(pod):
            self._note(f"{about} names the scheduler {pod.spec.scheduler_name}, and is planned as if it named this one")
        if pod.metadata.key in self._cache.tasks.by_key:
            self._note(f"{about} has pods already, and is planned on top of them")
        if refusal := refusal or self._admission.admit_pod(template, self._new_claims(pod)):
            self.held.append({"name": pod.metadata.key, "reason": f"the API server would refuse it: {refusal}"})
        elif gates := ", ".join(gate.name for gate in pod.spec.scheduling_gates):
            self.held.append({"name": pod.metadata.key, "reason": f"held by its scheduling gates: {gates}"})
        else:
            self._add_pod(replace(pod, spec=replace(pod.spec, volumes=self._volumes_to_place(pod))))

    def _new_claims(self, pod: Pod) -> list[ResourceClaim | VolumeClaim]:
        entries = (*pod.spec.resource_claims, *pod.status.resource_claim_statuses)
        keys = [f"{pod.metadata.namespace}/{entry.resource_claim_name}" for entry in entries]
        claims = [
            self._claims.get(key) for key in keys if not self._cache.mirror.get("ResourceClaim", key, ResourceClaim)
        ]
        return [each for each in (*claims, *(self._new_volume_claim(pod, it) for it in pod.spec.volumes)) if each]

    def _new_volume_claim(self, pod: Pod, volume: PodVolume) -> VolumeClaim | None:
        source, meta = volume.persistent_volume_claim, pod.metadata
        name = source.claim_name if source else f"{meta.name}-{volume.name}" if volume.ephemeral else ""
        return self._volume_claims.get(f"{meta.namespace}/{name}")

    def _add_pod(self, pod: Pod) -> None:
        objects = Objects(self._find, pod.metadata.namespace)
        found = membership(pod, objects, gangs=not self._cache.reader.settings.disable_gang_scheduling)
        self._pods.append((pod, found))
        if found.gang:
            self._gangs.setdefault(found.gang, Gang(found.gang)).observe(pod, found, MemberState.WAITING)

    def _add_volume_claim(self, claim: VolumeClaim) -> None:
        metadata = with_uid("PersistentVolumeClaim", claim.metadata)
        if not self._cache.mirror.get("PersistentVolumeClaim", metadata.key, VolumeClaim):
            self._volume_claims.setdefault(metadata.key, replace(claim, metadata=metadata, status=Phase()))

    def _volumes_to_place(self, pod: Pod) -> tuple[PodVolume, ...]:
        return tuple(volume for volume in pod.spec.volumes if not self._is_provisioned_at_once(pod, volume))

    def _is_provisioned_at_once(self, pod: Pod, volume: PodVolume) -> bool:
        """Nobody can tell beforehand where such a volume will be."""
        claim = self._new_volume_claim(pod, volume)
        storage_class = self._defaults.storage_classes.get(claim.class_name) if claim else None
        if storage_class is None or storage_class.waits_for_consumer or not storage_class.provisions:
            return False
        self.unknowns.add(f"new volumes of class {storage_class.metadata.name} may be out of a node's reach")
        return True

    def _add_ask(self, pod: Pod, found: Membership) -> None:
        gang = self._gangs[found.gang] if found.gang else None
        if gang and (hold := gang.hold(found.task_group)):
            self.held.append({"name": pod.metadata.key, "reason": hold})
            return
        first = next(iter(gang.members.values())).pod if gang else pod
        app_id = self._application_name(self._cache.reader.application_key(first, found))
        if app_id not in self._applications:
            asked = submission(pod, self._annotations(pod), found.queue)
            self._applications[app_id] = asked.request(app_id, 0, forced=False)
            for _, warning in asked.warnings:
                self._note(f"application {app_id}: {warning}")
        if gang and gang.spec and gang not in self._definitions:
            self._definitions[gang] = gang.progress(app_id).SerializeToString()
            if gang.id.source.covers_application:
                write_task_groups(gang.spec, self._applications[app_id])
        priority_class = self._defaults.priority_classes.get(pod.spec.priority_class_name, KubeObject())
        facts = facts_of_member(pod_facts(pod, priority_class.metadata.annotations), found)
        self._asks[pod.metadata.uid] = write_ask(pod, facts, app_id).SerializeToString()

    def _application_name(self, key: AppKey) -> str:
        if key not in self._names:
            self._names[key] = self._cache.tasks.apps.name_for(key, also_taken=self._applications)
        return self._names[key]

    def _annotations(self, pod: Pod) -> dict[str, str]:
        name = pod.metadata.namespace
        namespace = self._namespaces.get(name) or self._cache.mirror.get("Namespace", name, KubeObject)
        return namespace.metadata.annotations if namespace else {}

    def _note(self, text: str) -> None:
        self.notes[text] = None


def _as_new(kind: str, given: KubeObject) -> KubeObject:
    """A Job that was dumped from a cluster is planned from its start."""
    given = replace(given, metadata=with_uid(kind, given.metadata))
    return replace(given, status=groups.JobStatus()) if isinstance(given, groups.Job) else given
