"""How much of a node's free devices the usual pods could use, and how much of that a placement takes away.

This extends fragmentation gradient descent (Weng et al., USENIX ATC 2023). There a shape can use all the devices that
suit it if one such pod fits the node. Here it can use only as many as the node's CPU and memory would feed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shim.core.plugins.packing.supply import Floats, Offers
from shim.core.plugins.packing.workload import Shape
from shim.core.state.nodes import Mask

# Devices that one pod could reach but not all be fed still count for this much, as smaller pods may come for them.
_UNFED_WEIGHT = 0.25
# Multiples of its inverse add up exactly, so no result depends on the order of a sum or on the rest of its batch.
_GRAIN = 2.0**30


class NodeRows(NamedTuple):
    offers: Offers  # for the measure's requests
    left: Floats
    free: Floats  # of the measure's resources
    allowed: Mask  # whether each shape may use the node


class Measure:
    """Arrays are by node, then by request or shape, then by device."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.requests = list(dict.fromkeys(request for shape in shapes for request in shape.requests))
        self.resources = list(dict.fromkeys(name for shape in shapes for name in shape.resources))
        self._sizes = np.array([[shape.resources.get(name, 0) for shape in shapes] for name in self.resources])
        # A term is one request of one shape.
        terms = [(number, request) for number, shape in enumerate(shapes) for request in shape.requests]
        self._shape = np.array([number for number, _ in terms])
        self._request = np.array([self.requests.index(request) for _, request in terms])
        self._first_terms = np.unique(self._shape, return_index=True)[1]
        self._weights = np.array([shapes[number].weight for number, _ in terms])

    def usable(self, nodes: NodeRows) -> Floats:
        """By node, in the unit of `left`: the mean over the shapes of what each could use."""
        offers = nodes.offers
        amount, allocations, starts = (each[:, self._request] for each in _capacity(offers, nodes.left[:, None, :]))
        wanted = offers.wanted[:, self._request, 0]
        pods = self._pods(nodes, allocations / wanted)
        fed = np.clip((pods - 1) * wanted + 1, 0, starts)
        pod_size = wanted * amount / np.maximum(allocations, 1)
        usable: Floats = (self._weights * pod_size * (fed + _UNFED_WEIGHT * starts * (pods >= 1))).sum(axis=1)
        return usable

    def reach(self, nodes: NodeRows, capacity: Floats, counted: Mask) -> tuple[Floats, Floats]:
        """Of the `counted` devices: the most that any one shape could use of each, and could feed on each node.

        Nothing limits a node that no shape would fit even if its whole `capacity` were free.
        """
        offers, left = Offers(*(field[:, self._request] for field in nodes.offers)), nodes.left[:, None, :]
        wanted = offers.wanted[..., 0]
        size = wanted * (offers.need * (offers.most > 0) * counted[:, None, :]).max(axis=-1)
        unlimited = np.full_like(size, np.inf)
        suits = (size > 0) & (self._pods(nodes._replace(free=capacity), unlimited) >= 1)
        fed = np.multiply(self._pods(nodes, unlimited), size, out=np.zeros_like(size), where=suits)

        fitting = np.minimum(np.floor(left / offers.need), offers.most)
        fitting *= _around(offers, fitting) >= offers.wanted
        allocations = fitting.sum(axis=-1)
        # Shapes mix, so the odd devices that one of them would leave over are not lost.
        used = np.minimum(np.floor(self._pods(nodes, np.where(allocations, np.inf, 0))) * wanted, allocations)
        usable = (left * (fitting > 0) * (used / np.maximum(allocations, 1))[..., None]).max(axis=1)
        known = suits.any(axis=1)
        return np.where(known[:, None], usable, nodes.left) * counted, np.where(known, fed.max(axis=1), np.inf)

    def _pods(self, nodes: NodeRows, by_devices: Floats) -> Floats:
        """For each term, how many pods of its shape the node has the devices and the other resources for."""
        pods = np.where(nodes.allowed, np.minimum.reduceat(by_devices, self._first_terms, axis=1), 0)
        for available, sizes in zip(nodes.free.T, self._sizes, strict=True):
            np.minimum(pods, available[:, None] / np.maximum(sizes, 1e-9), out=pods, where=sizes > 0)
        return pods[:, self._shape]


def after(offer: Offers, left: Floats) -> Floats:
    """What is left once a request has taken the fullest devices of the fullest island, as the device search does."""
    fitting = np.minimum(np.floor(left / offer.need), offer.most)
    around = _around(offer, fitting)
    order = np.lexsort((left, offer.island, around, around < offer.wanted))
    ranked = np.take_along_axis(fitting, order, axis=-1)
    taken = np.empty_like(left)
    np.put_along_axis(taken, order, np.clip(offer.wanted - ranked.cumsum(axis=-1) + ranked, 0, ranked), axis=-1)
    return left - taken * offer.need


def _capacity(offers: Offers, left: Floats) -> tuple[Floats, Floats, Floats]:
    """For each request: the amount that it could use, as how many allocations, and its `starts`.

    Among n free devices a request for k has n - k + 1 starts. That grows faster on an emptier node, so breaking a
    large block always costs more than finishing a small one, and pods of whole devices are placed by best fit.
    """
    usable = np.minimum(left, offers.most * offers.need) * (left >= offers.need)
    allocations = np.floor(usable / offers.need * _GRAIN) / _GRAIN
    whole, amount, total = _by_island(offers, np.floor(allocations), usable, allocations)
    wanted = offers.wanted[..., :1]
    enough = whole >= wanted
    return _total(amount * enough), _total(total * enough), _total((total - wanted + 1) * enough)


def _around(offers: Offers, values: Floats) -> Floats:
    """For each device, the sum over its island."""
    return np.take_along_axis(_by_island(offers, values)[0], offers.island.astype(np.intp), axis=-1)


def _by_island(offers: Offers, *arrays: Floats) -> list[Floats]:
    """Sums each over the last axis, which then goes by island."""
    islands, (*outer, width) = int(offers.island.max()) + 1, arrays[0].shape
    if islands == 1:
        return [_total(values)[..., None] for values in arrays]
    rows = arrays[0].size // width
    bins = (offers.island.reshape(rows, width).astype(np.intp) + islands * np.arange(rows)[:, None]).ravel()
    sums = (np.bincount(bins, values.ravel(), rows * islands) for values in arrays)
    return [each.astype(np.float64, copy=False).reshape(*outer, islands) for each in sums]


def _total(values: Floats) -> Floats:
    """Over the last axis. It is short, and `sum` is slow on those."""
    total: Floats = np.einsum("...i->...", values)
    return total
