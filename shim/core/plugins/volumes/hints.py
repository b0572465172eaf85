"""The requeue hints for changes to storage, and the causes that name a volume claim."""

from shim.core.state.diagnosis import Cause
from shim.core.state.hints import Hint


def changed(kind: str, key: str) -> Hint:
    """The object was added, changed or removed. For a claim, a decision that is not written yet counts too."""
    return ("storage object", kind, key)


def claim_unused(key: str) -> Hint:
    return ("volume claim unused", key)


def volume_freed(class_name: str) -> Hint:
    return ("volume freed", class_name)


def capacity_grown(class_name: str) -> Hint:
    return ("storage capacity grown", class_name)


def slot_freed(driver: str) -> Hint:
    return ("attach slot freed", driver)


def disk_attached(driver: str, handle: str) -> Hint:
    return ("disk attached", driver, handle)


def disk_released(name: str) -> Hint:
    return ("disk released", name)


NODE_DRIVERS: Hint = "the CSI drivers of a node changed"


def claim_cause(code: str, key: str, text: str, *waits: Hint) -> Cause:
    """Any change to the claim itself might help, besides `waits`."""
    name = key.rpartition("/")[2]
    return Cause(code, text, (changed("PersistentVolumeClaim", key), *waits), subject=f"volume claim {name}")
