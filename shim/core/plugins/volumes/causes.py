"""How a refusal names its claim."""

from shim.core.plugins.volumes import hints as hints
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import Hint


def claim_cause(code: str, key: str, text: str, *waits: Hint) -> Cause:
    """Any change to the claim itself might help, besides `waits`."""
    name = key.rpartition("/")[2]
    return Cause(code, text, (hints.changed("PersistentVolumeClaim", key), *waits), subject=f"volume claim {name}")
