"""What a waiting pod asks of devices, how many match, and who holds them."""

import heapq
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from shim.core.partition import Partition
from shim.core.plugins.devices.claims import Claim, overlapping
from shim.core.plugins.devices.index import DeviceList
from shim.core.plugins.devices.plugin import Devices
from shim.core.plugins.devices.pools import Device, positions
from shim.core.plugins.devices.requests import Option
from shim.core.simulation.explain.records import MAX_LISTED, holder
from shim.core.simulation.query import Record
from shim.core.state.asks import Ask
from shim.core.state.nodes import Mask, Node
from shim.model.selectors import tolerated

NODES_SHOWN = 3


@dataclass
class _Tally:
    device_lists: dict[DeviceList, int] = field(default_factory=dict)  # how many of the matches in each are free
    matching: int = 0
    nearest: list[tuple[int, Node]] = field(default_factory=list)  # with minus the number that is free there


class Matches:
    """Only the nodes `among` are looked at: those that no earlier plugin removed."""

    def __init__(self, partition: Partition, ask: Ask, among: Mask) -> None:
        self._devices, self._ask = partition.framework.devices, ask
        self._tallies: dict[Option, _Tally] = {}
        self._nodes = 0
        self._partition = partition
        if self._devices.applies_to(ask):
            self._count([partition.nodes.at(index) for index in np.flatnonzero(among).tolist()])

    def freest(self) -> list[Node]:
        """For each request, the node with the most free matches."""
        return [node for tally in self._tallies.values() for _, node in _best(tally)[:1]]

    def records(self) -> list[Record]:
        entries = self._devices.store.entries(self._ask) if self._tallies else []
        open_claims = [claim for claim in dict.fromkeys(entries) if claim and not claim.held]
        of_claims: list[Record] = [
            {
                "claim": open_claims[option.claim].name if option.claim < len(open_claims) else "",
                "request": option.name,
                "deviceClass": option.spec.device_class_name,
                "count": None if option.takes_all else option.spec.count,
                "selectors": [each.cel.expression for each in option.spec.selectors if each.cel],
                "nodes": self._nodes,
                "matching": tally.matching,
                "free": sum(tally.device_lists.values()),
                "holders": self._holders(option, [node for _, node in _best(tally)]),
            }
            for option, tally in self._tallies.items()
        ]
        extended = (self._of_device_plugin(name) for name in self._ask.resources if "/" in name)
        return [*of_claims, *filter(None, extended)]

    def _of_device_plugin(self, resource: str) -> Record | None:
        """An extended resource has only counts, so its holders are pods and name no devices."""
        nodes = self._partition.nodes
        indexes = np.flatnonzero(self._partition.framework.could_ever(self._ask) & nodes.offering(resource))
        indexes = indexes if len(indexes) else np.flatnonzero(nodes.present & nodes.offering(resource))
        if not len(indexes) and self._tallies:
            return None
        free = nodes.free(resource)[indexes].clip(0)
        freest = [nodes.at(index) for index in indexes[np.argsort(-free, kind="stable")[:NODES_SHOWN]].tolist()]
        holders = [
            {
                "node": node.name,
                "devices": [],
                "count": ask.resources[resource],
                "claim": "",
                "pods": [f"reserved for {ask!r}" if ask.reservation else repr(ask)],
            }
            for node in freest
            for ask in node.asks.values()
            if ask.resources.get(resource)
        ]
        return {
            "claim": "",
            "request": resource,
            "deviceClass": "",
            "count": self._ask.resources[resource],
            "selectors": [],
            "nodes": len(indexes),
            "matching": int(nodes.size(resource)[indexes].sum()),
            "free": int(free.sum()),
            "holders": holders[:MAX_LISTED],
        }

    def _count(self, nodes: list[Node]) -> None:
        """Nodes whose device plugin serves an extended resource have another demand, and are left out."""
        wanted = self._devices.serves(self._ask)
        nodes = [node for node in nodes if not any(name in node.capacity for name in wanted)] if wanted else nodes
        search = self._devices.search(self._ask, nodes[0]) if nodes else None
        if search is None:
            return
        self._nodes = len(nodes)
        self._tallies = {option: _Tally() for option in search.demand.options}
        for node in nodes:
            node_devices = search.node_devices(node)
            for number, (option, tally) in enumerate(self._tallies.items() if node_devices.device_lists else ()):
                free = 0
                for device_list, offers in zip(node_devices.device_lists, node_devices.offers, strict=True):
                    if device_list not in tally.device_lists:
                        selected = offers[number].selected
                        tally.matching += selected.bit_count()
                        tally.device_lists[device_list] = _count_free(device_list, selected, option)
                    free += tally.device_lists[device_list]
                tally.nearest.append((-free, node))

    def _holders(self, option: Option, nodes: list[Node]) -> list[Record]:
        held: dict[Claim, tuple[Node, dict[str, None]]] = {}
        for node in nodes:
            for device in matching_devices(self._devices, self._ask, node, option):
                for rival in overlapping(device):
                    for claim in self._devices.store.holdings.holders(rival.id):
                        held.setdefault(claim, (node, {}))[1][rival.id.name] = None
        return [holder(claim, node, list(names)) for claim, (node, names) in held.items()][:MAX_LISTED]


def matching_devices(devices: Devices, ask: Ask, node: Node, option: Option) -> list[Device]:
    search = devices.search(ask, node)
    if search is None or option not in search.demand.options:
        return []
    node_devices = search.node_devices(node)
    reached = node_devices.devices
    return [reached[at] for at in positions(node_devices.offer(search.demand.options.index(option)).selected)]


def is_free(device: Device) -> bool:
    return not (device.taken or (device.draws and device.overlapped))


def _count_free(device_list: DeviceList, selected: int, option: Option) -> int:
    return sum(
        [
            is_free(device) and _tolerates(option, device)
            for at, device in enumerate(device_list.devices)
            if selected >> at & 1
        ]
    )


def _tolerates(option: Option, device: Device) -> bool:
    return all(tolerated(taint, option.spec.tolerations) for taint in device.taints)


def _best(tally: _Tally) -> list[tuple[int, Node]]:
    return heapq.nsmallest(NODES_SHOWN, tally.nearest, key=itemgetter(0))
