"""The changes to storage that a pod can wait on."""

from shim.core.wakes import Topic


def changed(kind: str, key: str) -> Topic:
    """The object came, went or changed. For a claim, so does a decision about it that is not written yet."""
    return ("storage object", kind, key)


def claim_unused(key: str) -> Topic:
    return ("volume claim unused", key)


def volume_freed(class_name: str) -> Topic:
    return ("volume freed", class_name)


def capacity_grown(class_name: str) -> Topic:
    return ("storage capacity grown", class_name)


def slot_freed(driver: str) -> Topic:
    return ("attach slot freed", driver)


def disk_attached(driver: str, handle: str) -> Topic:
    return ("disk attached", driver, handle)


def disk_released(name: str) -> Topic:
    return ("disk released", name)


MIGRATION: Topic = "plugins migrated to CSI"
