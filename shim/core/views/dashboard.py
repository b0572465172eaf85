"""What the core adds to one page of the dashboard. Each record is a name and its value; unknown names have none."""

from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.plugins.devices.device import Device
from shim.core.simulation.explain.matches import is_free
from shim.core.simulation.query import Record, Records

MAX_DEVICES = 128
MAX_NAMED = 5


def device_maps(core: Core, names: list[str]) -> Records:
    """The devices that each node reaches, and who holds them."""
    partition = core.partition
    for name in names:
        if node := partition.nodes.by_name.get(name):
            devices = partition.framework.devices.reached_from(node)
            items = [_device(partition, device) for device in devices[:MAX_DEVICES]]
            yield name, {"total": len(devices), "free": sum(_state(each) == "free" for each in devices), "items": items}


def app_queues(core: Core, names: list[str]) -> Records:
    for name in names:
        if app := core.partition.apps.active.get(name):
            yield name, app.queue.path


def _device(partition: Partition, device: Device) -> Record:
    driver, _, name = device.id
    claims = list(partition.framework.devices.book.holdings.holders(device.id))
    return {
        "name": name,
        "driver": driver,
        "state": _state(device),
        "taints": [str(taint) for taint in device.taints],
        "claims": [claim.key for claim in claims if claim.current][:MAX_NAMED],
        "pods": [repr(ask) for claim in claims for ask in claim.placed if not ask.reservation][:MAX_NAMED],
    }


def _state(device: Device) -> str:
    return "held" if device.in_use else "free" if is_free(device) else "overlapped"


VIEWS = {"device-maps": device_maps, "app-queues": app_queues}
