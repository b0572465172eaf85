"""What the next core needs to go on with a gang's timeouts. The client stores it where users can edit it."""

from typing import Literal

import msgspec

from shim.core.state.pod_groups import Gang
from shim.model.gangs import GangState

MAX_BYTES = 64 << 10


class Saved(msgspec.Struct, omit_defaults=True):
    version: Literal[1]
    waiting_since: float | None = None  # in seconds since the epoch
    broken_since: float | None = None
    given_up: dict[str, int] = {}  # members, by task group
    dissolved: bool = False


def save(gang: Gang) -> bytes:
    """Empty if there is nothing to keep."""
    given_up = {name: leaf.given_up for name, leaf in gang.subgroups.items() if leaf.given_up}
    state = Saved(1, gang.waiting_since, gang.broken_since, given_up, gang.state is GangState.DISSOLVED)
    if len(encoded := msgspec.json.encode(state)) > MAX_BYTES:
        encoded = msgspec.json.encode(msgspec.structs.replace(state, given_up={}))
    return b"" if state == Saved(1) else encoded


def restore(gang: Gang, saved: bytes, now: float) -> bool:
    """What cannot be read is ignored, and the rest is brought into range. True if the gang had been dissolved."""
    gang.saved = saved
    try:
        state = msgspec.json.decode(saved[:MAX_BYTES], type=Saved)
    except (ValueError, RecursionError):
        return False
    gang.waiting_since, gang.broken_since = (
        None if since is None else min(max(since, 0.0), now) for since in (state.waiting_since, state.broken_since)
    )
    for name, leaf in gang.subgroups.items():
        leaf.given_up = min(max(state.given_up.get(name, 0), 0), leaf.spec.min_member)
    return state.dissolved and not gang.must_be_whole
