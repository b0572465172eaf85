"""What claims cost: against quotas, in every class that selects their devices, and of the node's CPU and memory."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec.structs import replace

from shim.core.plugins.devices.claims import Claim, consumed_by, held_results
from shim.core.plugins.devices.index import DEVICES_CHANGED, Inventory, least_of
from shim.core.plugins.devices.pools import Device, DeviceId
from shim.core.state.accounts import DEVICE_QUOTA
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import CAPACITY_FREED, Hint
from shim.core.state.nodes import Node
from shim.model.devices import (
    CHARGES_ANNOTATION,
    Allocation,
    Alternative,
    ClaimSpec,
    DeviceGrant,
    DeviceResult,
    NodeUse,
)
from shim.model.meta import Int64
from shim.model.quantity import spell
from shim.model.resources import DEVICE_CLASS_DOMAIN, DEVICES_SUFFIX, Resources, add_into, from_nanos, kubernetes_name


class _StoredCharges(msgspec.Struct):
    """What each device or share of a claim cost when it was allocated, as its slice may be absent after a restart."""

    version: Literal[1]
    devices: dict[str, dict[str, Int64]]


def charge_of(claim: Claim, inventory: Inventory) -> dict[str, int]:
    """A device that is not published counts as it last did."""
    known, claim.charges = claim.charges, {}
    total: dict[str, int] = {}
    for result in held_results(claim.held):
        key = DeviceId.of(result), result.share_id
        if published := inventory.find(key[0]):
            known[key] = published[0].charge_for(consumed_by(result))
        elif key not in known:
            known[key] = _recalled(claim, result, inventory)
        claim.charges[key] = known[key]
        add_into(total, known[key])
    return total


def charges_to_store(allocation: Allocation, inventory: Inventory) -> str:
    charges = {
        _key(result): dict(device.charge_for(consumed_by(result)))
        for result in held_results(allocation)
        for device in inventory.find(DeviceId.of(result))[:1]
    }
    return msgspec.json.encode(_StoredCharges(1, charges)).decode() if charges else ""


def _recalled(claim: Claim, result: DeviceResult, inventory: Inventory) -> Resources:
    """The claim's owner can edit what is stored, so that only adds to the requested class, and one device is one."""
    charge = inventory.classes.charge(_requested_class(claim.spec, result.request), consumed_by(result))
    text = claim.current.metadata.annotations.get(CHARGES_ANNOTATION, "") if claim.current else ""
    with suppress(msgspec.DecodeError, RecursionError):
        stored = msgspec.json.decode(text, type=_StoredCharges).devices.get(_key(result), {})
        for name, amount in stored.items():
            if "/" in name and amount > charge.get(name, 0):
                is_capacity = DEVICE_CLASS_DOMAIN in name and not name.endswith(DEVICES_SUFFIX)
                charge[name] = amount if is_capacity else 1
    return charge


def _key(result: DeviceResult) -> str:
    return f"{result.driver}/{result.pool}/{result.device}/{result.share_id}".removesuffix("/")


def _requested_class(spec: ClaimSpec | None, name: str) -> tuple[str, ...]:
    request_name, _, alternative = name.partition("/")
    return tuple(
        option.device_class_name
        for request in (spec.devices.requests if spec else ())
        for option in request.alternatives
        if (request.name, option.name) == (request_name, alternative)
    )


def beyond_request(charge: Resources, ask: Ask, served: Collection[str]) -> dict[str, int]:
    """For the claim that serves a pod's extended resources. Those are charged already, as part of the pod's size."""
    rest = {name: amount - ask.resources.get(name, 0) * (name in served) for name, amount in charge.items()}
    return {name: amount for name, amount in rest.items() if amount > 0}


def least_charge_of(spec: ClaimSpec | None, inventory: Inventory) -> dict[str, int]:
    """What the claim costs whichever alternatives and devices are chosen."""
    total: dict[str, int] = {}
    for request in spec.devices.requests if spec else ():
        add_into(total, least_of([_least(option, inventory) for option in request.alternatives] or [{}]))
    return total


def _least(option: Alternative, inventory: Inventory) -> dict[str, int]:
    count = 0 if option.admin_access else 1 if option.allocation_mode == "All" else max(0, option.count)
    return {name: amount * count for name, amount in inventory.least_charge(option.device_class_name).items()}


def quota_left(
    ask: Ask, allocated: Collection[Claim], shared: Collection[Claim], headroom: Resources, inventory: Inventory
) -> dict[str, int]:
    """What the pod's quotas leave for new devices, beside its `allocated` claims. Negative if those do not fit.

    A claim is charged to one of its users, and any other may come to inherit it. So each of the `shared` claims, which
    have users in several accounts, also counts against the maximum of those accounts that do not pay for it.
    """
    left = {resource: amount for resource, amount in headroom.items() if "/" in resource}
    if not (left and (allocated or shared)):
        return left
    unpaid = _total((claim for claim in allocated if not claim.payer), inventory)
    left = {resource: amount - unpaid.get(resource, 0) for resource, amount in left.items()}
    for account in ask.app.accounts if ask.app else ():
        if capped := [resource for resource in left if resource in account.max]:
            used = [claim for claim in shared if account in claim.accounts()]
            joined = _total((claim for claim in used if account not in claim.payer_accounts()), inventory)
            joining = _total((claim for claim in allocated if account not in claim.accounts()), inventory)
            for resource in capped:
                free = max(0, account.remaining(resource) - joined.get(resource, 0))
                left[resource] = min(left[resource], free - joining.get(resource, 0))
    return left


def quota_cause(resource: str, hints: tuple[Hint, ...]) -> Cause:
    return Cause(DEVICE_QUOTA, resource, hints, quota=True)


def _total(claims: Iterable[Claim], inventory: Inventory) -> dict[str, int]:
    total: dict[str, int] = {}
    for claim in claims:
        add_into(total, charge_of(claim, inventory))
    return total


def is_exclusive_to_another_pod(claim: Claim, ask: Ask, inventory: Inventory) -> bool:
    """Devices that are the node's own CPU or memory belong to one pod."""
    return bool(claim.placed or any(uid != ask.key for uid in claim.reserved)) and any(
        use.mapping
        for device, _ in _using(claim.held, inventory)
        for use in device.spec.node_allocatable_resources.values()
    )


def with_overhead(
    grant: DeviceGrant, ask: Ask, node: Node, headroom: Resources, inventory: Inventory
) -> DeviceGrant | Cause:
    """The grant with what its devices take of the node, or why that does not fit."""
    allocations = {claim.name: claim.allocation for claim in grant.claims}
    if grant.extended:
        allocations[""] = grant.extended.allocation
    uses: list[NodeUse] = []
    total: dict[str, int] = {}
    for name, allocation in allocations.items():
        if devices := list(_using(allocation, inventory)):
            uses += _add_up(name, devices, _containers(ask, grant, name), total)
    if not uses:
        return grant
    overhead = {}
    for resource, amount in from_nanos(total).items():
        spare, needed = ask.rules.pod_level_spare.get(resource), ask.resources.get(resource, 0) + amount
        about = f"{kubernetes_name(resource)} for the pod and its devices"
        if spare is not None:
            if amount > spare:
                return Cause(
                    "insufficient-resource",
                    f"too small a pod-level request of {about}",
                    (DEVICES_CHANGED, CAPACITY_FREED),
                )
        elif needed > headroom.get(resource, needed):
            return quota_cause(resource, (DEVICES_CHANGED,))
        elif needed > node.free(resource):
            return Cause("insufficient-resource", f"insufficient {about}", (DEVICES_CHANGED, CAPACITY_FREED))
        else:
            overhead[resource] = amount
    return replace(grant, node_uses=tuple(uses), overhead=overhead)


def _using(allocation: Allocation | None, inventory: Inventory) -> Iterator[tuple[Device, DeviceResult]]:
    for result in held_results(allocation):
        for device in inventory.find(DeviceId.of(result))[:1]:
            if device.node_uses:
                yield device, result


def _containers(ask: Ask, grant: DeviceGrant, claim: str) -> int:
    if grant.extended and not claim:
        return len({mapping.container_name for mapping in grant.extended.request_mappings})
    return sum([ask.rules.claim_containers.get(entry.name, 1) for entry in ask.claims if entry.claim == claim]) or 1


def _add_up(
    claim: str, devices: list[tuple[Device, DeviceResult]], containers: int, total: dict[str, int]
) -> list[NodeUse]:
    """Also adds the claim's amounts to the total."""
    mapped, per_pod, per_container = Counter[str](), Counter[str](), Counter[str]()
    for device, result in devices:
        for resource, use in device.node_uses.items():
            mapped[resource] += device.mapped(resource, consumed_by(result))
            per_pod[resource] += use.per_pod
            per_container[resource] += use.per_container
    add_into(total, {name: mapped[name] + per_pod[name] + per_container[name] * containers for name in mapped})
    return [
        NodeUse(claim, name, spell(mapped[name]), spell(per_pod[name]), spell(per_container[name]))
        for name in sorted(mapped)
    ]
