"""Each node's own devices as a row of numbers, whether they are whole, shared, partitioned or a device plugin's.

A column of the row is a physical device, or all the devices of one plugin resource. Amounts are in millionths of a
device. This is a model for comparing nodes: whether a pod fits, and what it gets, is for the device search to say.
"""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shim.cel import Evaluator
from shim.core.plugins.devices.classes import Selectors
from shim.core.plugins.devices.index import DeviceIndex, DeviceList
from shim.core.plugins.devices.node_states import Projection
from shim.core.plugins.devices.pools import Device, SharedCounter
from shim.core.plugins.devices.problem import relations
from shim.core.plugins.packing.requests import Request, is_accelerator_driver, is_accelerator_resource
from shim.core.state.columns import Column
from shim.core.state.nodes import ChangeLog, Node, NodeTable
from shim.model.devices import Alternative
from shim.model.quantity import QuantityError, nanos
from shim.model.selectors import tolerated
from shim.util.caches import LRU

ONE = 1_000_000
Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]

_MAX_PROJECTIONS = 64
_MAX_REQUESTS = 1024
_SPARE_SIGNATURES = 256
_MAX_EVALUATIONS = 64  # of a request's selectors, each on the devices of one node
_MANY = float(2**32)


class Offers(NamedTuple):
    """What nodes have for a request, whatever is in use. The last axis is the device's."""

    need: Floats  # what one allocation takes of the device
    most: Floats  # how many allocations it can give; 0 if it does not suit
    island: Floats  # equal for devices that the request may combine
    wanted: Floats  # how many allocations the request needs; the same all along the axis


class _Unit(NamedTuple):
    """A physical device: one that is published, or the partitions of one set of counters."""

    devices: list[Device]
    counters: list[SharedCounter]

    def left(self) -> int:
        if self.counters:
            return math.ceil(ONE * sum(each.left / each.limit for each in self.counters) / len(self.counters))
        device = self.devices[0]
        if device.taken or not device.in_use:
            return 0 if device.taken else ONE
        shares = (-(-ONE * device.capacity_left(name) // whole) for name, whole in device.capacity.items() if whole)
        return min(shares, default=ONE)

    def need(self, device: Device, share: dict[str, int]) -> int:
        size = float(ONE)
        if self.counters:
            size *= sum(device.draws.get(each, 0) / each.limit for each in self.counters) / len(self.counters)
        if device.shareable:
            size *= max((share[name] / whole for name, whole in device.capacity.items() if whole), default=0)
        return max(1, int(size))


class _Hardware(NamedTuple):
    resources: tuple[str, ...] = ()  # of device plugins; their columns come first
    device_list: DeviceList | None = None
    units: Sequence[_Unit] = ()


class _Signatures:
    """Numbers the nodes so that those which a projection cannot tell apart are equal."""

    def __init__(self, projection: Projection, nodes: NodeTable, supply: "Supply") -> None:
        self.projection, self._nodes, self._supply = projection, nodes, supply
        self._counted = -1, 0
        self.numbers: dict[Hashable, int] = {}
        self.column = Column(nodes, np.intp, self._number, supply.replaced)
        self.offers: LRU[Request, dict[int, Floats]] = LRU(_MAX_REQUESTS)

    def count(self) -> int:
        """How many different ones the nodes have now."""
        if self._counted[0] != (version := self._supply.replaced.version):
            self._counted = version, len(np.unique(self.column.values()[self._nodes.present]))
        return self._counted[1]

    def _number(self, node: Node) -> int:
        resources, device_list, _ = self._supply.hardware[node.index]
        published = device_list and (
            self.projection.signature(device_list),
            relations((device_list,), self.projection.constrained_by),
        )
        return self.numbers.setdefault((resources, published), len(self.numbers))


class Supply:
    """Call `follow` before reading it."""

    def __init__(self, nodes: NodeTable, device_index: DeviceIndex, evaluator: Evaluator) -> None:
        self._nodes, self._device_index, self._evaluator = nodes, device_index, evaluator
        self.replaced = ChangeLog()  # a node's devices were replaced
        self.changed = ChangeLog()  # that, or what is left on it
        self.hardware: dict[int, _Hardware] = {}
        self.left: Floats = np.zeros((0, 1))  # by node and device
        self.accelerators: Floats = np.zeros((0, 1))  # how many each column of `left` stands for
        self.idle: Floats = np.zeros(0)  # by node: the accelerators that nothing uses
        self.total: Floats = np.zeros(0)  # by node: all its accelerators
        self._versions = dict.fromkeys((nodes.described, nodes.occupancy, device_index.replaced, device_index.used), 0)
        self._node_of_bucket: dict[int, int] = {}
        self._signatures: LRU[Projection, _Signatures] = LRU(_MAX_PROJECTIONS)
        self._projections: LRU[Request, Projection] = LRU(_MAX_REQUESTS)

    def exists(self) -> bool:
        """False, at almost no cost, in a cluster without devices."""
        return bool(len(self._device_index)) or any(map(is_accelerator_resource, self._nodes.capacity))

    def follow(self) -> None:
        nodes, device_index = self._nodes, self._device_index
        self._widen(0)
        replaced = dict.fromkeys((*self._since(nodes.described), *self._since(device_index.replaced)))
        for index in replaced:
            self._reload(index)
        used = (
            self._node_of_bucket[number] for number in self._since(device_index.used) if number in self._node_of_bucket
        )
        for index in dict.fromkeys((*replaced, *self._since(nodes.occupancy), *used)):
            self._recount(index)

    def signatures(self, request: Request) -> _Signatures:
        """Selectors that tell too many nodes apart, as those on `uuid` do, are left to the device search."""
        projection = self._projections.fetch(request, partial(_projection, request, self._evaluator))
        signatures = self._signatures_under(projection)
        selectors = sum([len(option.selectors) for option in request.alternatives])
        if selectors and selectors * signatures.count() > _MAX_EVALUATIONS:
            return self._signatures_under(projection._replace(selected_by=()))
        return signatures

    def _signatures_under(self, projection: Projection) -> _Signatures:
        signatures = self._signatures.get(projection)
        if signatures is None or len(signatures.numbers) > 2 * len(self._nodes.slots) + _SPARE_SIGNATURES:
            signatures = self._signatures[projection] = _Signatures(projection, self._nodes, self)
        return signatures

    def offers(self, request: Request, indexes: Indexes) -> Floats:
        """The fields of `Offers`, by node and device. Nodes that look alike are worked out once."""
        signatures = self.signatures(request)
        known = signatures.offers.fetch(request, dict)
        numbers, firsts, alike = np.unique(signatures.column.values()[indexes], return_index=True, return_inverse=True)
        evaluator = self._evaluator if signatures.projection == self._projections[request] else None
        rows = []
        for number, index in zip(numbers.tolist(), indexes[firsts].tolist(), strict=True):
            if number not in known:
                known[number] = _offer(request, self.hardware[index], self.left.shape[1], evaluator)
            rows.append(known[number])
        return np.stack(rows, axis=1)[:, alike]

    def _since(self, log: ChangeLog) -> list[int]:
        version, self._versions[log] = self._versions[log], log.version
        return log.since(version)

    def _widen(self, width: int) -> None:
        rows, columns = len(self._nodes.slots) - len(self.left), max(0, width - self.left.shape[1])
        if rows or columns:
            self.left = np.pad(self.left, ((0, rows), (0, columns)))
            self.accelerators = np.pad(self.accelerators, ((0, rows), (0, columns)))
            self.idle, self.total = np.pad(self.idle, (0, rows)), np.pad(self.total, (0, rows))
        if columns:
            self._signatures.clear()

    def _reload(self, index: int) -> None:
        node, counts = self._nodes.slots[index], []
        self.hardware[index] = _Hardware()
        if node:
            resources = tuple(sorted(filter(is_accelerator_resource, node.capacity)))
            device_list = next(
                (bucket.device_list for bucket in self._device_index.at(node) if bucket.reach == node.name), None
            )
            units = _units(device_list.devices) if device_list else []
            if device_list:
                self._node_of_bucket[device_list.bucket.number] = index
            self.hardware[index] = _Hardware(resources, device_list, units)
            counts = [node.capacity[name] for name in resources]
            counts += [is_accelerator_driver(unit.devices[0].id.driver) for unit in units]
        self._widen(len(counts))
        self.left[index] = self.accelerators[index] = 0
        self.accelerators[index, : len(counts)], self.total[index] = counts, sum(counts)
        self.replaced.touch(index)

    def _recount(self, index: int) -> None:
        node, (resources, _, units) = self._nodes.slots[index], self.hardware[index]
        left = [ONE * max(0, node.free(name)) for name in resources] if node else []
        left += [unit.left() for unit in units]
        self.left[index, : len(left)] = left
        counted = zip(left, self.accelerators[index].tolist(), strict=False)
        self.idle[index] = sum([amount // ONE for amount, accelerators in counted if accelerators])
        self.changed.touch(index)


def _units(devices: list[Device]) -> list[_Unit]:
    groups: dict[Hashable, list[Device]] = {}
    for device in devices:
        groups.setdefault(next(iter(device.draws)).group if device.draws else device, []).append(device)
    return [
        _Unit(members, [*{c: None for member in members for c in member.draws if c.group == group and c.limit > 0}])
        for group, members in groups.items()
    ]


def _projection(request: Request, evaluator: Evaluator) -> Projection:
    filters = [Selectors.compiled(option.selectors, evaluator) for option in request.alternatives]
    reads = [expression.attributes for each in filters for expression in each.expressions]
    names = tuple(sorted({name for read in reads for name in read or ()}))
    classes = tuple(dict.fromkeys(option.device_class_name for option in request.alternatives))
    return Projection(classes, None if None in reads else names, (), tuple(filter(None, [request.match_attribute])))


def _offer(request: Request, hardware: _Hardware, width: int, evaluator: Evaluator | None) -> Floats:
    """Without an evaluator, selectors are ignored."""
    table = np.zeros((len(Offers._fields), width))
    offer = Offers(*table)
    offer.need[:], offer.wanted[:] = ONE, request.count or 1
    if request.resource in hardware.resources:
        offer.most[hardware.resources.index(request.resource)] = _MANY
        return table
    for option in request.alternatives:
        suitable = _suitable(option, hardware.units, evaluator)
        found = sum(map(len, suitable))
        wanted = found if option.allocation_mode == "All" else option.count
        if not 0 < wanted <= found:
            continue
        offer.wanted[:] = wanted
        islands: dict[Hashable, int] = {}
        for column, needs in enumerate(suitable, len(hardware.resources)):
            if needs:
                device = min(needs, key=needs.__getitem__)
                # One request never gets the same device twice.
                offer.most[column] = _MANY if device.shareable and wanted == 1 else len(needs)
                offer.need[column] = needs[device]
                offer.island[column] = islands.setdefault(device.values(request.match_attribute), len(islands))
        break
    return table


def _suitable(option: Alternative, units: Sequence[_Unit], evaluator: Evaluator | None) -> list[dict[Device, int]]:
    """For each unit, the devices that could serve the alternative, with what each would take of it."""
    selectors = Selectors.compiled(option.selectors, evaluator) if evaluator else None
    try:
        amounts = {name: nanos(text) for name, text in option.capacity.requests.items()} if option.capacity else {}
    except QuantityError:
        return []
    return [
        {
            device: unit.need(device, share)
            for device in unit.devices
            if option.device_class_name in device.classes
            and (not selectors or selectors.evaluate(device) is True)
            and all(tolerated(taint, option.tolerations) for taint in device.taints)
            and (share := device.share(amounts)) is not None
        }
        for unit in units
    ]
