"""Reads a pod in the light of the settings, its namespace and its priority class."""

from collections.abc import Mapping

from shim.cache.mirror import Mirror
from shim.cache.pod_facts import PodFacts, pod_facts
from shim.cache.submission import Submission, application_id, submission
from shim.config.configmaps import merge
from shim.kube.objects import Pod
from shim.model.meta import KubeObject


class PodReader:
    def __init__(self, scheduler_name: str, mirror: Mirror) -> None:
        self._scheduler_name, self._mirror = scheduler_name, mirror
        self.settings = merge(None, None)
        self.class_annotations: dict[str, Mapping[str, str]] = {}

    def is_ours(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name == self._scheduler_name

    def facts(self, pod: Pod) -> PodFacts:
        return pod_facts(pod, self.class_annotations.get(pod.spec.priority_class_name, {}))

    def application_id(self, pod: Pod) -> str:
        return application_id(pod.metadata, self.settings.generate_unique_app_id)

    def knows_namespace(self, pod: Pod) -> bool:
        return self._namespace(pod) is not None

    def submission(self, pod: Pod) -> Submission:
        namespace = self._namespace(pod)
        annotations = namespace.metadata.annotations if namespace else {}
        return submission(pod, annotations, gangs=not self.settings.disable_gang_scheduling)

    def _namespace(self, pod: Pod) -> KubeObject | None:
        return self._mirror.get("Namespace", pod.metadata.namespace, KubeObject)
