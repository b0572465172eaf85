"""What the meter has measured, for the one client that stores it."""

from shim.core.machine import Core
from shim.core.simulation.query import Records
from shim.model.usage import USAGE_QUERY, Checkpoint, Receipt


def readings(core: Core, registration: str = "", serial: int = 0) -> Records:
    """Each `Reading`, and then a `Receipt`. The arguments are those of the last receipt that the client got."""
    meter, partition = core.meter, core.partition
    if meter is None:
        return
    if (registration, serial) == (core.registration, meter.serial):
        meter.unacknowledged.clear()
    serial = meter.serial = meter.serial + 1
    for app in meter.apps():
        meter.close(app)
        yield None
    until, averages = partition.timers.now, []
    meter.unacknowledged += meter.closed
    meter.closed.clear()
    yield from list(meter.unacknowledged)
    for average in partition.recent_usage.averages():
        averages.append(average)
        yield None
    yield Receipt(core.registration, serial, Checkpoint(until, averages))


VIEWS = {USAGE_QUERY: readings}
