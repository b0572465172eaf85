"""Workloads, and the pods and claims that their controllers would make."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from dataclasses import replace as with_fields
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from shim.kube import workloads as groups
from shim.kube.fields import with_unknown_field
from shim.kube.objects import ClaimReference, Pod, PriorityClass
from shim.manifests.defaults import Defaults, Inadmissible
from shim.manifests.reading import Body, Manifest
from shim.manifests.specs import (
    Controller,
    GivenPod,
    GivenVolume,
    GivenVolumeClaim,
    LimitRange,
    ResourceQuota,
    RuntimeClass,
)
from shim.model.devices import ResourceClaim, ResourceClaimTemplate
from shim.model.meta import KubeObject, Metadata, OwnerReference
from shim.model.quantity import QuantityError
from shim.model.volumes import ClaimSource, VolumeClaim

KINDS = ("Pod", "Job", "Deployment", "StatefulSet", "ReplicaSet")
# The other kinds that shape what a workload asks for, and how to decode each.
SUPPORTING_KINDS: dict[str, type[KubeObject]] = {
    "Namespace": KubeObject,
    "PriorityClass": PriorityClass,
    "RuntimeClass": RuntimeClass,
    "LimitRange": LimitRange,
    "ResourceQuota": ResourceQuota,
    "ResourceClaim": ResourceClaim,
    "ResourceClaimTemplate": ResourceClaimTemplate,
    "PersistentVolumeClaim": GivenVolumeClaim,
    **{name: model for name, model in groups.KINDS.items() if name.endswith("PodGroup")},
}
MAX_REPLICAS = 100_000


class Replica(NamedTuple):
    pod: Pod
    claims: list[ResourceClaim]  # made from templates
    volume_claims: list[VolumeClaim]


@dataclass(frozen=True)
class Workload:
    manifest: Manifest
    metadata: Metadata
    template: GivenPod
    replicas: int = 1  # how many run at once
    completions: int = 1  # how many there are in all; only a Job has more than its `replicas`
    first_ordinal: int = 0
    indexed: bool = False
    volume_templates: tuple[GivenVolumeClaim, ...] = ()
    active_deadline_seconds: int = 0  # of a Job as a whole; 0 is none

    def replica(self, index: int, defaults: Defaults) -> Replica:
        """Names and UIDs follow from the workload's own. Raises UserError."""
        given = self.template if self.manifest.kind == "Pod" else self._from_template(self.first_ordinal + index)
        given = replace(given, metadata=with_uid("Pod", given.metadata))
        try:
            pod = defaults.admit_pod(given)
        except (Inadmissible, QuantityError) as error:
            raise self.manifest.error(str(error)) from None
        volume_claims = [defaults.admit_volume_claim(claim) for claim in self._volume_claims(given)]
        claims = dict(_claims_from_templates(pod, defaults))
        made = tuple(ClaimReference(name, claim.metadata.name) for name, claim in claims.items())
        status = replace(pod.status, resource_claim_statuses=pod.status.resource_claim_statuses + made)
        return Replica(replace(pod, status=status), list(claims.values()), volume_claims)

    def first_pod(self) -> Body:
        """The manifest that its controller would submit."""
        is_pod, body = self.manifest.kind == "Pod", self.manifest.body
        pod = self.template if is_pod else self._from_template(self.first_ordinal)
        spec = body["spec"] if is_pod else body["spec"]["template"]["spec"]
        if own := [claim.metadata.name for claim in self.volume_templates]:
            volumes = [{"name": it, "persistentVolumeClaim": {"claimName": f"{it}-{pod.metadata.name}"}} for it in own]
            spec = spec | {"volumes": volumes + [it for it in spec.get("volumes") or () if it.get("name") not in own]}
        fields = ("name", "namespace", "labels", "annotations")
        return {"metadata": {name: getattr(pod.metadata, name) for name in fields}, "spec": spec}

    def admitted_as(self, pod: Body) -> "Workload":
        """With what admission has made of its first pod. Raises UserError."""
        stored = _checked(self.manifest, self.manifest.decode(GivenPod, pod), pod, "spec")
        metadata = replace(stored.metadata, name=self.metadata.name, namespace=self.metadata.namespace)
        metadata = replace(metadata, owner_references=self.template.metadata.owner_references)
        return with_fields(self, template=replace(stored, metadata=metadata))

    def _from_template(self, ordinal: int) -> GivenPod:
        owner, template = self.metadata, self.template
        name = f"{owner.name}-{ordinal}"
        kind = "ReplicaSet" if self.manifest.kind == "Deployment" else self.manifest.kind
        metadata = Metadata(
            name=name,
            namespace=owner.namespace,
            labels=template.metadata.labels | self._labels(name, ordinal),
            annotations=template.metadata.annotations,
            owner_references=(OwnerReference(kind, owner.name, owner.uid, controller=True),),
            unknown_field=template.metadata.unknown_field,
        )
        own = {
            claim.metadata.name: GivenVolume(
                name=claim.metadata.name, persistent_volume_claim=ClaimSource(f"{claim.metadata.name}-{name}")
            )
            for claim in self.volume_templates
        }
        volumes = (*own.values(), *(volume for volume in template.spec.volumes if volume.name not in own))
        return GivenPod(metadata, replace(template.spec, volumes=volumes))

    def _labels(self, pod_name: str, ordinal: int) -> dict[str, str]:
        """Those that the controller adds, which affinity and spread rules may select."""
        name, uid = self.metadata.name, self.metadata.uid
        match self.manifest.kind:
            case "Job":
                labels = {"job-name": name, "controller-uid": uid}
                index = {"job-completion-index": str(ordinal)} if self.indexed else {}
                return labels | {f"batch.kubernetes.io/{key}": value for key, value in (labels | index).items()}
            case "Deployment":
                return {"pod-template-hash": uid[:8]}
            case "StatefulSet":
                return {
                    "controller-revision-hash": f"{name}-{uid[:8]}",
                    "statefulset.kubernetes.io/pod-name": pod_name,
                    "apps.kubernetes.io/pod-index": str(ordinal),
                }
        return {}

    def _volume_claims(self, pod: GivenPod) -> Iterator[GivenVolumeClaim]:
        meta = pod.metadata
        for claim in self.volume_templates:
            named = replace(claim.metadata, name=f"{claim.metadata.name}-{meta.name}", namespace=meta.namespace)
            yield replace(claim, metadata=with_uid("PersistentVolumeClaim", named))
        for volume in pod.spec.volumes:
            if volume.ephemeral:
                owned = _owned_by(pod, "PersistentVolumeClaim", volume.name)
                yield replace(volume.ephemeral.volume_claim_template, metadata=owned)


def workloads(manifests: Sequence[Manifest]) -> list[Workload]:
    """In their order. One whose pods or ReplicaSets are there too, as in a dump, is left out. Raises UserError."""
    return without_owners([workload(manifest) for manifest in manifests if manifest.kind in KINDS])


def without_owners(found: Sequence[Workload]) -> list[Workload]:
    """Without the controllers whose own pods or ReplicaSets are among them."""
    owners = {owner.uid for each in found for owner in each.metadata.owner_references}
    return [each for each in found if each.manifest.kind == "Pod" or each.metadata.uid not in owners]


def with_uid(kind: str, metadata: Metadata) -> Metadata:
    """One that has none gets a UID that follows from its name."""
    return replace(metadata, uid=metadata.uid or str(uuid.uuid5(uuid.NAMESPACE_URL, f"{kind}/{metadata.key}")))


def workload(manifest: Manifest) -> Workload:
    """Raises UserError."""
    if manifest.kind == "Pod":
        pod = manifest.decode(GivenPod)
        return Workload(manifest, pod.metadata, _checked(manifest, pod, manifest.body, "spec"))
    controller = manifest.decode(Controller)
    spec = controller.spec
    counts = {"replicas": spec.replicas, "parallelism": spec.parallelism, "completions": spec.completions or 0}
    for name, count in counts.items():
        if not 0 <= count <= MAX_REPLICAS:
            raise manifest.error(f"spec.{name}: {count} is not between 0 and the limit of {MAX_REPLICAS:,}")
    replicas = completions = spec.replicas
    if manifest.kind == "Job":
        completions = spec.parallelism if spec.completions is None else spec.completions
        replicas = 0 if spec.suspend else min(spec.parallelism, completions)
    return Workload(
        manifest,
        with_uid(manifest.kind, controller.metadata),
        _checked(manifest, spec.template, manifest.body["spec"]["template"], "spec.template.spec"),
        replicas,
        completions,
        spec.ordinals.start,
        spec.completion_mode == "Indexed",
        spec.volume_claim_templates,
        spec.active_deadline_seconds,
    )


def _checked(manifest: Manifest, pod: GivenPod, body: Body, path: str) -> GivenPod:
    if not pod.spec.containers:
        raise manifest.error(f"{path}.containers: a pod needs at least one container")
    return with_unknown_field(pod, msgspec.json.encode(body), Pod)


def _claims_from_templates(pod: Pod, defaults: Defaults) -> Iterator[tuple[str, ResourceClaim]]:
    """A pod whose template is missing is left to wait for it."""
    made = {status.name for status in pod.status.resource_claim_statuses}
    for entry in pod.spec.resource_claims:
        template = defaults.claim_templates.get(f"{pod.metadata.namespace}/{entry.resource_claim_template_name}")
        if template and entry.name not in made:
            metadata = _owned_by(pod, "ResourceClaim", f"{entry.name}-{pod.metadata.uid[:5]}")
            yield entry.name, ResourceClaim(metadata, template.spec.spec)


def _owned_by(pod: KubeObject, kind: str, suffix: str) -> Metadata:
    meta = pod.metadata
    owner = OwnerReference("Pod", meta.name, meta.uid, controller=True)
    return with_uid(kind, Metadata(f"{meta.name}-{suffix}", meta.namespace, owner_references=(owner,)))
