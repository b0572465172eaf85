"""What the core adds to one page of the dashboard. Each record is a name and its value; unknown names have none."""

from collections import Counter

from shim.core.machine import Core
from shim.core.plugins.devices.reports import device_record, device_state, devices_at
from shim.core.simulation.query import Records
from shim.core.views.devices import device_item

MAX_DEVICES = 128


def device_maps(core: Core, names: list[str]) -> Records:
    """The devices that each node reaches, who holds them, and what else is reserved there."""
    store = core.partition.framework.devices.store
    for name in names:
        if node := core.partition.nodes.by_name.get(name):
            devices = list(devices_at(store, node))
            items = [device_item(device_record(store, *each)) | {"nodes": None} for each in devices[:MAX_DEVICES]]
            states = Counter(device_state(store, *each) for each in devices)
            yield name, {"total": len(devices), "states": states, "items": items, "reserved": node.reserved}


def queue_paths(core: Core) -> Records:
    yield list(core.partition.queues.by_path)


def app_queues(core: Core, names: list[str]) -> Records:
    for name in names:
        if app := core.partition.apps.active.get(name):
            yield name, app.queue.path


VIEWS = {"device-maps": device_maps, "app-queues": app_queues, "queue-paths": queue_paths}
