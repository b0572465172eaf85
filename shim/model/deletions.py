"""Why a claim that was deleted is still there."""

from shim.model.devices import ResourceClaim
from shim.model.times import rfc3339


def deletion(claim: ResourceClaim | None) -> str:
    """Empty unless it is being deleted."""
    if claim is None or claim.metadata.deletion_timestamp is None:
        return ""
    users = ", ".join(f"{claim.metadata.namespace}/{user.name}" for user in claim.status.reserved_for[:3])
    since, finalizers = rfc3339(claim.metadata.deletion_timestamp.timestamp()), ", ".join(claim.metadata.finalizers)
    text = f"it has been terminating since {since}, with the finalizers {finalizers or '(none)'}"
    return f"{text}, and is still reserved for {users}" if users else text
