"""Taking a node away: taint it, evict its pods, and only then name it for deletion. Each round goes a step on."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from shim.autoscale.groups import ScaleError
from shim.autoscale.objects import CloudNode, is_protected
from shim.autoscale.planner import safeguards
from shim.autoscale.planner.cluster import Cluster, NodeStore
from shim.autoscale.planner.marks import Marks, is_marked_draining
from shim.autoscale.planner.tracker import GroupTracker
from shim.cache.cache import Cache
from shim.cache.states import NodeState
from shim.kube.objects import Pod
from shim.model.selectors import DRAINING_TAINT

log = structlog.get_logger()

EVICTION_SECONDS = 120.0
EVICTION_RETRY_SECONDS = 5.0
TERMINATION_SECONDS = 630.0  # the longest grace that is waited for, and time for the kubelet to report
DELETION_DELAY_SECONDS = 120.0


@dataclass(eq=False)
class Removal:
    tracker: GroupTracker
    node: CloudNode
    began: float
    pod_uids: frozenset[str]  # the UIDs of the pods that were judged
    evicted: set[str] = field(default_factory=set)
    evict_at: float = -math.inf
    last_eviction: float = -math.inf
    emptied_at: float | None = None


class Removals:
    def __init__(self, cluster: Cluster, cache: Cache, store: NodeStore) -> None:
        self._cluster, self._cache, self._store = cluster, cache, store
        self.ongoing: dict[str, Removal] = {}
        self.failed_at = -math.inf

    async def begin(self, tracker: GroupTracker, node: CloudNode, pod_uids: frozenset[str], now: float) -> None:
        name = node.metadata.name
        try:
            await tracker.group.claim()
            await self._cluster.mark(node, Marks.draining(node, now))
        except ScaleError as error:
            self._give_up(tracker, name, error, now)
        else:
            self.ongoing[name] = Removal(tracker, node, now, pod_uids)
            tracker.decide(f"began to drain the unneeded node {name}", now)

    async def advance(self, now: float) -> None:
        """The caller has just caught up, so each taint and every pod that slipped in before it can be seen."""
        drained: defaultdict[GroupTracker, list[str]] = defaultdict(list)
        for name, removal in list(self.ongoing.items()):
            try:
                if not self._is_present(removal):
                    del self.ongoing[name]
                elif await self._drain(removal, now):
                    drained[removal.tracker].append(name)
            except ScaleError as reason:
                del self.ongoing[name]
                self._give_up(removal.tracker, name, reason, now)
        for tracker, names in drained.items():
            await self._delete(tracker, names, now)

    def can_advance(self, now: float) -> bool:
        """False while every removal only waits, which saves catching up."""
        return any(self._can_advance(removal, now) for removal in self.ongoing.values())

    async def restore(self, tracker: GroupTracker) -> None:
        """Take the marks off the nodes whose removal was given up, or cut short by a crash."""
        names = (
            name for name in (*tracker.members, *tracker.starting) if name not in self.ongoing and not tracker.unowned
        )
        for node in [node for node in map(self._store.nodes.get, names) if node and is_marked_draining(node)]:
            try:
                await self._cluster.mark(node, Marks.none(node))
            except ScaleError as error:
                log.warning("cannot restore a node yet", node=node.metadata.name, cause=str(error))
            else:
                log.info("restored a node", node=node.metadata.name)

    def _give_up(self, tracker: GroupTracker, name: str, reason: object, now: float) -> None:
        self.failed_at = now
        tracker.failures += 1
        tracker.decide(f"gave up removing node {name}: {reason}", now)

    def _can_advance(self, removal: Removal, now: float) -> bool:
        node = self._store.nodes.get(removal.node.metadata.name)
        if node is None or self._objection(removal, node):
            return True
        if any(pod.metadata.uid not in removal.evicted for pod in self._remaining(node, removal)):
            return now >= removal.evict_at
        if self._remaining(node, removal):
            return now - removal.last_eviction >= TERMINATION_SECONDS
        return removal.emptied_at is None or not self._is_held(node, removal.emptied_at, now)

    def _is_present(self, removal: Removal) -> bool:
        name = removal.node.metadata.name
        node = self._store.nodes.get(name)
        is_same = node is not None and node.metadata.uid == removal.node.metadata.uid
        return is_same and name in self._cache.nodes.by_name and name in removal.tracker.members

    async def _drain(self, removal: Removal, now: float) -> bool:
        """True once the node's machine can be deleted."""
        name = removal.node.metadata.name
        node, record = self._store.nodes[name], self._cache.nodes.by_name[name]
        if objection := self._objection(removal, node):
            raise ScaleError(objection)
        if record.state != NodeState.DRAINING:
            return False
        if pods := self._remaining(node, removal):
            await self._evict(removal, pods, now)
            return False
        if removal.emptied_at is None:
            removal.emptied_at = now
            for pod in safeguards.evictable_daemons(self._cache, name, by_default=bool(removal.pod_uids)):
                with suppress(ScaleError):
                    await self._cluster.evict(pod)
        return not self._is_held(node, removal.emptied_at, now)

    async def _delete(self, tracker: GroupTracker, names: list[str], now: float) -> None:
        """One write names them all, since with each write MCM may briefly replace a machine that it has just ended."""
        try:
            protected = await tracker.group.delete([tracker.members[name] for name in names])
            failed = {one.node_name: "its machine is preserved or annotated scale-down-disabled" for one in protected}
        except ScaleError as error:
            failed = dict.fromkeys(names, str(error))
        for name in names:
            del self.ongoing[name]
            if name in failed:
                self._give_up(tracker, name, failed[name], now)
            else:
                tracker.removed += 1
                tracker.decide(f"removed the unneeded node {name}", now)
        tracker.update(now)

    def _objection(self, removal: Removal, node: CloudNode) -> str:
        if not (is_marked_draining(node) and any(taint.key == DRAINING_TAINT for taint in node.spec.taints)):
            return f"someone has removed its taint {DRAINING_TAINT}"
        if is_protected(node):
            return "it is now annotated scale-down-disabled"
        for pod in safeguards.pods_to_evict(self._cache, node.metadata.name):
            arrived = "" if pod.metadata.uid in removal.pod_uids else "has arrived on it"
            if not pod.metadata.deletion_timestamp and (why := arrived or safeguards.pinned(pod)):
                return f"pod {pod.metadata.key} {why}"
        return removal.tracker.status.shrink_obstacle or removal.tracker.unowned

    def _remaining(self, node: CloudNode, removal: Removal) -> list[Pod]:
        """A node that is down never reports that its pods have ended."""
        pods = safeguards.pods_to_evict(self._cache, node.metadata.name)
        return pods if node.is_ready else [pod for pod in pods if pod.metadata.uid not in removal.evicted]

    def _is_held(self, node: CloudNode, emptied_at: float, now: float) -> bool:
        return safeguards.delays_deletion(node) and now - emptied_at < DELETION_DELAY_SECONDS

    async def _evict(self, removal: Removal, pods: list[Pod], now: float) -> None:
        staying = [pod for pod in pods if pod.metadata.uid not in removal.evicted]
        if not staying and now - removal.last_eviction >= TERMINATION_SECONDS:
            raise ScaleError(f"pod {pods[0].metadata.key} did not end within {TERMINATION_SECONDS:g} s")
        if now < removal.evict_at:
            return
        for pod in staying:
            try:
                if not pod.metadata.deletion_timestamp:
                    await self._cluster.evict(pod)
            except ScaleError:
                if now - removal.began >= EVICTION_SECONDS:
                    raise
                removal.evict_at = now + EVICTION_RETRY_SECONDS
            else:
                removal.evicted.add(pod.metadata.uid)
                removal.last_eviction = now
