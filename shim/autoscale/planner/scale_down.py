"""Scale-down: which nodes are unneeded, since when, and which of them go next."""

import math
from collections import Counter
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass

import structlog

from shim.autoscale.groups import ScaleError
from shim.autoscale.objects import CloudNode
from shim.autoscale.planner.cluster import Cluster, NodeStore
from shim.autoscale.planner.marks import Marks, is_marked_draining, is_marked_unneeded
from shim.autoscale.planner.removals import Removals
from shim.autoscale.planner.safeguards import Safeguards, pods_to_evict
from shim.autoscale.planner.tracker import GroupTracker
from shim.cache.cache import Cache
from shim.model.scaling import EmptyingQuestion, NodeRemoval

log = structlog.get_logger()

MAX_REMOVALS = 10
# In one round: nodes whose pods are tried elsewhere, and writes of the taint that says a node is unneeded.
MAX_DRY_RUNS = 50
MAX_MARKINGS = 10
NODES_PER_PAUSE = 200


@dataclass(frozen=True)
class Unneeded:
    tracker: GroupTracker
    node: CloudNode
    removal: NodeRemoval
    pod_uids: frozenset[str]  # the UIDs of all the pods that would be evicted
    since: float

    def is_due(self, now: float) -> bool:
        policy = self.tracker.policy
        return now - self.since >= (policy.unneeded_time if self.node.is_ready else policy.unready_time)


class ScaleDown:
    def __init__(
        self, trackers: dict[str, GroupTracker], cluster: Cluster, cache: Cache, store: NodeStore, removals: Removals
    ) -> None:
        self._trackers, self._cluster, self._cache, self._store = trackers, cluster, cache, store
        self._removals = removals
        self.unneeded: dict[str, Unneeded] = {}
        self.kept: dict[str, str] = {}  # why a node that is little used has to stay
        self._tried_at: dict[str, float] = {}

    async def review(self, now: float, relied_on: Collection[str]) -> None:
        """A node that is needed for a single round starts its wait again."""
        safeguards = Safeguards(self._cache, self._store, now)
        candidates: dict[str, Unneeded] = {}
        kept: dict[str, str] = {}
        for tracker in self._trackers.values():
            async for node in self._little_used(tracker, safeguards):
                name = node.metadata.name
                wanted = "waiting pods count on its free resources" if name in relied_on else ""
                if obstacle := self._group_obstacle(tracker) or wanted or safeguards.obstacle(node):
                    kept[name] = obstacle
                else:
                    uids = frozenset(pod.metadata.uid for pod in pods_to_evict(self._cache, name))
                    candidates[name] = Unneeded(tracker, node, safeguards.removal(name), uids, self._since(node, now))
        obstacles = await self._try(candidates, now)
        untried = {name: self.kept[name] for name in candidates if name not in obstacles and name in self.kept}
        self.kept = kept | untried | {name: why for name, why in obstacles.items() if why}
        self.unneeded = {name: each for name, each in candidates.items() if obstacles.get(name) == ""}

    def due(self, now: float) -> list[Unneeded]:
        """Empty nodes go first and by themselves, as the pods of any other may have been tried on them."""
        ongoing = self._removals.ongoing.values()
        if any(removal.pod_uids for removal in ongoing):
            return []  # Its pods may be meant for any node.
        taken = Counter(removal.tracker for removal in ongoing)
        chosen: list[Unneeded] = []
        for each in sorted(self.unneeded.values(), key=lambda each: (bool(each.pod_uids), each.since)):
            if len(ongoing) + len(chosen) >= MAX_REMOVALS or (each.pod_uids and chosen):
                break
            if each.is_due(now) and taken[each.tracker] < each.tracker.spare:
                chosen.append(each)
                taken[each.tracker] += 1
        return chosen

    async def mark(self) -> None:
        """The taint keeps new pods off unneeded nodes where they have a choice."""
        changes: list[tuple[CloudNode, Marks]] = []
        for tracker in self._trackers.values():
            for name in () if tracker.unowned else tracker.members:
                node, unneeded = self._store.nodes.get(name), self.unneeded.get(name)
                if node and not self._is_leaving(node) and is_marked_unneeded(node) != bool(unneeded):
                    changes.append((node, Marks.unneeded(node, unneeded.since) if unneeded else Marks.none(node)))
        for node, marks in changes[:MAX_MARKINGS]:
            try:
                await self._cluster.mark(node, marks)
            except ScaleError as error:
                log.debug("cannot mark a node", cause=str(error))

    async def _little_used(self, tracker: GroupTracker, safeguards: Safeguards) -> AsyncIterator[CloudNode]:
        for number, name in enumerate(tracker.members):
            if number % NODES_PER_PAUSE == 0:
                await self._cluster.pause()
            node = self._store.nodes.get(name)
            if node and not self._is_leaving(node) and not (node.is_ready and safeguards.is_busy(node, tracker.policy)):
                yield node

    def _is_leaving(self, node: CloudNode) -> bool:
        return node.metadata.name in self._removals.ongoing or is_marked_draining(node)

    def _group_obstacle(self, tracker: GroupTracker) -> str:
        if obstacle := tracker.status.shrink_obstacle or tracker.unowned:
            return f"its group cannot shrink: {obstacle}"
        return "" if tracker.spare else "its group is at its minimum size"

    def _since(self, node: CloudNode, now: float) -> float:
        before = self.unneeded.get(node.metadata.name)
        return before.since if before and before.node.metadata.uid == node.metadata.uid else now

    async def _try(self, candidates: dict[str, Unneeded], now: float) -> dict[str, str]:
        """Nodes that are unneeded already are tried in every round, and the others take turns."""
        empty = [name for name, each in candidates.items() if not each.removal.moved]
        occupied = [name for name, each in candidates.items() if each.removal.moved]
        occupied.sort(key=lambda name: (name not in self.unneeded, self._tried_at.get(name, -math.inf)))
        names = [*empty, *occupied[:MAX_DRY_RUNS]]
        self._tried_at = {name: at for name, at in self._tried_at.items() if name in candidates}
        self._tried_at |= dict.fromkeys(names, now)
        if not names:
            return {}
        deleting = (name for tracker in self._trackers.values() for name in tracker.deleting)
        question = EmptyingQuestion(
            tuple(candidates[name].removal for name in names), (*self._removals.ongoing, *deleting)
        )
        return (await self._cluster.emptying(question)).obstacles
