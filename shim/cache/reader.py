"""Reads a pod in the light of the settings, its namespace and its priority class."""

from shim.cache.gangs.source import Membership
from shim.cache.mirror import Mirror
from shim.cache.pod_facts import PodFacts, pod_facts
from shim.cache.submission import AppKey, Submission, application_key, submission
from shim.config.configmaps import merge
from shim.kube.objects import Pod, PriorityClass
from shim.model.meta import KubeObject


class PodReader:
    def __init__(self, scheduler_name: str, mirror: Mirror) -> None:
        self._scheduler_name, self._mirror = scheduler_name, mirror
        self.settings = merge(None, None)
        self.priority_classes: dict[str, PriorityClass] = {}

    def is_ours(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name == self._scheduler_name

    def facts(self, pod: Pod) -> PodFacts:
        priority_class = self.priority_classes.get(pod.spec.priority_class_name)
        return pod_facts(pod, priority_class.metadata.annotations if priority_class else {})

    def find(self, kind: str, key: str) -> KubeObject | None:
        return self.priority_classes.get(key) if kind == "PriorityClass" else self._mirror.get(kind, key, KubeObject)

    def application_key(self, pod: Pod, membership: Membership) -> AppKey:
        return application_key(pod.metadata, membership, self.settings.generate_unique_app_id)

    def knows_namespace(self, pod: Pod) -> bool:
        return self._namespace(pod) is not None

    def submission(self, pod: Pod, membership: Membership) -> Submission:
        namespace = self._namespace(pod)
        annotations = namespace.metadata.annotations if namespace else {}
        return submission(pod, annotations, membership.queue)

    def _namespace(self, pod: Pod) -> KubeObject | None:
        return self._mirror.get("Namespace", pod.metadata.namespace, KubeObject)
