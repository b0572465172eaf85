"""Gang members that have succeeded and still exist, from which a gang's progress is rebuilt."""

from collections.abc import Iterable

from shim.cache.pod_facts import TASK_GROUP_NAME
from shim.model.meta import Metadata


class SucceededMembers:
    def __init__(self) -> None:
        self._app_of: dict[str, str] = {}  # by pod key
        self._pods: dict[str, dict[str, Metadata]] = {}  # by application and pod key

    def add(self, app_id: str, pod: Metadata) -> None:
        self._app_of[pod.key] = app_id
        self._pods.setdefault(app_id, {})[pod.key] = pod

    def discard(self, key: str) -> None:
        if (app_id := self._app_of.pop(key, None)) is not None:
            del self._pods[app_id][key]
            if not self._pods[app_id]:
                del self._pods[app_id]

    def beside(self, app_id: str, live: Iterable[Metadata], *, under_way: bool) -> dict[str, str]:
        """The task group of each, by UID. Unless the run is under way, only a common controller ties them to it."""
        controllers = {pod.controller.uid for pod in live if pod.controller}
        return {
            pod.uid: pod.annotations[TASK_GROUP_NAME]
            for pod in self._pods.get(app_id, {}).values()
            if under_way or (pod.controller and pod.controller.uid in controllers)
        }
