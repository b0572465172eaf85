"""Our pods that have ended and still exist, so that a new core can charge those that no core saw end."""

from itertools import accumulate

import msgspec

from shim.cache.pod_size import pod_size
from shim.cache.reader import PodReader
from shim.cache.run_times import bound_at
from shim.cache.tasks import FINISHED_PHASES, Tasks
from shim.kube.objects import Pod
from shim.model.usage import EndedPod
from shim.model.wire import MAX_MESSAGE_BYTES

MAX_SENT_BYTES = MAX_MESSAGE_BYTES // 2  # they go in one message, without which the core never decides


class EndedPods:
    def __init__(self, reader: PodReader, tasks: Tasks) -> None:
        self._reader, self._tasks = reader, tasks
        self._pods: dict[str, Pod] = {}

    def watched(self, key: str, pod: Pod | None) -> None:
        if pod and pod.status.phase in FINISHED_PHASES and self._reader.is_ours(pod):
            self._pods[key] = pod
        else:
            self._pods.pop(key, None)

    def since(self, time: float) -> list[EndedPod]:
        """With the part of each one's run that came after that time. Of too many, the longest are left out."""
        ran = [pod for pod in self._pods.values() if bound_at(pod) and _ended_at(pod) > max(time, bound_at(pod))]
        described = sorted((self._describe(pod, time) for pod in ran), key=_length)
        totals = accumulate(map(_length, described))
        return [each for each, total in zip(described, totals, strict=True) if total <= MAX_SENT_BYTES]

    def _describe(self, pod: Pod, since: float) -> EndedPod:
        membership, _ = self._tasks.gangs.read(pod, None)
        asked, claims = self._reader.submission(pod, membership), pod.spec.resource_claims
        return EndedPod(
            app=self._tasks.apps.name_for(self._reader.application_key(pod, membership)),
            queue=asked.queue,
            user=asked.user,
            groups=asked.groups,
            tags=asked.tags,
            size=pod_size(pod),
            claims=[name for entry in claims if (name := entry.resource_claim_name)],
            templates=[name for entry in claims if (name := entry.resource_claim_template_name)],
            since=max(since, bound_at(pod)),
            until=_ended_at(pod),
        )


def _length(pod: EndedPod) -> int:
    return len(msgspec.json.encode(pod))


def _ended_at(pod: Pod) -> float:
    """When its last container did, or zero."""
    ends = (each.state.terminated for each in (*pod.status.init_container_statuses, *pod.status.container_statuses))
    return max((end.finished_at.timestamp() for end in ends if end and end.finished_at), default=0.0)
