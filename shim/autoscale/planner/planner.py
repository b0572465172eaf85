"""One round of the planner. It is given the time, never sleeps, and acts only through the provider and the cluster."""

import math

import structlog

from shim.autoscale.groups import Groups, ScaleError
from shim.autoscale.planner.cluster import Cluster, NodeStore
from shim.autoscale.planner.policy import Policy
from shim.autoscale.planner.removals import Removals
from shim.autoscale.planner.scale_down import ScaleDown
from shim.autoscale.planner.scale_up import RETRY_SECONDS, ScaleUp
from shim.autoscale.planner.tracker import GroupTracker, nodes_text
from shim.cache.cache import Cache
from shim.model.meta import KubeObject
from shim.model.scaling import GroupReport

log = structlog.get_logger()

DELAY_AFTER_FAILURE = 180.0
# All scaling stops while more nodes than both of these are unready.
TOLERATED_UNREADY, TOLERATED_UNREADY_SHARE = 3, 0.45


class Planner:
    def __init__(self, policy: Policy, provider: Groups, cluster: Cluster, cache: Cache) -> None:
        self._policy, self._provider, self._cluster = policy, provider, cluster
        self._store = store = NodeStore()
        self._trackers = {name: GroupTracker(group, policy, store) for name, group in provider.groups.items()}
        self._scale_up = ScaleUp(policy, self._trackers, cluster, cache, store)
        self._removals = Removals(cluster, cache, store)
        self._scale_down = ScaleDown(self._trackers, cluster, cache, store, self._removals)
        self._halted = "the planner has not started"
        self._claim_at = -math.inf

    def watched(self, kind: str, key: str, current: KubeObject | None) -> None:
        """Takes all that the cache takes, with each Node as a `CloudNode`."""
        self._store.watched(kind, key, current)

    async def round(self, now: float) -> None:
        """`now` is in seconds since the epoch."""
        try:
            halted = self._provider.trouble() or self._cluster.trouble() or await self._act(now)
        except ScaleError as error:
            halted = str(error)
        if halted and halted != self._halted:
            log.warning("node groups are not being scaled", cause=halted)
        self._halted = halted

    def outlook(self, uid: str) -> str:
        """Whether nodes will come for a waiting pod. Empty if it has not been planned for."""
        return (
            f"node groups are not being scaled: {self._halted}"
            if self._halted
            else self._scale_up.outlooks.get(uid, "")
        )

    def report(self) -> list[GroupReport]:
        return [self._report(tracker) for tracker in self._trackers.values()]

    async def _act(self, now: float) -> str:
        """Gives the reason if it stopped short."""
        await self._update(now)
        await self._claim(now)
        await self._follow_removals(now)
        if unhealthy := self._unhealthy():
            self._scale_down.unneeded.clear()
            return unhealthy
        for tracker in self._trackers.values():
            await self._scale_up.give_back(tracker, now)
        await self._scale_up.grow(now)
        if self._policy.scale_down:
            await self._shrink(now)
        if not self._policy.dry_run:
            await self._scale_down.mark()
        return ""

    async def _update(self, now: float) -> None:
        for tracker in self._trackers.values():
            tracker.update(now)
            await self._cluster.pause()

    async def _catch_up(self, now: float) -> None:
        await self._cluster.catch_up()
        await self._update(now)

    async def _claim(self, now: float) -> None:
        if now < self._claim_at:
            return
        for tracker in self._trackers.values():
            if tracker.unowned and tracker.status.exists:
                try:
                    await tracker.group.claim()
                    tracker.unowned = ""
                except ScaleError as error:
                    if tracker.unowned != str(error):
                        log.warning("cannot scale a node group", group=tracker.id, cause=str(error))
                    tracker.unowned, self._claim_at = str(error), now + RETRY_SECONDS

    async def _follow_removals(self, now: float) -> None:
        removals = self._removals
        if removals.can_advance(now):
            await self._catch_up(now)
            await removals.advance(now)
        for tracker in () if self._policy.dry_run else self._trackers.values():
            await removals.restore(tracker)

    def _unhealthy(self) -> str:
        """Nodes that are on their way in or out are not unready."""
        passing = {name for tracker in self._trackers.values() for name in (*tracker.starting, *tracker.deleting)}
        nodes = self._store.nodes
        unready = sum(name not in passing and not node.is_ready for name, node in nodes.items())
        if unready > max(TOLERATED_UNREADY, TOLERATED_UNREADY_SHARE * len(nodes)):
            return f"{unready} of the cluster's {len(nodes)} nodes are not ready"
        return ""

    async def _shrink(self, now: float) -> None:
        scale_down, relied_on = self._scale_down, set(self._scale_up.plan.relied_on)
        await scale_down.review(now, relied_on)
        pauses = self._scale_up.grown_at + self._policy.delay_after_add, self._removals.failed_at + DELAY_AFTER_FAILURE
        if now < max(pauses) or not scale_down.due(now):
            return
        if self._policy.dry_run:
            self._would_remove(now)
            return
        await self._catch_up(now)
        await scale_down.review(now, relied_on)
        for each in scale_down.due(now):
            await self._removals.begin(each.tracker, each.node, each.pod_uids, now)
            del scale_down.unneeded[each.node.metadata.name]

    def _would_remove(self, now: float) -> None:
        due = self._scale_down.due(now)
        for tracker in self._trackers.values():
            names = [each.node.metadata.name for each in due if each.tracker is tracker]
            if names and tracker.id not in self._scale_up.plan.new:
                tracker.decide(f"would remove {nodes_text(len(names))}: {', '.join(names)}", now)

    def _report(self, tracker: GroupTracker) -> GroupReport:
        spec, scale_down = tracker.group.spec, self._scale_down
        draining = tuple(name for name, removal in self._removals.ongoing.items() if removal.tracker is tracker)
        nodes = filter(None, map(self._store.nodes.get, tracker.members))
        state, reason = self._state(tracker, bool(draining))
        return GroupReport(
            id=tracker.id,
            min=spec.min_size,
            max=spec.max_size,
            target=tracker.status.target_size,
            ready=sum(node.is_ready for node in nodes),
            upcoming=tracker.upcoming,
            state=state,
            reason=reason,
            unneeded={name: each.since for name, each in scale_down.unneeded.items() if each.tracker is tracker},
            draining=draining,
            kept={name: scale_down.kept[name] for name in tracker.members if name in scale_down.kept},
            last_decision=tracker.decision,
            last_decision_time=tracker.decided_at,
            nodes_added=tracker.added,
            nodes_removed=tracker.removed,
            failures=tracker.failures,
        )

    def _state(self, tracker: GroupTracker, draining: bool) -> tuple[str, str]:
        if self._halted:
            return "Halted", self._halted
        if obstacle := tracker.growth_obstacle or tracker.status.growth_obstacle:
            return "BackedOff" if tracker.backed_off else "Halted", obstacle
        error = tracker.last_error and f"trying again to create a machine: {tracker.last_error}"
        if tracker.status.rolling:
            return "Rolling", error or tracker.status.shrink_obstacle
        return "Growing" if tracker.upcoming else "Shrinking" if draining else "Steady", error
