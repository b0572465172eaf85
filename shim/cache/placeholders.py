"""Placeholder pods, node by node: those that exist, and those that would show the core's reservations."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from shim.cache.pod_facts import TASK_GROUP_NAME
from shim.cache.submission import APP_ID
from shim.kube.objects import Pod
from si_proto.extensions_pb2 import GangRoom

PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"


class Placeholder(NamedTuple):
    node: str  # empty while the gang lacks nodes
    app_id: str
    group: str


def is_placeholder(pod: Pod) -> bool:
    return pod.metadata.annotations.get(PLACEHOLDER) == "true"


class Placeholders:
    def __init__(self) -> None:
        self.on_change: Callable[[str], None] = lambda node: None
        self._placeholders_of: dict[str, list[Placeholder]] = {}  # by application
        self._wanted: dict[str, dict[Placeholder, int]] = {}  # by node
        self._node_of: dict[str, str] = {}  # by pod key
        self._pods: dict[str, dict[str, Pod]] = {}  # by node and pod key

    @property
    def nodes(self) -> list[str]:
        return list({**self._wanted, **self._pods})

    def watched(self, key: str, pod: Pod | None) -> None:
        if (node := self._node_of.pop(key, None)) is not None:
            del self._pods[node][key]
            if not self._pods[node]:
                del self._pods[node]
            self.on_change(node)
        if pod and not pod.metadata.deletion_timestamp:
            node = self._node_of[key] = pod.spec.node_name
            self._pods.setdefault(node, {})[key] = pod
            self.on_change(node)

    def reported(self, reservations: GangRoom) -> None:
        app_id = reservations.application_id
        counts = {Placeholder(each.node, app_id, each.task_group): each.count for each in reservations.seats}
        before = {
            placeholder: self._wanted[placeholder.node].pop(placeholder)
            for placeholder in self._placeholders_of.pop(app_id, ())
        }
        for placeholder, count in counts.items():
            self._wanted.setdefault(placeholder.node, {})[placeholder] = count
            self._placeholders_of.setdefault(app_id, []).append(placeholder)
        for node in {placeholder.node for placeholder, _ in counts.items() ^ before.items()}:
            if not self._wanted[node]:
                del self._wanted[node]
            self.on_change(node)

    def forget_sent(self) -> None:
        """The next core reports all its reservations."""
        for app_id in list(self._placeholders_of):
            self.reported(GangRoom(application_id=app_id))

    def differences(self, node: str) -> tuple[list[Pod], list[Placeholder]]:
        """The pods to delete, and the placeholders that lack a pod."""
        if node not in self._wanted and node not in self._pods:  # as for nearly every binding
            return [], []
        missing, surplus = Counter(self._wanted.get(node)), []
        for pod in self._pods.get(node, {}).values():
            placeholder = Placeholder(
                node, pod.metadata.annotations.get(APP_ID, ""), pod.metadata.annotations.get(TASK_GROUP_NAME, "")
            )
            if missing[placeholder]:
                missing[placeholder] -= 1
            else:
                surplus.append(pod)
        return surplus, list(missing.elements())
