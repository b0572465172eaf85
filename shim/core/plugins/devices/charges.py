"""What claims cost against quotas. Each allocated device, partition or share counts in every class that selects it."""

from collections.abc import Collection, Iterable

from shim.core.plugins.devices.claim import Claim
from shim.core.plugins.devices.device import DeviceId
from shim.core.plugins.devices.holdings import consumed_by, held_results
from shim.core.plugins.devices.inventory import Inventory, least_of
from shim.core.state.asks import Ask
from shim.model.devices import Alternative, ClaimSpec
from shim.model.resources import Resources, add_into


def charge_of(claim: Claim, inventory: Inventory) -> dict[str, int]:
    """A device that is not published counts as it last did, or else toward the class that it was requested by."""
    known, claim.charges = claim.charges, {}
    total: dict[str, int] = {}
    for result in held_results(claim.held):
        key = DeviceId.of(result), result.share_id
        if published := inventory.find(key[0]):
            known[key] = published[0].charge_for(consumed_by(result))
        elif key not in known:
            known[key] = inventory.classes.charge(_requested_class(claim.spec, result.request), consumed_by(result))
        claim.charges[key] = known[key]
        add_into(total, known[key])
    return total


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
                free = max(0, account.room(resource) - joined.get(resource, 0))
                left[resource] = min(left[resource], free - joining.get(resource, 0))
    return left


def _total(claims: Iterable[Claim], inventory: Inventory) -> dict[str, int]:
    total: dict[str, int] = {}
    for claim in claims:
        add_into(total, charge_of(claim, inventory))
    return total
