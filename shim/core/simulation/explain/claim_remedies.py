"""Changes to the pod's resource claims. Each is tried on a copy of the claim."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from msgspec.structs import replace as changed

from shim.core.partition import Partition
from shim.core.plugins.devices.pools import Device
from shim.core.simulation.explain.changes import Change, Situation, Size
from shim.core.simulation.explain.matches import is_free, matching_devices
from shim.core.simulation.query import Record
from shim.core.state.asks import COPY_PREFIX, Ask
from shim.model.devices import MAX_DEVICES_PER_CLAIM, Alternative, ClaimSpec, DeviceClaim, DeviceRequest, ResourceClaim
from shim.model.meta import Metadata
from shim.model.resources import DEVICES_SUFFIX
from shim.model.rules import PodClaim
from shim.model.selectors import Toleration, tolerated

Respec = Callable[[DeviceClaim], DeviceClaim]

_COPY_MARK = "'"  # no real claim has it in its name


def create_claim(at: Situation) -> Iterator[Change]:
    """The dry run assumes that the new object asks for nothing that cannot be had."""
    if (entry := at.cause.claim) is not None:
        given = at.pod.claims[entry]
        kind, name = ("ResourceClaim", given.claim) if given.claim else ("ResourceClaimTemplate", given.template)
        if given.claim or not at.partition.framework.devices.store.template(f"{at.pod.namespace}/{name}"):
            fields: Record = {"kind": kind, "name": name}
            yield Change(
                "create", f"create the {kind} {name}", Size.TRIFLE, fields, _edit(at, entry, _empty), subject=name
            )


def create_class(at: Situation) -> Iterator[Change]:
    """The dry run assumes that the class has devices to spare."""
    for entry, request, option in _alternatives(at):
        name = option.device_class_name
        if f"device class {name} " in at.cause.text:
            edit = _edit(at, entry, _without_request(request.name))
            fields: Record = {"kind": "DeviceClass", "name": name}
            yield Change("create", f"create the DeviceClass {name}", Size.CLUSTER, fields, edit, subject=name)


def drop_claim(at: Situation) -> Iterator[Change]:
    if (entry := at.cause.claim) is not None:
        yield _change(at, entry, "drop-claim", "do without {claim}", _empty, size=Size.DRASTIC)


def drop_constraints(at: Situation) -> Iterator[Change]:
    if (entry := at.cause.claim) is not None:
        text = "drop the constraints of {claim}"
        yield _change(at, entry, "drop-constraints", text, lambda claim: changed(claim, constraints=()))


def drop_config(at: Situation) -> Iterator[Change]:
    if (entry := at.cause.claim) is not None:
        text = "drop or fix the configuration of {claim}"
        yield _change(at, entry, "drop-config", text, lambda claim: changed(claim, config=()))


def drop_selectors(at: Situation) -> Iterator[Change]:
    for entry, request, option in _alternatives(at):
        if option.selectors:
            text = f"drop the selectors of request {request.name} in {{claim}}"
            respec = _amended(request.name, selectors=())
            yield _change(at, entry, "drop-device-selectors", text, respec, request=request.name)


def tolerate_devices(at: Situation) -> Iterator[Change]:
    for entry, request, option in _alternatives(at):
        taints = (taint for device in _matching(at, option) for taint in device.taints)
        if taint := next((taint for taint in taints if not tolerated(taint, option.tolerations)), None):
            toleration = Toleration(taint.key, "Equal", taint.value, taint.effect)
            text = f"let request {request.name} in {{claim}} tolerate the device taint {taint}"
            respec = _amended(request.name, tolerations=(*option.tolerations, toleration))
            yield _change(at, entry, "tolerate-devices", text, respec, request=request.name, toleration=toleration)


def fewer_devices(at: Situation) -> Iterator[Change]:
    for entry, request, option in _alternatives(at):
        free = sum(map(is_free, _matching(at, option))) if at.node else MAX_DEVICES_PER_CLAIM
        yield from _lower_count(at, entry, request, option, min(free, option.count - 1))


def fewer_within_quota(at: Situation, resource: str, excess: int) -> Iterator[Change]:
    for entry, request, option in _alternatives(at):
        if option.device_class_name + DEVICES_SUFFIX == resource:
            yield from _lower_count(at, entry, request, option, option.count - excess)


def _lower_count(
    at: Situation, entry: int, request: DeviceRequest, option: Alternative, count: int
) -> Iterator[Change]:
    if count > 0 and option.allocation_mode == "ExactCount":
        text = f"ask for {count} device{'s' * (count > 1)} in request {request.name} of {{claim}}"
        respec = _amended(request.name, count=count)
        yield _change(at, entry, "lower-device-count", text, respec, request=request.name, count=count)


def _alternatives(at: Situation) -> Iterator[tuple[int, DeviceRequest, Alternative]]:
    """The last resort of each request, in the claim that is blamed or else in all."""
    for entry in range(len(at.member.claims)) if at.cause.claim is None else (at.cause.claim,):
        for request in _devices_of(at.partition, at.member, entry).requests:
            for option in (request.exactly,) if request.exactly else request.first_available[-1:]:
                yield entry, request, option


def _matching(at: Situation, spec: Alternative) -> list[Device]:
    devices = at.partition.framework.devices
    search = devices.search(at.member, at.node) if at.node else None
    option = next((each for each in search.demand.options if each.spec == spec), None) if search else None
    return matching_devices(devices, at.member, at.node, option) if at.node and option else []


def _empty(_: DeviceClaim) -> DeviceClaim:
    return DeviceClaim()


def _without_request(name: str) -> Respec:
    return lambda claim: changed(claim, listed=tuple(each for each in claim.requests if each.name != name))


def _amended(name: str, **fields: object) -> Respec:
    def amend(request: DeviceRequest) -> DeviceRequest:
        if request.exactly:
            return changed(request, exactly=changed(request.exactly, **fields))
        *preferred, last = request.first_available
        return changed(request, first_available=(*preferred, changed(last, **fields)))

    return lambda claim: changed(
        claim, listed=tuple(amend(each) if each.name == name else each for each in claim.requests)
    )


def _change(
    at: Situation, entry: int, action: str, text: str, respec: Respec, *, size: Size = Size.POD, **fields: object
) -> Change:
    """`text` has `{claim}` where the claim is to be named."""
    given = at.pod.claims[entry]
    name = given.claim or given.name
    text = text.replace("{claim}", f"claim {name}")
    subject = f"{entry} {fields.get('request')} {fields.get('toleration')}"
    return Change(action, text, size, {"claim": name, **fields}, _edit(at, entry, respec), subject=subject)


def _edit(at: Situation, entry: int, respec: Respec) -> Callable[[Ask], Ask]:
    partition = at.partition

    def edit(ask: Ask) -> Ask:
        if entry >= len(ask.claims):
            return ask
        given = ask.claims[entry]
        name = (given.claim or f"{ask.name}-{given.name}") + _COPY_MARK
        copy = ResourceClaim(Metadata(name, ask.namespace, name), ClaimSpec(respec(_devices_of(partition, ask, entry))))
        if not partition.framework.devices.claim(copy.metadata.key):
            partition.transaction.create(partition.framework.devices, copy, "ResourceClaim")
        return replace(ask, claims=(*ask.claims[:entry], PodClaim(given.name, name), *ask.claims[entry + 1 :]))

    return edit


def _devices_of(partition: Partition, ask: Ask, entry: int) -> DeviceClaim:
    store, given = partition.framework.devices.store, ask.claims[entry]
    if given.claim or given.template.startswith(COPY_PREFIX):
        source = store.claims.get(f"{ask.namespace}/{given.claim or given.template.removeprefix(COPY_PREFIX)}")
    else:
        source = store.template(f"{ask.namespace}/{given.template}")
    return source.spec.devices if source and source.spec else DeviceClaim()
