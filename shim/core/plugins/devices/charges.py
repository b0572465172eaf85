"""What claims cost against quotas: each allocated device, partition or share is one in every class that selects it."""

from shim.core.plugins.devices.claim import Claim
from shim.core.plugins.devices.demand import Demand, Option
from shim.core.plugins.devices.device import DeviceId
from shim.core.plugins.devices.holdings import held_results
from shim.core.plugins.devices.inventory import Inventory
from shim.core.plugins.devices.problem import Caps
from shim.model.devices import ClaimSpec
from shim.model.resources import DEVICES_SUFFIX, Resources, add_into


def charge_of(claim: Claim, inventory: Inventory) -> dict[str, int]:
    """A device that is not published counts as it last did, or else toward the class that it was requested by."""
    known, claim.charged_classes = claim.charged_classes, {}
    total: dict[str, int] = {}
    for result in held_results(claim.held):
        name = DeviceId.of(result)
        if published := inventory.find(name):
            known[name] = published[0].classes
        claim.charged_classes[name] = known[name] if name in known else _requested_class(claim.spec, result.request)
        add_into(total, {device_class + DEVICES_SUFFIX: 1 for device_class in claim.charged_classes[name]})
    return total


def _requested_class(spec: ClaimSpec | None, name: str) -> tuple[str, ...]:
    request_name, _, alternative = name.partition("/")
    return tuple(
        option.device_class_name
        for request in (spec.devices.requests if spec else ())
        for option in (request.exactly, *request.first_available)
        if option and (request.name, option.name) == (request_name, alternative)
    )


def least_charge_of(demand: Demand, inventory: Inventory) -> dict[str, int]:
    """What the demand costs whichever alternatives and devices are chosen."""
    total: dict[str, int] = {}
    for request in demand.requests:
        charges = [_least(option, inventory) for option in request]
        add_into(total, {resource: min(charge.get(resource, 0) for charge in charges) for resource in charges[0]})
    return total


def _least(option: Option, inventory: Inventory) -> dict[str, int]:
    classes = [] if option.spec.admin_access else inventory.covering(option.spec.device_class_name)
    return {name + DEVICES_SUFFIX: option.least for name in classes}


def device_room(headroom: Resources) -> dict[str, int]:
    return {resource: room for resource, room in headroom.items() if resource.endswith(DEVICES_SUFFIX)}


def caps_on(demand: Demand, room: Resources) -> Caps:
    """The quotas that the demand could run into."""
    tight = ((resource, left) for resource, left in room.items() if left < demand.most_devices)
    return tuple(sorted((resource.removesuffix(DEVICES_SUFFIX), left) for resource, left in tight))
