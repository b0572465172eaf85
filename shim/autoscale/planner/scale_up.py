"""Scale-up: ask the core what the waiting pods need, ask the groups for it, and give back what failed to come."""

import math

import structlog

from shim.autoscale.groups import ScaleError, ScaleRefusedError
from shim.autoscale.planner.cluster import Cluster, NodeStore, counts_as
from shim.autoscale.planner.policy import Policy
from shim.autoscale.planner.safeguards import pods_to_evict
from shim.autoscale.planner.tracker import GroupTracker, nodes_text
from shim.cache.cache import Cache
from shim.model.resources import add_into
from shim.model.scaling import Growth, GrowthQuestion, Offer

log = structlog.get_logger()

RETRY_SECONDS = 10.0


class ScaleUp:
    def __init__(
        self, policy: Policy, trackers: dict[str, GroupTracker], cluster: Cluster, cache: Cache, store: NodeStore
    ) -> None:
        self._policy, self._trackers = policy, trackers
        self._cluster, self._cache, self._store = cluster, cache, store
        self.plan = Growth()
        self.grown_at = -math.inf
        self.outlooks: dict[str, str] = {}  # by the UID of a waiting pod
        self._give_back_at: dict[str, float] = {}

    async def give_back(self, tracker: GroupTracker, now: float) -> None:
        """A node that never got ready may still run pods that tolerate its taints. Scale-down deals with that one."""
        machines = [one for one in tracker.failed if not (one.node_name and pods_to_evict(self._cache, one.node_name))]
        del machines[tracker.spare :]
        requests = min(tracker.ignored_requests, tracker.spare - len(machines))
        barred = self._policy.dry_run or tracker.unowned or tracker.status.shrink_obstacle
        if barred or not (machines or requests) or now < self._give_back_at.get(tracker.id, now):
            return
        try:
            if requests:
                await tracker.group.decrease(requests)
            if machines and await tracker.group.delete(machines):
                raise ScaleError("a failed machine is protected from scale-down")
        except ScaleError as error:
            self._give_back_at[tracker.id] = now + RETRY_SECONDS
            log.warning("cannot give back nodes that did not come", group=tracker.id, cause=str(error))
        else:
            tracker.decide(f"gave back {nodes_text(len(machines) + requests)}, as {tracker.back_off.reason}", now)
        tracker.update(now)

    async def grow(self, now: float) -> None:
        offers = tuple(filter(None, (tracker.offer() for tracker in self._trackers.values())))
        self.plan = await self._cluster.growth(
            GrowthQuestion(offers, self._allowance(offers), self._store.delayed(now))
        )
        self.outlooks = {uid: text for text, pods in self._explanations() for uid in pods}
        for group, count in self.plan.new.items():
            if not self._trackers[group].briefly_frozen:
                await self._increase(self._trackers[group], count, now)

    async def _increase(self, tracker: GroupTracker, count: int, now: float) -> None:
        what = f"{nodes_text(count)} for {len(self.plan.served.get(tracker.id, ()))} waiting pod(s)"
        if self._policy.dry_run:
            tracker.decide(f"would add {what}", now)
            return
        try:
            await tracker.group.increase(count)
        except ScaleRefusedError as error:
            # Something had changed since the update. If it was the owner, that must be settled first.
            tracker.unowned = str(error)
            tracker.decide(f"could not add {what}: {error}", now)
        except ScaleError as error:
            tracker.fail(str(error), now)
        else:
            self.grown_at = now
            tracker.added += count
            tracker.decide(f"added {what}", now)
        tracker.update(now)

    def _explanations(self) -> list[tuple[str, list[str]]]:
        texts = [(f"no node will be added: {reason}", pods) for reason, pods in self.plan.unserved.items()]
        for group, pods in self.plan.served.items():
            tracker = self._trackers[group]
            if self._policy.dry_run and group in self.plan.new:
                texts.append((f"node group {group} would grow for it, but this is a dry run", pods))
            elif tracker.briefly_frozen and group in self.plan.new:
                texts.append((f"node group {group} will grow for it once it is no longer frozen", pods))
            elif tracker.last_error:
                texts.append((f"node group {group} is trying again to create a machine: {tracker.last_error}", pods))
            else:
                texts.append((f"nodes of group {group} are on their way", pods))
        return texts

    def _allowance(self, offers: tuple[Offer, ...]) -> dict[str, int]:
        """A group counts at its target size, and any other node as it is."""
        limits = self._policy.limits
        if not limits:
            return {}
        total: dict[str, int] = {}
        counted: set[str] = set()
        for offer in offers:
            tracker = self._trackers[offer.group]
            add_into(total, offer.counts_as, tracker.status.target_size)
            counted.update(tracker.members, tracker.starting, tracker.deleting)
        for name, node in self._store.nodes.items():
            if name not in counted:
                add_into(total, counts_as(node.status.capacity or node.status.allocatable, self._store.slices_of(node)))
        return {name: max(0, limit - total.get(name, 0)) for name, limit in limits.items()}
