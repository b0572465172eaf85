"""Scale-up: ask the core what the waiting pods need, ask the groups for it, and give back what failed to come."""

import math

import structlog

from shim.autoscale.groups import ScaleError, ScaleRefusedError
from shim.autoscale.planner.cluster import Cluster
from shim.autoscale.planner.fleet import Fleet, nodes_text
from shim.autoscale.planner.policy import Policy
from shim.autoscale.planner.safeguards import tenants
from shim.autoscale.planner.sights import Sights, counts_as
from shim.cache.cache import Cache
from shim.model.resources import add_into
from shim.model.scaling import Growth, GrowthQuestion, Offer

log = structlog.get_logger()

RETRY_SECONDS = 10.0


class Growing:
    def __init__(
        self, policy: Policy, fleets: dict[str, Fleet], cluster: Cluster, cache: Cache, sights: Sights
    ) -> None:
        self._policy, self._fleets = policy, fleets
        self._cluster, self._cache, self._sights = cluster, cache, sights
        self.plan = Growth()
        self.grown_at = -math.inf
        self.outlooks: dict[str, str] = {}  # by the UID of a waiting pod
        self._give_back_at: dict[str, float] = {}

    async def give_back(self, fleet: Fleet, now: float) -> None:
        """A node that never got ready may still run pods that tolerate its taints. Scale-down deals with that one."""
        machines = [one for one in fleet.failed if not (one.node_name and tenants(self._cache, one.node_name))]
        del machines[fleet.spare :]
        requests = min(fleet.ignored_requests, fleet.spare - len(machines))
        barred = self._policy.dry_run or fleet.unowned or fleet.status.shrink_obstacle
        if barred or not (machines or requests) or now < self._give_back_at.get(fleet.id, now):
            return
        try:
            if requests:
                await fleet.group.decrease(requests)
            if machines and await fleet.group.delete(machines):
                raise ScaleError("a failed machine is protected from scale-down")
        except ScaleError as error:
            self._give_back_at[fleet.id] = now + RETRY_SECONDS
            log.warning("cannot give back nodes that did not come", group=fleet.id, cause=str(error))
        else:
            fleet.decide(f"gave back {nodes_text(len(machines) + requests)}, as {fleet.back_off.reason}", now)
        fleet.survey(now)

    async def grow(self, now: float) -> None:
        offers = tuple(filter(None, (fleet.offer() for fleet in self._fleets.values())))
        self.plan = await self._cluster.growth(
            GrowthQuestion(offers, self._allowance(offers), self._sights.delayed(now))
        )
        self.outlooks = {uid: text for text, pods in self._told() for uid in pods}
        for group, count in self.plan.new.items():
            if not self._fleets[group].thawing:
                await self._increase(self._fleets[group], count, now)

    async def _increase(self, fleet: Fleet, count: int, now: float) -> None:
        what = f"{nodes_text(count)} for {len(self.plan.served.get(fleet.id, ()))} waiting pod(s)"
        if self._policy.dry_run:
            fleet.decide(f"would add {what}", now)
            return
        try:
            await fleet.group.increase(count)
        except ScaleRefusedError as error:
            # Something had changed since the survey. If it was the owner, that must be settled first.
            fleet.unowned = str(error)
            fleet.decide(f"could not add {what}: {error}", now)
        except ScaleError as error:
            fleet.fail(str(error), now)
        else:
            self.grown_at = now
            fleet.added += count
            fleet.decide(f"added {what}", now)
        fleet.survey(now)

    def _told(self) -> list[tuple[str, list[str]]]:
        told = [(f"no node will be added: {reason}", pods) for reason, pods in self.plan.unserved.items()]
        for group, pods in self.plan.served.items():
            fleet = self._fleets[group]
            if self._policy.dry_run and group in self.plan.new:
                told.append((f"node group {group} would grow for it, but this is a dry run", pods))
            elif fleet.thawing and group in self.plan.new:
                told.append((f"node group {group} will grow for it once it is no longer frozen", pods))
            elif fleet.last_error:
                told.append((f"node group {group} is trying again to create a machine: {fleet.last_error}", pods))
            else:
                told.append((f"nodes of group {group} are on their way", pods))
        return told

    def _allowance(self, offers: tuple[Offer, ...]) -> dict[str, int]:
        """A group counts at its target size, and any other node as it is."""
        limits = self._policy.limits
        if not limits:
            return {}
        total: dict[str, int] = {}
        counted: set[str] = set()
        for offer in offers:
            fleet = self._fleets[offer.group]
            add_into(total, offer.counts_as, fleet.status.target_size)
            counted.update(fleet.members, fleet.starting, fleet.deleting)
        for name, node in self._sights.nodes.items():
            if name not in counted:
                add_into(
                    total, counts_as(node.status.capacity or node.status.allocatable, self._sights.slices_of(node))
                )
        return {name: max(0, limit - total.get(name, 0)) for name, limit in limits.items()}
