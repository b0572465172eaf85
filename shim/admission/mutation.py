"""Mutates pods and pod templates: routes them to the scheduler, and stamps them with the user who made them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec

from shim.admission.policy import Policy
from shim.admission.reviews import Allowed, Denied, Operation, Request, Requester, add
from shim.cache.submission import (
    APP_ID,
    OLDER_LABELS,
    UNIQUE_SUFFIX,
    USER_INFO,
    UserInfo,
    application_id,
    group_queue,
    named_app_ids,
)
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
    containers: tuple[dict[str, object], ...] = ()
    init_containers: tuple[dict[str, object], ...] = ()
    template: "_Object | None" = None
    job_template: "_Object | None" = None


class _Object(KubeObject, frozen=True):
    """A pod, a workload or a template of either."""

    spec: _Spec = _Spec()

    @property
    def stamp(self) -> str | None:
        return self.metadata.annotations.get(USER_INFO)

    @property
    def work(self) -> object:
        """What its pods run, and in which queue. Resizing is like scaling, and controllers do it for others."""
        lists = (self.spec.containers, self.spec.init_containers)
        return [[each | {"resources": None} for each in listed] for listed in lists], group_queue(self.metadata)

    @property
    def pod_template(self) -> "_Object | None":
        return (self.spec.job_template or self).spec.template


@dataclass(frozen=True)
class Mutation:
    request: Request
    policy: Policy
    namespace_annotations: Mapping[str, str]
    scheduler_name: str
    may_route: bool = True

    def review(self) -> Allowed:
        """Raises Denied."""
        kind = self.request.kind.kind
        if kind not in ("Pod", "Binding") and kind not in _TEMPLATE_PATHS:
            return Allowed()
        old, new = self.request.objects(_Object)
        if new is None:
            return Allowed()
        if kind == "Binding":  # the API server copies its annotations to the pod
            if new.stamp is not None and not self.policy.bypass_auth:
                raise Denied(f"a Binding may not set {USER_INFO}")
            return Allowed()
        if kind != "Pod":
            return Allowed(tuple(self._workload(old, new)))
        if old is None:
            return Allowed(tuple(self._new_pod(new)))
        if old.stamp != new.stamp and not self.policy.bypass_auth:
            raise Denied(f"{USER_INFO} of a pod cannot be changed")
        return Allowed()

    @property
    def _routed(self) -> bool:
        return self.may_route and self.policy.routes(self.request.namespace, self.namespace_annotations)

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
        stamp = self._updated_stamp(earlier, template) if earlier else self._first_stamp(template)
        if not stamp:
            return
        if is_replica_set and (owner := new.metadata.controller) and owner.kind == "Deployment":
            raise Denied(
                f"{quote(requester.username)} may not write a Deployment's ReplicaSet without {USER_INFO}; "
                "a controller belongs in admissionController.accessControl.systemUsers"
            )
        yield _stamped(template, _TEMPLATE_PATHS[self.request.kind.kind], stamp)

    def _first_stamp(self, pod: _Object) -> str | None:
        """A pod can ask for the scheduler from any namespace, so a stamp is checked in all of them."""
        if self.policy.bypass_auth:
            return None
        if pod.stamp is not None:
            _check_stamp(pod.stamp, self.request.user_info, self.policy)
            return None
        is_ours = self._routed or pod.spec.scheduler_name == self.scheduler_name
        return _stamp_of(self.request.user_info) if is_ours else None

    def _updated_stamp(self, old: _Object, new: _Object) -> str | None:
        """A new stamp would restart the pods, so an update gets one only if it changes them anyway."""
        if self.policy.bypass_auth:
            return None
        if old.stamp and old.work != new.work and not self.policy.trusts(self.request.user_info):
            return _stamp_of(self.request.user_info)  # or an editor could run anything as the creator
        if new.stamp is not None:
            if new.stamp != old.stamp:
                _check_stamp(new.stamp, self.request.user_info, self.policy)
            return None
        moves_here = old.spec.scheduler_name != new.spec.scheduler_name == self.scheduler_name
        return old.stamp or (_stamp_of(self.request.user_info) if moves_here else None)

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


def _stamp_of(requester: Requester) -> str:
    return msgspec.json.encode(UserInfo(requester.username, requester.groups)).decode()


def _check_stamp(text: str, requester: Requester, policy: Policy) -> None:
    """Anyone may state who they are, so an exported object can be created again and a review can be repeated."""
    try:
        stamp = msgspec.json.decode(text, type=UserInfo)
    except (ValueError, RecursionError) as error:
        raise Denied(f'{USER_INFO} must be JSON such as {{"user": "ada", "groups": ["ml"]}}: {error}') from None
    is_own = stamp.user == requester.username and set(stamp.groups or ()) == set(requester.groups)
    if not (is_own or policy.trusts(requester)):
        raise Denied(
            f"{quote(requester.username)} may not set {USER_INFO} to another user or other groups: leave it out, "
            "or ask to be listed in admissionController.accessControl.externalUsers"
        )
