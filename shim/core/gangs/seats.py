"""Fills a task group's vacant seats: with its pending members, and with stand-ins for those still to come."""

from collections import Counter

import msgspec

from shim.core.gangs.gang import Gang, Group, Needs
from shim.core.partition import Partition
from shim.core.queueing.order import ask_rank
from shim.core.stand_ins import claims_like
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.model.gangs import TaskGroup, placeholder_prefix
from shim.model.rules import Affinity, ExtendedRequest, PodClaim, PodRules
from shim.model.wire import APP_NAMESPACE_TAG


class Seats:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition

    def fill(self, app: Application, gang: Gang, group: Group, *, wanted: bool) -> None:
        members = list(group.members.values())
        # In a running gang, a member that is on its way out keeps its seat until its room is free.
        taken = sum(bool(ask.node) and (gang.admitted or ask.stays) for ask in members)
        vacant = max(0, group.size - group.succeeded - taken) if wanted else 0
        pending = sorted((ask for ask in members if ask.node is None), key=ask_rank)
        group.seated = pending[:vacant]
        for place, ask in enumerate(pending):
            self._partition.set_urgent(ask, gang.admitted and place < vacant)
        ready = sum(ask.key not in group.unready for ask in group.seated)
        self._trim(group, vacant, ready)
        needs = _needs(group, members, gang.shared)
        self._assume(app, group, _as_strict_as(members, needs) if group in self._partition.timers else needs)
        for _ in range(vacant - ready - len(group.stand_ins)):
            self._add(app, group)
        for ask in group.stand_ins.values():
            self._partition.set_urgent(ask, gang.admitted)

    def clear(self, group: Group) -> None:
        self._trim(group, 0, 0)
        group.size, group.needs = group.spec.min_member, None
        group.unready.clear()

    def remove(self, stand_in: Ask) -> None:
        self._partition.remove_ask(stand_in)
        self._partition.watcher.gone(stand_in)

    def _trim(self, group: Group, vacant: int, ready: int) -> None:
        """Kept room stays so until a member takes it. A stand-in without any is needless once a member waits."""
        placed = [ask for ask in group.stand_ins.values() if ask.node]
        pending = [ask for ask in group.stand_ins.values() if ask.node is None]
        for ask in (*placed[vacant:], *pending[max(0, vacant - ready - len(placed)) :]):
            self.remove(ask)

    def _assume(self, app: Application, group: Group, needs: Needs) -> None:
        if needs != group.needs:
            group.needs = needs
            for ask in list(group.stand_ins.values()):
                self.remove(self._exchange(app, ask, self._add(app, group)))

    def _exchange(self, app: Application, old: Ask, new: Ask) -> Ask:
        """Gives the one to remove: kept room is never given up for an assumption that its node cannot meet."""
        partition, node = self._partition, old.node
        if node is None:
            return old
        with partition.transaction.checkpoint() as checkpoint:
            partition.transaction.deallocate(old)
            found = partition.find(app, new, partition.framework.only(node))
            if isinstance(found, Diagnosis):
                return new
            partition.transaction.allocate(new, *found)
            checkpoint.keep()
        partition.backlog.remove(app, new)
        new.placed_at = old.placed_at
        return old

    def _add(self, app: Application, group: Group) -> Ask:
        assert group.needs
        spec, first, (resources, claims, rules, labels) = group.spec, next(iter(app.asks.values())), group.needs
        extended = tuple(ExtendedRequest("main", 0, name, resources[name]) for name in resources if "/" in name)
        rules = msgspec.structs.replace(rules, extended_requests=extended)
        group.made += 1
        arrival = self._partition.next_arrival()
        ask = Ask(
            key=f"{app.id}/{spec.name}/{arrival}",
            resources=resources,
            app=app,
            namespace=app.tags.get(APP_NAMESPACE_TAG, ""),
            name=f"{placeholder_prefix(app.id, spec.name)}{group.made}",
            labels=labels,
            rules=rules,
            rules_json=msgspec.json.encode(rules),
            claims=claims,
            priority=first.priority,
            task_group=spec.name,
            placeholder=True,
            stand_in=True,
            may_preempt=first.may_preempt,
            preemptible=first.preemptible,
            created=app.submitted,
            arrival=arrival,
        )
        group.stand_ins[ask.key] = ask
        self._partition.add_ask(ask, None, {})
        return ask


def _needs(group: Group, members: list[Ask], shared: set[str]) -> Needs:
    spec = group.spec
    if not members and group.needs:
        return group.needs._replace(rules=spec.rules, labels=spec.labels)
    if not members:
        own = (PodClaim("claim", "", spec.claim_template),) if spec.claim_template else ()
        return Needs(spec.min_resource, own, spec.rules, spec.labels)
    model = min(members, key=lambda ask: ask.arrival)
    # A template outlasts the pod, and the claim that was made from it does not.
    claims = tuple(
        PodClaim(entry.name, "", entry.template) if entry.template else like
        for entry, like in zip(model.claims, claims_like(model, shared), strict=True)
    )
    return Needs(_size(spec, members), claims, spec.rules, spec.labels)


def _as_strict_as(members: list[Ask], needs: Needs) -> Needs:
    """With the rules that the definition leaves out, if all members have the same."""
    if not members:
        return needs
    rules = with_rules_of(members[0], needs.rules)
    if rules == needs.rules or any(with_rules_of(ask, needs.rules) != rules for ask in members[1:]):
        return needs
    return needs._replace(rules=rules, labels={**members[0].labels, **needs.labels})


def with_rules_of(member: Ask, defined: PodRules) -> PodRules:
    own = member.rules
    return msgspec.structs.replace(
        defined,
        node_selector=own.node_selector | defined.node_selector,
        affinity=own.affinity if defined.affinity == Affinity() else defined.affinity,
        topology_spread_constraints=defined.topology_spread_constraints or own.topology_spread_constraints,
        host_ports=own.host_ports,
    )


def _size(spec: TaskGroup, members: list[Ask]) -> dict[str, int]:
    """What the definition says, or more where every member that exists asks for more."""
    least = {name: min(ask.resources.get(name, 0) for ask in members) for name in members[0].resources}
    return dict(sorted((Counter(spec.min_resource) | Counter(least)).items()))
