"""Values as YuniKorn's REST API spells them."""

from shim.core.simulation.query import Record
from shim.core.state.queues import INT32_MAX
from shim.model.resources import Resources


def omit_empty(**fields: object) -> Record:
    """Without the empty fields, like Go's `omitempty`."""
    return {name: value for name, value in fields.items() if value}


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1000


def percentages(used: Resources, capacity: Resources) -> dict[str, int]:
    return {
        name: min(INT32_MAX, used[name] * 100 // amount) if amount else 100
        for name, amount in capacity.items()
        if name in used
    }


def go_duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{seconds * 1000:g}ms"
    minutes, rest = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    return (f"{hours}h" if hours else "") + (f"{minutes}m" if hours or minutes else "") + f"{rest:g}s"
