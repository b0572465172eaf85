"""What a plan cannot know about admission, each of which keeps its answer from being yes."""

from collections.abc import Sequence
from functools import cached_property

from shim.admin.plan.policies import POD_SECURITY_LABEL, Policies
from shim.cache.reader import PodReader
from shim.cache.submission import USER_INFO
from shim.config.load import InvalidConfiguration, load
from shim.config.spec import PartitionSpec, QueueSpec, RuleSpec
from shim.kube.kinds import POD
from shim.manifests.kinds import API_KINDS, LIMIT_RANGE, RESOURCE_QUOTA, RUNTIME_CLASS
from shim.manifests.reading import Manifest
from shim.manifests.specs import ResourceQuota
from shim.manifests.workloads import Workload
from shim.model.meta import KubeObject
from shim.util.text import listed


class Unknowns:
    def __init__(self, reader: PodReader, manifests: Sequence[Manifest], policies: Policies, queue_text: str) -> None:
        self._reader, self._policies, self._queue_text = reader, policies, queue_text
        self._namespaces = {each.key: each.decode(KubeObject) for each in manifests if each.kind == "Namespace"}
        self._kinds = {POD, *(API_KINDS[each.kind] for each in manifests if each not in policies.objects)}
        self.reasons: dict[str, None] = {}

    def add(self, reason: str) -> None:
        self.reasons[reason] = None

    def check_quota(self, quota: ResourceQuota, name: str) -> None:
        """The plan needs some of that resource. In a new namespace nothing is in use."""
        if name not in quota.status.used and self._reader.find("Namespace", quota.metadata.namespace):
            self.add(f"ResourceQuota {quota.metadata.key} has not counted its {name.removeprefix('count/')} yet")

    def check_workload(self, given: Workload, admitted: Workload | None) -> None:
        """`admitted` is what a dry run made of it, if there was one."""
        pod, name, unread = given.template, given.manifest.namespace, self._policies.unread
        for kind in (RESOURCE_QUOTA, LIMIT_RANGE, RUNTIME_CLASS):
            if kind in unread and (kind is not RUNTIME_CLASS or pod.spec.runtime_class_name):
                self.add(f"the scheduler cannot read the {kind.plural}: {unread[kind]}")
        live, new = self._reader.find("Namespace", name), self._namespaces.get(name)
        if not (live or new):
            self.add(f"namespace {name} does not exist")
        before, added = (each.metadata.labels if each else {} for each in (live, new))
        labels, user = before | added | {"kubernetes.io/metadata.name": name}, pod.metadata.annotations.get(USER_INFO)
        is_untried = not admitted or labels.get(POD_SECURITY_LABEL) != before.get(POD_SECURITY_LABEL)
        by_user = is_untried and not user and self._users_matter
        if is_untried and (checks := listed(self._policies.applying(self._kinds, labels, by_user=by_user))):
            self.add(f"no dry run was possible, and {checks} may refuse or change work in namespace {name}")
        # Our webhook names whoever submits a pod or its built-in workload, and an operator does that for its own.
        is_stamped = admitted and admitted.template.metadata.annotations.get(USER_INFO) != user
        if is_stamped and (whole := given.manifest.whole) and self._users_matter:
            self.add(f"the pods of {whole.key} would belong to its operator, and the queues depend on the user")

    @cached_property
    def _users_matter(self) -> bool:
        try:
            return _depends_on_users(load(self._queue_text).partition)
        except InvalidConfiguration:
            return True


def _depends_on_users(partition: PartitionSpec) -> bool:
    """Whether the queue or the limits of a pod can depend on who submits it."""

    def is_limited(queue: QueueSpec) -> bool:
        return bool(queue.limits) or any(map(is_limited, queue.children))

    def is_personal(rule: RuleSpec | None) -> bool:
        return rule is not None and (rule.name == "user" or rule.filter is not None or is_personal(rule.parent))

    root = partition.root
    is_open = root.submit_acl.everyone or root.admin_acl.everyone
    return not is_open or is_limited(root) or any(map(is_personal, partition.rules))
