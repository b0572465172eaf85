"""Placeholder pods, node by node: those that exist, and those that would show the room which the core keeps."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from shim.cache.pod_facts import TASK_GROUP_NAME
from shim.cache.submission import APP_ID
from shim.kube.objects import Pod
from si_proto.extensions_pb2 import GangRoom

PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"


class Seat(NamedTuple):
    node: str  # empty while the gang lacks nodes
    app_id: str
    group: str


def is_placeholder(pod: Pod) -> bool:
    return pod.metadata.annotations.get(PLACEHOLDER) == "true"


class Placeholders:
    def __init__(self) -> None:
        self.on_change: Callable[[str], None] = lambda node: None
        self._seats_of: dict[str, list[Seat]] = {}  # by application
        self._wanted: dict[str, dict[Seat, int]] = {}  # by node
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

    def reported(self, room: GangRoom) -> None:
        app_id = room.application_id
        counts = {Seat(seats.node, app_id, seats.task_group): seats.count for seats in room.seats}
        before = {seat: self._wanted[seat.node].pop(seat) for seat in self._seats_of.pop(app_id, ())}
        for seat, count in counts.items():
            self._wanted.setdefault(seat.node, {})[seat] = count
            self._seats_of.setdefault(app_id, []).append(seat)
        for node in {seat.node for seat, _ in counts.items() ^ before.items()}:
            if not self._wanted[node]:
                del self._wanted[node]
            self.on_change(node)

    def forget_told(self) -> None:
        """The next core reports all the room that it keeps."""
        for app_id in list(self._seats_of):
            self.reported(GangRoom(application_id=app_id))

    def differences(self, node: str) -> tuple[list[Pod], list[Seat]]:
        """The pods to delete, and the seats that lack one."""
        missing, surplus = Counter(self._wanted.get(node)), []
        for pod in self._pods.get(node, {}).values():
            seat = Seat(
                node, pod.metadata.annotations.get(APP_ID, ""), pod.metadata.annotations.get(TASK_GROUP_NAME, "")
            )
            if missing[seat]:
                missing[seat] -= 1
            else:
                surplus.append(pod)
        return surplus, list(missing.elements())
