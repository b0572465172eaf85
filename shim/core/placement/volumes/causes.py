"""How a refusal names its claim."""

from shim.core.placement.volumes import topics
from shim.core.verdicts import Cause
from shim.core.wakes import Topic


def claim_cause(code: str, key: str, text: str, *waits: Topic) -> Cause:
    """Any change to the claim itself might help, besides `waits`."""
    name = key.rpartition("/")[2]
    return Cause(code, text, (topics.changed("PersistentVolumeClaim", key), *waits), subject=f"volume claim {name}")
