"""Makes a subgroup up to its size: with its pending members, and with placeholders for those still to come."""

from collections import Counter

import msgspec

from shim.core.partition import Partition
from shim.core.queueing.order import ask_rank
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.events import AskGone
from shim.core.state.pod_groups import Gang, Subgroup, Template
from shim.core.state.reservations import claims_like
from shim.model.gangs import TaskGroup, placeholder_prefix
from shim.model.rules import Affinity, ExtendedRequest, PodClaim, PodRules
from shim.model.wire import APP_NAMESPACE_TAG


class Placeholders:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._encoded: tuple[Template, PodRules, bytes] | None = None

    def fill(self, gang: Gang, subgroup: Subgroup, *, wanted: bool) -> None:
        members = list(subgroup.members.values())
        # In a running gang, a member that is on its way out still counts until its resources are free.
        taken = sum(bool(ask.node) and (gang.admitted or ask.stays) for ask in members)
        vacant = max(0, subgroup.size - subgroup.succeeded - taken) if wanted else 0
        pending = sorted((ask for ask in members if ask.node is None), key=ask_rank)
        subgroup.required = pending[:vacant]
        for place, ask in enumerate(pending):
            self._partition.set_urgent(ask, gang.admitted and place < vacant)
        ready = sum(ask.key not in subgroup.unready for ask in subgroup.required)
        self._trim(subgroup, vacant, ready)
        template = _template(subgroup, members, gang.shared)
        self._assume(
            gang, subgroup, _as_strict_as(members, template) if subgroup in self._partition.timers else template
        )
        for _ in range(vacant - ready - len(subgroup.placeholders)):
            self._add(gang, subgroup)
        for ask in subgroup.placeholders.values():
            self._partition.set_urgent(ask, gang.admitted)

    def clear(self, subgroup: Subgroup) -> None:
        self._trim(subgroup, 0, 0)
        subgroup.size, subgroup.template = subgroup.spec.min_member, None
        subgroup.unready.clear()

    def remove(self, placeholder: Ask) -> None:
        node = placeholder.node
        self._partition.remove_ask(placeholder)
        self._partition.bus.emit(AskGone(placeholder, node))

    def _trim(self, subgroup: Subgroup, vacant: int, ready: int) -> None:
        """A placed placeholder stays until a member takes its place. A pending one is needless once a member waits."""
        placed = [ask for ask in subgroup.placeholders.values() if ask.node]
        pending = [ask for ask in subgroup.placeholders.values() if ask.node is None]
        for ask in (*placed[vacant:], *pending[max(0, vacant - ready - len(placed)) :]):
            self.remove(ask)

    def _assume(self, gang: Gang, subgroup: Subgroup, template: Template) -> None:
        if template != subgroup.template:
            subgroup.template = template
            for ask in list(subgroup.placeholders.values()):
                self.remove(self._exchange(gang.app, ask, self._add(gang, subgroup)))

    def _exchange(self, app: Application, old: Ask, new: Ask) -> Ask:
        """Gives the one to remove: a reserved place is never given up for an assumption that its node cannot meet."""
        partition, node = self._partition, old.node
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
        new.placed_at = old.placed_at
        return old

    def _add(self, gang: Gang, subgroup: Subgroup) -> Ask:
        assert subgroup.template
        app, spec, first = gang.app, subgroup.spec, next(iter(gang.pods.values()))
        resources, claims, _, labels = subgroup.template
        rules, rules_json = self._rules_of(subgroup.template)
        subgroup.made += 1
        arrival = self._partition.next_arrival()
        ask = Ask(
            key=f"{app.id}/{spec.name}/{arrival}",
            resources=resources,
            app=app,
            namespace=app.tags.get(APP_NAMESPACE_TAG, ""),
            name=f"{placeholder_prefix(app.id, spec.name)}{subgroup.made}",
            labels=labels,
            rules=rules,
            rules_json=rules_json,
            claims=claims,
            priority=first.priority,
            gang_name=gang.name,
            task_group=spec.name,
            placeholder=True,
            reservation=subgroup.reservation,
            may_preempt=first.may_preempt,
            preemptible=first.preemptible,
            time_limit=first.time_limit,
            deadline=first.deadline,
            endless=first.endless,
            workload_kind=first.workload_kind,
            created=app.submitted,
            arrival=arrival,
        )
        subgroup.placeholders[ask.key] = ask
        self._partition.add_ask(ask, None, {})
        return ask

    def _rules_of(self, template: Template) -> tuple[PodRules, bytes]:
        """The placeholders of a subgroup share one copy, as there may be thousands with large rules."""
        if self._encoded is None or self._encoded[0] is not template:
            resources = template.resources
            extended = tuple(ExtendedRequest("main", 0, name, resources[name]) for name in resources if "/" in name)
            rules = msgspec.structs.replace(template.rules, extended_requests=extended)
            self._encoded = template, rules, msgspec.json.encode(rules)
        return self._encoded[1:]


def _template(subgroup: Subgroup, members: list[Ask], shared: set[str]) -> Template:
    spec = subgroup.spec
    if not members and subgroup.template:
        return subgroup.template._replace(rules=spec.rules, labels=spec.labels)
    if not members:
        own = (PodClaim("claim", "", spec.claim_template),) if spec.claim_template else ()
        return Template(spec.min_resource, own, spec.rules, spec.labels)
    model = min(members, key=lambda ask: ask.arrival)
    # A template outlasts the pod, and the claim that was made from it does not.
    claims = tuple(
        PodClaim(entry.name, "", entry.template) if entry.template else like
        for entry, like in zip(model.claims, claims_like(model, shared), strict=True)
    )
    return Template(_size(spec, members), claims, spec.rules, spec.labels)


def _as_strict_as(members: list[Ask], template: Template) -> Template:
    """With the rules that the definition leaves out, if all members have the same."""
    if not members:
        return template
    rules = with_rules_of(members[0], template.rules)
    if rules == template.rules or any(with_rules_of(ask, template.rules) != rules for ask in members[1:]):
        return template
    return template._replace(rules=rules, labels={**members[0].labels, **template.labels})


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
