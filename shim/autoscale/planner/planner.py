"""One round of the planner. It is given the time, never sleeps, and acts only through the provider and the cluster."""

import math

import structlog

from shim.autoscale.groups import Groups, ScaleError
from shim.autoscale.planner.cluster import Cluster
from shim.autoscale.planner.fleet import Fleet, nodes_text
from shim.autoscale.planner.growing import RETRY_SECONDS, Growing
from shim.autoscale.planner.policy import Policy
from shim.autoscale.planner.removals import Removals
from shim.autoscale.planner.shrinking import Shrinking
from shim.autoscale.planner.sights import Sights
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
        self._sights = sights = Sights()
        self._fleets = {name: Fleet(group, policy, sights) for name, group in provider.groups.items()}
        self._growing = Growing(policy, self._fleets, cluster, cache, sights)
        self._removals = Removals(cluster, cache, sights)
        self._shrinking = Shrinking(self._fleets, cluster, cache, sights, self._removals)
        self._halted = "the planner has not started"
        self._claim_at = -math.inf

    def watched(self, kind: str, key: str, current: KubeObject | None) -> None:
        """Takes all that the cache takes, with each Node as a `CloudNode`."""
        self._sights.watched(kind, key, current)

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
            f"node groups are not being scaled: {self._halted}" if self._halted else self._growing.outlooks.get(uid, "")
        )

    def report(self) -> list[GroupReport]:
        return [self._report(fleet) for fleet in self._fleets.values()]

    async def _act(self, now: float) -> str:
        """Gives the reason if it stopped short."""
        await self._survey(now)
        await self._claim(now)
        await self._follow_removals(now)
        if unhealthy := self._unhealthy():
            self._shrinking.unneeded.clear()
            return unhealthy
        for fleet in self._fleets.values():
            await self._growing.give_back(fleet, now)
        await self._growing.grow(now)
        if self._policy.scale_down:
            await self._shrink(now)
        if not self._policy.dry_run:
            await self._shrinking.mark()
        return ""

    async def _survey(self, now: float) -> None:
        for fleet in self._fleets.values():
            fleet.survey(now)
            await self._cluster.pause()

    async def _catch_up(self, now: float) -> None:
        await self._cluster.catch_up()
        await self._survey(now)

    async def _claim(self, now: float) -> None:
        if now < self._claim_at:
            return
        for fleet in self._fleets.values():
            if fleet.unowned and fleet.status.exists:
                try:
                    await fleet.group.claim()
                    fleet.unowned = ""
                except ScaleError as error:
                    if fleet.unowned != str(error):
                        log.warning("cannot scale a node group", group=fleet.id, cause=str(error))
                    fleet.unowned, self._claim_at = str(error), now + RETRY_SECONDS

    async def _follow_removals(self, now: float) -> None:
        removals = self._removals
        if removals.can_advance(now):
            await self._catch_up(now)
            await removals.advance(now)
        for fleet in () if self._policy.dry_run else self._fleets.values():
            await removals.restore(fleet)

    def _unhealthy(self) -> str:
        """Nodes that are on their way in or out are not unready."""
        passing = {name for fleet in self._fleets.values() for name in (*fleet.starting, *fleet.deleting)}
        nodes = self._sights.nodes
        unready = sum(name not in passing and not node.is_ready for name, node in nodes.items())
        if unready > max(TOLERATED_UNREADY, TOLERATED_UNREADY_SHARE * len(nodes)):
            return f"{unready} of the cluster's {len(nodes)} nodes are not ready"
        return ""

    async def _shrink(self, now: float) -> None:
        shrinking, relied_on = self._shrinking, set(self._growing.plan.relied_on)
        await shrinking.review(now, relied_on)
        pauses = self._growing.grown_at + self._policy.delay_after_add, self._removals.failed_at + DELAY_AFTER_FAILURE
        if now < max(pauses) or not shrinking.due(now):
            return
        if self._policy.dry_run:
            self._would_remove(now)
            return
        await self._catch_up(now)
        await shrinking.review(now, relied_on)
        for each in shrinking.due(now):
            await self._removals.begin(each.fleet, each.node, each.tenants, now)
            del shrinking.unneeded[each.node.metadata.name]

    def _would_remove(self, now: float) -> None:
        due = self._shrinking.due(now)
        for fleet in self._fleets.values():
            names = [each.node.metadata.name for each in due if each.fleet is fleet]
            if names and fleet.id not in self._growing.plan.new:
                fleet.decide(f"would remove {nodes_text(len(names))}: {', '.join(names)}", now)

    def _report(self, fleet: Fleet) -> GroupReport:
        spec, shrinking = fleet.group.spec, self._shrinking
        draining = tuple(name for name, removal in self._removals.ongoing.items() if removal.fleet is fleet)
        nodes = filter(None, map(self._sights.nodes.get, fleet.members))
        state, reason = self._state(fleet, bool(draining))
        return GroupReport(
            id=fleet.id,
            min=spec.min_size,
            max=spec.max_size,
            target=fleet.status.target_size,
            ready=sum(node.is_ready for node in nodes),
            upcoming=fleet.upcoming,
            state=state,
            reason=reason,
            unneeded={name: each.since for name, each in shrinking.unneeded.items() if each.fleet is fleet},
            draining=draining,
            kept={name: shrinking.kept[name] for name in fleet.members if name in shrinking.kept},
            last_decision=fleet.decision,
            last_decision_time=fleet.decided_at,
            nodes_added=fleet.added,
            nodes_removed=fleet.removed,
            failures=fleet.failures,
        )

    def _state(self, fleet: Fleet, draining: bool) -> tuple[str, str]:
        if self._halted:
            return "Halted", self._halted
        if obstacle := fleet.growth_obstacle or fleet.status.growth_obstacle:
            return "BackedOff" if fleet.backed_off else "Halted", obstacle
        error = fleet.last_error and f"trying again to create a machine: {fleet.last_error}"
        if fleet.status.rolling:
            return "Rolling", error or fleet.status.shrink_obstacle
        return "Growing" if fleet.upcoming else "Shrinking" if draining else "Steady", error
