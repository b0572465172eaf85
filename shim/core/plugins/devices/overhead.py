"""What devices take of their node's own CPU, memory and the like, by their `nodeAllocatableResources`."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from shim.core.plugins.devices.causes import DEVICES_CHANGED, quota_cause
from shim.core.plugins.devices.claim import Claim
from shim.core.plugins.devices.device import Device, DeviceId
from shim.core.plugins.devices.holdings import consumed_by, held_results
from shim.core.plugins.devices.inventory import Inventory
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import ROOM
from shim.core.state.nodes import Node
from shim.model.devices import Allocation, DeviceGrant, DeviceResult, NodeUse
from shim.model.quantity import spell
from shim.model.resources import Resources, add_into, from_nanos, kubernetes_name


def is_anothers(claim: Claim, ask: Ask, inventory: Inventory) -> bool:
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
                    "insufficient-resource", f"too small a pod-level request of {about}", (DEVICES_CHANGED, ROOM)
                )
        elif needed > headroom.get(resource, needed):
            return quota_cause(resource, (DEVICES_CHANGED,))
        elif needed > node.free(resource):
            return Cause("insufficient-resource", f"insufficient {about}", (DEVICES_CHANGED, ROOM))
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
