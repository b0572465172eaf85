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
from shim.model.wire import APP_NAMESPACE_TAG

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
            leaf.former_nodes[self._add(leaf, _like(lost, gang.top.shared)).key] = node
        leaf.lost.clear()
        left = 0.0
        if max(missing, len(leaf.placeholders)) > len(leaf.former_nodes):
            template, left = _template(leaf, self._partition.timers.now)
            self._assume(leaf, template)
            for _ in range(missing - len(leaf.placeholders)):
                self._add(leaf, template)
        if gang.waiting:
            arriving = _left(leaf.arrived_at + ARRIVAL_SECONDS, self._partition.timers.now)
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
            namespace=first.namespace or app.tags.get(APP_NAMESPACE_TAG, ""),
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


def _left(deadline: float, now: float) -> float:
    return max(0.0, round(deadline - now, 3))


def _like(member: Ask, shared: set[str]) -> Template:
    # A template outlasts the pod, and the claim that was made from it does not.
    claims = tuple(
        PodClaim(entry.name, "", entry.template) if entry.template else like
        for entry, like in zip(member.claims, claims_like(member, shared), strict=True)
    )
    return Template(member.resources, claims, member.rules, member.labels)


def _template(leaf: Subgroup, now: float) -> tuple[Template, float]:
    """Also gives how long it holds if nothing changes, or 0 for ever."""
    spec, gang, members = leaf.spec, leaf.gang, list(islice(leaf.members.values(), SAMPLE))
    if not members and leaf.template:
        return leaf.template._replace(rules=spec.rules, labels=spec.labels) if spec.min_resource else leaf.template, 0
    if not members:
        own = (PodClaim("claim", "", spec.claim_template),) if spec.claim_template else ()
        return Template(spec.min_resource or {PODS: 1}, own, spec.rules, spec.labels), 0
    sizes = Counter(tuple(ask.resources.items()) for ask in members)
    model = min(members, key=lambda ask: (-sizes[tuple(ask.resources.items())], ask.arrival))
    template, waits = _like(model, gang.top.shared), []
    if len(members) == 1 and not (leaf.failed or leaf.succeeded):
        # The pods of one template name the same claims, and only pods that are made one by one name their own.
        named = tuple(entry for entry in model.claims if not (entry.template or entry in template.claims))
        waits.append(_left(model.created + ALONE_SECONDS, now) if named else 0)
        if waits[0]:
            template = template._replace(claims=(*template.claims, *(it._replace(name=f"{it.name}+") for it in named)))
        else:
            template = _like(model, gang.top.shared | {entry.claim for entry in named})
    if spec.min_resource:
        waits.append(_left(leaf.arrived_at + ARRIVAL_SECONDS, now) if gang.waiting else 0)
        template = _as_defined(spec, members, template, strict=bool(waits[-1] or leaf.failed))
    return template, min(filter(None, waits), default=0.0)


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
