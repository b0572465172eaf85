"""Makes a leaf up to its size: with its pending members, and with placeholders for those that are missing."""

from collections import Counter
from collections.abc import Iterator
from heapq import nlargest, nsmallest
from itertools import islice

import msgspec

from shim.core.partition import Partition
from shim.core.queueing.order import ask_rank
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import AskGone
from shim.core.state.pod_groups import Subgroup, Template, subgroup_of
from shim.core.state.reservations import claims_like
from shim.model.gangs import TaskGroup, placeholder_prefix
from shim.model.resources import PODS
from shim.model.rules import Affinity, ExtendedRequest, PodClaim, PodRules
from shim.model.volumes import PodVolume

# Pods that are created together arrive one by one. For so long, the rest are taken to have the rules of the first.
ARRIVAL_SECONDS = 1.0
# Only a second member shows whether a claim that the first names is shared. For so long, it may be either.
ALONE_SECONDS = 30.0
# So many members show what the missing ones are like.
SAMPLE = 16
# While more than so many are missing, a waiting gang is not tried again for each member that arrives.
FEW_MISSING = 8


class Placeholders:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._encoded: tuple[Template, PodRules, bytes] | None = None

    def fill(self, leaf: Subgroup) -> float:
        """Gives the time after which its missing members are to be assumed otherwise, if they are."""
        gang, made = leaf.gang, leaf.made
        vacant = leaf.vacant if gang.root.live and (gang.waiting or gang.admitted) else 0
        self._choose_required(leaf, vacant)
        if gang.admitted:
            # The place of a member that is on its way out is reserved once its resources are free.
            vacant -= min(len(leaf.members) - len(leaf.live), max(0, vacant - leaf.failed))
        missing = vacant - len(leaf.required) + sum(key in leaf.required for key in leaf.unready)
        self._trim(leaf, vacant, missing)
        while leaf.lost and len(leaf.placeholders) < missing:
            lost, node = leaf.lost.popitem()[1]
            template = self._with_shared_volumes(_like(lost, gang.top.shared), [lost, *_sample(leaf)], new=False)
            leaf.former_nodes[self._add(leaf, template).key] = node
        leaf.lost.clear()
        left = 0.0
        if max(missing, len(leaf.placeholders)) > len(leaf.former_nodes):
            template, left = self._template(leaf)
            self._assume(leaf, template)
            for _ in range(missing - len(leaf.placeholders)):
                self._add(leaf, template)
        if gang.waiting:
            arriving = time_left(leaf.arrived_at, ARRIVAL_SECONDS, self._partition.timers.now)
            if arriving and missing > FEW_MISSING and leaf.made == made:
                return arriving
            self._partition.hints.announce(gang)
        return left

    def clear(self, leaf: Subgroup) -> None:
        self._trim(leaf, 0, 0)
        self._partition.timers.cancel(leaf)
        leaf.template = None
        leaf.unready.clear()
        leaf.lost.clear()

    def remove(self, placeholder: Ask) -> None:
        node = placeholder.node
        self._partition.remove_ask(placeholder)
        self._partition.bus.emit(AskGone(placeholder, node))

    def _choose_required(self, leaf: Subgroup, vacant: int) -> None:
        more = vacant - len(leaf.required)
        choose, source, target = (nsmallest, leaf.surplus, leaf.required)
        if more < 0:
            choose, source, target = nlargest, leaf.required, leaf.surplus
        for ask in choose(abs(more), source.values(), key=ask_rank):
            target[ask.key] = source.pop(ask.key)
            self._partition.set_urgent(ask, more > 0 and leaf.gang.admitted)

    def _trim(self, leaf: Subgroup, vacant: int, missing: int) -> None:
        """A placed placeholder stays until a member takes its place. A pending one is needless once a member waits."""
        needless = list(islice(reversed(leaf.unreserved.values()), max(0, len(leaf.placeholders) - missing)))
        placed = (ask for ask in reversed(leaf.placeholders.values()) if ask.key not in leaf.unreserved)
        for ask in (*needless, *islice(placed, max(0, len(leaf.placeholders) - len(leaf.unreserved) - vacant))):
            self.remove(ask)

    def _template(self, leaf: Subgroup) -> tuple[Template, float]:
        """Also gives how long it holds if nothing changes, or 0 for ever."""
        spec, gang, members, now = leaf.spec, leaf.gang, _sample(leaf), self._partition.timers.now
        if not members and leaf.template:
            defined = leaf.template._replace(rules=spec.rules, labels=spec.labels)
            return defined if spec.min_resource else leaf.template, 0
        if not members:
            own = (PodClaim("claim", "", spec.claim_template),) if spec.claim_template else ()
            return Template(spec.min_resource or {PODS: 1}, own, spec.rules, spec.labels), 0
        sizes = Counter(tuple(ask.resources.items()) for ask in members)
        model = min(members, key=lambda ask: (-sizes[tuple(ask.resources.items())], ask.arrival))
        template, alone = _like(model, gang.top.shared), not (leaf.had_several or leaf.failed or leaf.succeeded)
        unsure = time_left(model.created, ALONE_SECONDS, now) if alone and (model.claims or model.rules.volumes) else 0
        # The pods of one template name the same claims, and only pods that are made one by one name their own.
        named = [entry for entry in model.claims if alone and not (entry.template or entry in template.claims)]
        if unsure:
            both = (*template.claims, *(entry._replace(name=f"{entry.name}+") for entry in named))
            template = template._replace(claims=both)
        elif named:
            template = _like(model, gang.top.shared | {entry.claim for entry in named})
        arriving = time_left(leaf.arrived_at, ARRIVAL_SECONDS, now) if gang.waiting and spec.min_resource else 0
        if spec.min_resource:
            template = _as_defined(spec, members, template, strict=bool(arriving or leaf.failed))
        return self._with_shared_volumes(template, members, new=bool(unsure)), arriving or unsure

    def _with_shared_volumes(self, template: Template, members: list[Ask], *, new: bool) -> Template:
        """Those that all members name. One alone shares those made for many nodes, and while it is `new` any."""
        first, *others = members

        def is_shared(volume: PodVolume) -> bool:
            source = volume.persistent_volume_claim
            claim = source and self._partition.framework.volumes.claim(f"{first.namespace}/{source.claim_name}")
            if not claim or "ReadWriteOncePod" in claim.spec.access_modes:
                return False
            if others:
                return all(volume in other.rules.volumes for other in others)
            return new or any(mode.endswith("Many") for mode in claim.spec.access_modes)

        volumes = tuple(filter(is_shared, first.rules.volumes))
        if volumes == template.rules.volumes:
            return template
        return template._replace(rules=msgspec.structs.replace(template.rules, volumes=volumes))

    def _assume(self, leaf: Subgroup, template: Template) -> None:
        if template != leaf.template:
            leaf.template = template
            for ask in [ask for key, ask in leaf.placeholders.items() if key not in leaf.former_nodes]:
                self.remove(self._exchange(leaf, ask, self._add(leaf, template)))

    def _exchange(self, leaf: Subgroup, old: Ask, new: Ask) -> Ask:
        """Gives the one to remove: a reserved place is never given up for an assumption that its node cannot meet."""
        partition, app, node = self._partition, leaf.gang.app, old.node
        if node is None:
            return old
        with partition.transaction.checkpoint() as checkpoint:
            partition.transaction.deallocate(old)
            found = partition.find(app, new, partition.framework.only(node))
            if isinstance(found, Diagnosis):
                return new
            partition.transaction.allocate(new, *found)
            checkpoint.commit()
        partition.dequeue(app, new)
        del leaf.unreserved[new.key]
        new.placed_at = old.placed_at
        return old

    def _add(self, leaf: Subgroup, template: Template) -> Ask:
        gang = leaf.gang
        app, spec, first = gang.app, leaf.spec, next(iter(leaf.members.values() or gang.pods.values()))
        rules, rules_json = self._rules_of(template)
        leaf.made += 1
        arrival = self._partition.next_arrival()
        ask = Ask(
            key=f"{app.id}/{spec.name}/{arrival}",
            resources=template.resources,
            app=app,
            namespace=first.namespace or app.namespace,
            name=f"{placeholder_prefix(app.id, spec.name)}{leaf.made}",
            labels=template.labels,
            rules=rules,
            rules_json=rules_json,
            claims=template.claims,
            priority=first.priority,
            gang_name=gang.name,
            task_group=spec.name,
            placeholder=True,
            reservation=leaf.reservation,
            may_preempt=first.may_preempt and gang.waiting,
            preemptible=first.preemptible,
            time_limit=first.time_limit,
            deadline=first.deadline,
            endless=first.endless,
            workload_kind=first.workload_kind,
            created=first.created if gang.name else app.submitted,
            arrival=arrival,
            urgent=gang.admitted,
        )
        leaf.placeholders[ask.key] = leaf.unreserved[ask.key] = ask
        self._partition.add_ask(ask, None, {})
        return ask

    def _rules_of(self, template: Template) -> tuple[PodRules, bytes]:
        """The placeholders of a leaf share one copy, as there may be thousands with large rules."""
        if self._encoded is None or self._encoded[0] is not template:
            resources = template.resources
            extended = tuple(ExtendedRequest("main", 0, name, resources[name]) for name in resources if "/" in name)
            rules = msgspec.structs.replace(template.rules, extended_requests=extended)
            self._encoded = template, rules, msgspec.json.encode(rules)
        return self._encoded[1:]


def replaceable(partition: Partition, ask: Ask) -> Iterator[list[Ask]]:
    """A member takes the place of one placeholder, best one of its size. Failing that, all of its leaf's make way."""
    leaf = subgroup_of(ask) if ask.urgent and not ask.reservation else None
    if leaf and len(leaf.placeholders) - len(leaf.unreserved) > 1:
        placed = (other for other in reversed(leaf.placeholders.values()) if other.node)
        usable = (other for other in placed if other.node and partition.framework.admits(ask, other.node))
        if sample := list(islice(usable, SAMPLE)):
            yield [max(sample, key=lambda other: other.resources == ask.resources)]
    yield [other for other in leaf.placeholders.values() if other.node] if leaf else []


def time_left(since: float, seconds: float, now: float) -> float:
    return max(0.0, round(since + seconds - now, 3))


def _sample(leaf: Subgroup) -> list[Ask]:
    return list(islice(leaf.members.values(), SAMPLE))


def _like(member: Ask, shared: set[str]) -> Template:
    # A template outlasts the pod, and the claim that was made from it does not.
    claims = tuple(
        PodClaim(entry.name, "", entry.template) if entry.template else like
        for entry, like in zip(member.claims, claims_like(member, shared), strict=True)
    )
    return Template(member.resources, claims, member.rules, member.labels)


def _as_defined(spec: TaskGroup, members: list[Ask], model: Template, *, strict: bool) -> Template:
    """With more of what all members ask for more of, and with rules that they all have and the definition lacks."""
    least = {name: min(ask.resources.get(name, 0) for ask in members) for name in members[0].resources}
    size = dict(sorted((Counter(spec.min_resource) | Counter(least)).items()))
    rules, *others = (_with_rules_of(ask, spec.rules, strict) for ask in members)
    if rules == spec.rules or any(other != rules for other in others):
        return Template(size, model.claims, spec.rules, spec.labels)
    return Template(size, model.claims, rules, {**members[0].labels, **spec.labels} if strict else spec.labels)


def _with_rules_of(member: Ask, defined: PodRules, strict: bool) -> PodRules:
    own = member.rules
    rules = msgspec.structs.replace(defined, tolerations=defined.tolerations or own.tolerations)
    if not strict:
        return rules
    return msgspec.structs.replace(
        rules,
        node_selector=own.node_selector | defined.node_selector,
        affinity=own.affinity if defined.affinity == Affinity() else defined.affinity,
        topology_spread_constraints=defined.topology_spread_constraints or own.topology_spread_constraints,
        host_ports=own.host_ports,
        node_features=own.node_features,
    )
