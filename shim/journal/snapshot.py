"""A snapshot: the inputs that bring a new cache to the state of one that has just started afresh."""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from shim.cache.cache import Cache
from shim.cache.records import Task
from shim.cache.submission import APP_ID
from shim.journal.records import Afresh, Configured, Header, Led, Record, Seen
from shim.journal.redaction import Redactor, redacted_settings
from shim.kube.objects import Pod
from shim.model.meta import KubeObject

_Object = tuple[Literal["watch", "create"], str, KubeObject]


class Snapshots:
    """Remembers the objects of which the cache keeps only what it made of them."""

    def __init__(self, cache: Cache, redactor: Redactor) -> None:
        self._cache, self._redactor = cache, redactor
        self._kept: dict[str, dict[str, KubeObject]] = {"Node": {}, "Pod": {}}

    def watched(self, kind: str, key: str, current: KubeObject | None) -> None:
        if kind not in self._kept:
            return
        if current is None or (isinstance(current, Pod) and current.status.phase != "Succeeded"):
            self._kept[kind].pop(key, None)
        else:
            self._kept[kind][key] = current

    def take(self, header: Header) -> Iterator[Record]:
        """The objects are gathered now. They never change, so another thread can encode them later."""
        cache, kept, now = self._cache, self._kept, header.time
        objects: list[_Object] = [("watch", "PriorityClass", each) for each in cache.priority_classes.values()]
        for kind, key, current in cache.mirror.everything():
            objects.append(("create" if cache.mirror.is_ahead(kind, key) else "watch", kind, current))
        objects += [("watch", "Node", kept["Node"][name]) for name in cache.nodes.by_name if name in kept["Node"]]
        objects += [("watch", "Pod", self._as_known(task)) for task in cache.tasks.by_uid.values()]
        objects += [("watch", "Pod", pod) for pod in kept["Pod"].values()]
        head = [header, Configured(now, redacted_settings(cache.reader.settings))]
        head += [] if cache.standing_by else [Led(now)]
        return self._records(head, objects, now)

    def _records(self, head: list[Record], objects: list[_Object], now: float) -> Iterator[Record]:
        yield from head
        for source, kind, current in objects:
            yield Seen(now, source, kind, current.metadata.key, self._redactor.encode(current))
        yield Afresh(now, "the snapshot is complete")

    def _as_known(self, task: Task) -> Pod:
        """With the writes that the watch has yet to show, and the application that it was first found to have."""
        pod = task.pod
        if pod.spec.node_name != task.node:
            pod = replace(pod, spec=replace(pod.spec, node_name=task.node))
        if pod.status.nominated_node_name != task.nominated:
            pod = replace(pod, status=replace(pod.status, nominated_node_name=task.nominated))
        if task.app and self._cache.reader.application_id(pod) != task.app.name:
            annotations = pod.metadata.annotations | {APP_ID: task.app.name}
            pod = replace(pod, metadata=replace(pod.metadata, annotations=annotations))
        return pod
