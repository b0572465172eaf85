"""Binding conditions: what a driver must report about a device before its pod may be bound."""

from datetime import UTC, datetime

from shim.dispatch.steps import BindFailure
from shim.model.devices import DeviceCondition, DeviceResult, ResourceClaim


def time_left(claim: ResourceClaim, timeout: float, waited: float) -> float | None:
    """How much longer the devices may take, or None if they are ready. Raises BindFailure if they failed."""
    unmet = _unmet_condition(claim)
    if unmet is None:
        return None
    left = timeout - max(waited, _seconds_allocated(claim))
    if left <= 0:
        raise BindFailure(f"waited {timeout:g} s in vain for {unmet}")
    return left


def _unmet_condition(claim: ResourceClaim) -> str | None:
    """Describes the first condition that is not true yet. Raises BindFailure if any device has failed."""
    unmet: list[str] = []
    for result in claim.status.allocation.devices.results if claim.status.allocation else ():
        if not result.binding_conditions:
            continue
        device = f"device {result.device} of claim {claim.metadata.name}"
        true = _true_conditions(claim, result)
        for name in result.binding_failure_conditions:
            if name in true:
                raise BindFailure(f"{device} reports {name}: {true[name].message or 'no cause given'}")
        unmet += (f"{device} to report {name}" for name in result.binding_conditions if name not in true)
    return unmet[0] if unmet else None


def _seconds_allocated(claim: ResourceClaim) -> float:
    stamp = claim.status.allocation.allocation_timestamp if claim.status.allocation else None
    return (datetime.now(UTC) - stamp).total_seconds() if stamp else 0.0


def _true_conditions(claim: ResourceClaim, result: DeviceResult) -> dict[str, DeviceCondition]:
    return {
        condition.type: condition
        for status in claim.status.devices
        if (status.driver, status.pool, status.device) == (result.driver, result.pool, result.device)
        and status.share_id in ("", result.share_id)
        for condition in status.conditions
        if condition.status == "True"
    }
