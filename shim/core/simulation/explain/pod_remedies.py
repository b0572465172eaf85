"""Changes to the pod's own spec."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
from msgspec.structs import replace as changed

from shim.core.simulation.explain.changes import Change, Situation, Size
from shim.core.state.asks import Ask
from shim.model.resources import PODS, kubernetes_name, spell_amount
from shim.model.selectors import BARRING_EFFECTS, Toleration, tolerated
from shim.model.volumes import PodVolume

# By the code of a cause: the field of the affinity, and how it is spelled in a manifest and in a sentence.
_AFFINITIES = {
    "node-affinity": ("node_affinity", "nodeAffinity", "node affinity"),
    "pod-affinity": ("pod_affinity", "podAffinity", "pod affinity"),
    "pod-anti-affinity": ("pod_anti_affinity", "podAntiAffinity", "pod anti-affinity"),
}
_MAX_VOLUMES = 4


def with_rules(ask: Ask, **fields: object) -> Ask:
    rules = changed(ask.rules, **fields)
    return replace(ask, rules=rules, rules_json=msgspec.json.encode(rules, order="deterministic"))


def tolerate(at: Situation) -> Iterator[Change]:
    taints = at.node.facts.taints if at.node else ()
    barring = (
        each for each in taints if each.effect in BARRING_EFFECTS and not tolerated(each, at.member.rules.tolerations)
    )
    if (taint := next(barring, None)) is None:
        return
    toleration = Toleration(taint.key, "Equal", taint.value, taint.effect)

    def edit(ask: Ask) -> Ask:
        return with_rules(ask, tolerations=(*ask.rules.tolerations, toleration))

    yield Change(
        "tolerate", f"tolerate the taint {taint}", Size.POD, {"toleration": toleration}, edit, subject=str(taint)
    )


def drop_selector(at: Situation) -> Iterator[Change]:
    labels = at.node.facts.labels if at.node else {}
    key = next((key for key, value in sorted(at.member.rules.node_selector.items()) if labels.get(key) != value), None)
    if key is None:
        return

    def edit(ask: Ask) -> Ask:
        return with_rules(ask, node_selector={k: v for k, v in ask.rules.node_selector.items() if k != key})

    text = f"drop the node selector {key}={at.member.rules.node_selector[key]}"
    yield Change("drop-node-selector", text, Size.POD, {"key": key}, edit, subject=key)


def drop_affinity(at: Situation) -> Iterator[Change]:
    name, spelled, noun = _AFFINITIES[at.cause.code]

    def edit(ask: Ask) -> Ask:
        rule = getattr(ask.rules.affinity, name)
        return with_rules(ask, affinity=changed(ask.rules.affinity, **{name: type(rule)(preferred=rule.preferred)}))

    yield Change("drop-affinity", f"drop the required {noun}", Size.POD, {"field": spelled}, edit, subject=name)


def relax_spread(at: Situation) -> Iterator[Change]:
    def edit(ask: Ask) -> Ask:
        given = ask.rules.topology_spread_constraints
        relaxed = tuple(changed(each, when_unsatisfiable="ScheduleAnyway") for each in given)
        return with_rules(ask, topology_spread_constraints=relaxed)

    yield Change("relax-spread", "set its topology spread constraints to ScheduleAnyway", Size.POD, edit=edit)


def drop_host_ports(at: Situation) -> Iterator[Change]:
    yield Change("drop-host-ports", "drop its host ports", Size.POD, edit=lambda ask: with_rules(ask, host_ports=()))


def lower_to_node(at: Situation) -> Iterator[Change]:
    if node := at.node:
        served = at.partition.framework.devices.serves(at.member)
        short = [name for name, amount in at.member.resources.items() if node.free(name) < amount]
        for name in [name for name in short if name in node.capacity or name not in served][:1]:
            yield from lower_request(at, name, node.free(name))


def lower_request(at: Situation, name: str, amount: int) -> Iterator[Change]:
    if name == PODS or not 0 < amount < at.member.resources.get(name, 0):
        return

    def edit(ask: Ask) -> Ask:
        requests = ask.rules.extended_requests
        lowered = tuple(changed(each, count=amount) if each.resource == name else each for each in requests)
        return replace(with_rules(ask, extended_requests=lowered), resources={**ask.resources, name: amount})

    resource, spelled = kubernetes_name(name), spell_amount(name, amount)
    text = f"lower the {resource} request from {spell_amount(name, at.pod.resources[name])} to {spelled}"
    yield Change("lower-request", text, Size.POD, {"resource": resource, "amount": spelled}, edit, subject=name)


def drop_volume(at: Situation) -> Iterator[Change]:
    for volume in _blamed_volumes(at):
        yield _without(volume, "drop-volume", f"do without the volume {volume.name}", Size.DRASTIC, volume=volume.name)


def create_volume_claim(at: Situation) -> Iterator[Change]:
    """The dry run assumes a claim that any node can use."""
    for volume in _blamed_volumes(at):
        name = _claim_name(at.pod, volume)
        text = f"create the PersistentVolumeClaim {name}"
        yield _without(volume, "create", text, Size.TRIFLE, kind="PersistentVolumeClaim", name=name)


def _blamed_volumes(at: Situation) -> list[PodVolume]:
    volumes = at.member.rules.volumes
    named = [each for each in volumes if at.cause.subject == f"volume claim {_claim_name(at.pod, each)}"]
    return named or list(volumes[:_MAX_VOLUMES])


def _claim_name(pod: Ask, volume: PodVolume) -> str:
    return volume.persistent_volume_claim.claim_name if volume.persistent_volume_claim else f"{pod.name}-{volume.name}"


def _without(dropped: PodVolume, action: str, text: str, size: Size, /, **fields: object) -> Change:
    def edit(ask: Ask) -> Ask:
        return with_rules(ask, volumes=tuple(each for each in ask.rules.volumes if each.name != dropped.name))

    return Change(action, text, size, fields, edit, subject=f"volume {dropped.name}")
