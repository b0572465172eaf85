"""What becomes of a pod, or of a workload's pod template, on its way in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from shim.admission.identity import check_stamp, stamp_of
from shim.admission.policy import Policy
from shim.admission.reviews import Consent, Operation, Refusal, Request, add
from shim.cache.submission import APP_ID, OLDER_LABELS, UNIQUE_SUFFIX, USER_INFO, application_id, named_app_ids
from shim.config.problems import quote
from shim.model.meta import KubeObject, Metadata, Slim

_TEMPLATE_PATHS = {
    **dict.fromkeys(
        ("Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "ReplicationController", "Job"), "/spec/template"
    ),
    "CronJob": "/spec/jobTemplate/spec/template",
}


class _Spec(Slim, frozen=True):
    scheduler_name: str = ""
    template: "_Object | None" = None
    job_template: "_Object | None" = None


class _Object(KubeObject, frozen=True):
    """A pod, a workload or a template of either."""

    spec: _Spec = _Spec()

    @property
    def stamp(self) -> str | None:
        return self.metadata.annotations.get(USER_INFO)

    @property
    def pod_template(self) -> "_Object | None":
        return (self.spec.job_template or self).spec.template


@dataclass(frozen=True)
class Mutation:
    request: Request
    policy: Policy
    namespace_annotations: Mapping[str, str]
    scheduler_name: str

    def review(self) -> Consent:
        """Raises Refusal."""
        kind = self.request.kind.kind
        if kind != "Pod" and kind not in _TEMPLATE_PATHS:
            return Consent()
        old, new = self.request.objects(_Object)
        if new is None:
            return Consent()
        if kind != "Pod":
            return Consent(tuple(self._workload(old, new)))
        if old is None:
            return Consent(tuple(self._new_pod(new)))
        if old.stamp != new.stamp and not self.policy.bypass_auth:
            raise Refusal(f"{USER_INFO} of a pod cannot be changed")
        return Consent()

    @property
    def _routed(self) -> bool:
        return self.policy.routes(self.request.namespace, self.namespace_annotations)

    def _new_pod(self, pod: _Object) -> Iterator[Operation]:
        if stamp := self._first_stamp(pod):
            yield _stamped(pod, "", stamp)
        if not self._routed:
            return
        if pod.spec.scheduler_name != self.scheduler_name:
            yield add("/spec/schedulerName", self.scheduler_name)
        if self.policy.labels(self.request.namespace, self.namespace_annotations):
            labels = self._labels(pod.metadata)
            if labels != pod.metadata.labels:
                yield add("/metadata/labels", labels)

    def _workload(self, old: _Object | None, new: _Object) -> Iterator[Operation]:
        template, requester = new.pod_template, self.request.user_info
        is_replica_set = self.request.kind.kind == "ReplicaSet"
        # A Deployment knows its ReplicaSet by their equal templates. Change one, and it makes more without end.
        if template is None or (is_replica_set and self.policy.system_users.match(requester.username)):
            return
        earlier = old and old.pod_template
        stamp = self._lost_stamp(earlier, template) if earlier else self._first_stamp(template)
        if not stamp:
            return
        if is_replica_set and (owner := new.metadata.controller) and owner.kind == "Deployment":
            raise Refusal(
                f"{quote(requester.username)} may not write a Deployment's ReplicaSet without {USER_INFO}; "
                "a controller belongs in admissionController.accessControl.systemUsers"
            )
        yield _stamped(template, _TEMPLATE_PATHS[self.request.kind.kind], stamp)

    def _first_stamp(self, pod: _Object) -> str | None:
        """A pod can ask for the scheduler from any namespace, so a stamp is checked in all of them."""
        if self.policy.bypass_auth:
            return None
        if pod.stamp is not None:
            check_stamp(pod.stamp, self.request.user_info, self.policy)
            return None
        is_ours = self._routed or pod.spec.scheduler_name == self.scheduler_name
        return stamp_of(self.request.user_info) if is_ours else None

    def _lost_stamp(self, old: _Object, new: _Object) -> str | None:
        """An update gets no new stamp, as that would restart the pods, but one that it drops is put back."""
        if self.policy.bypass_auth or new.stamp == old.stamp:
            return None
        if new.stamp is None:
            return old.stamp
        check_stamp(new.stamp, self.request.user_info, self.policy)
        return None

    def _labels(self, meta: Metadata) -> dict[str, str]:
        """No label is overwritten, as the pod's controller may select by it."""
        labels = dict(meta.labels)
        if not named_app_ids(meta):
            # The pod has no UID yet, and the scheduler puts it in place of this suffix.
            unnamed = Metadata(namespace=self.request.namespace, uid=UNIQUE_SUFFIX.removeprefix("-"))
            generated = application_id(unnamed, self.policy.generate_unique_app_id)
            if not generated.endswith("-"):  # Cut short there, it is no valid label. The scheduler derives it anyway.
                labels.setdefault(APP_ID, generated)
        for label, older in OLDER_LABELS.items():
            if labels.get(label):
                labels.setdefault(older, labels[label])
        return labels


def _stamped(pod: _Object, path: str, stamp: str) -> Operation:
    return add(f"{path}/metadata/annotations", pod.metadata.annotations | {USER_INFO: stamp})
