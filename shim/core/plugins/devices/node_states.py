"""Which nodes are in the same state as far as devices go, for all the demands that read the same attributes.

Nodes that reach the same device lists form a node set. Sets with equal signatures and equal use are in the same state,
so a new demand costs as much as there are states, however many devices there are. Each set has a second state, for the
demands whose string literals name none of its devices. A selector on `uuid` thus costs only the nodes that it names.
"""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.devices.index import DeviceIndex, DeviceList
from shim.core.plugins.devices.problem import relations
from shim.core.plugins.devices.requests import Demand
from shim.core.state.nodes import Mask, Node, NodeTable

_SPARE_STATES = 4096
_NAMED, _UNNAMED = 0, 1


class Projection(NamedTuple):
    """All that a demand can tell devices apart by, beyond the shape of their device list."""

    classes: tuple[str, ...]
    selected_by: tuple[str, ...] | None  # the attributes that its selectors read; none if that could be any
    compared: tuple[str, ...]  # of those, the ones that are only compared with literals
    constrained_by: tuple[str, ...]

    @classmethod
    def of(cls, demand: Demand) -> "Projection":
        reads = demand.reads or {}
        names = tuple(sorted(reads))
        compared = tuple(name for name in names if reads[name] is not None)
        return cls(demand.class_names, None if demand.reads is None else names, compared, demand.attributes)

    def strings(self, device_list: DeviceList) -> frozenset[str]:
        """Its values of the compared attributes."""
        values = [device.view.attributes.get(name) for device in device_list.devices for name in self.compared]
        return frozenset([value for value in values if isinstance(value, str)])

    def signature(self, device_list: DeviceList, *, unnamed: bool = False) -> Hashable | None:
        """Equal for device lists that make the same offers. None for one that can make none.

        If no literal of the demand is among its `strings`, then it is `unnamed`, and their values do not matter.
        """
        if device_list.unusable_pools:
            return device_list
        errors = tuple([device.class_errors.get(name) for device in device_list.devices for name in self.classes])
        if not (any(errors) or any(name in device.classes for device in device_list.devices for name in self.classes)):
            return None
        views = [device.view for device in device_list.devices]
        if self.selected_by is None:
            return device_list.shape, errors, *[view.fingerprint for view in views]
        blanked = self.compared if unnamed else ()
        values = [
            ... if isinstance(value := view.attributes.get(name), str) and name in blanked else value
            for view in views
            for name in self.selected_by
        ]
        # As text, because Python takes True for 1.
        return device_list.shape, errors, repr(values)


class _Signature(NamedTuple):
    """Of a device list or a node set."""

    named: int = 0
    unnamed: int = 0
    strings: frozenset[str] = frozenset()

    def is_named(self, literals: Collection[str]) -> bool:
        return not self.strings.isdisjoint(literals)


class _NodeSet(NamedTuple):
    device_lists: tuple[DeviceList, ...]
    signature: _Signature


class NodeStates:
    """Its numbers are good for one `generation`."""

    def __init__(self, projection: Projection, nodes: NodeTable, device_index: DeviceIndex) -> None:
        self._projection, self._nodes, self._device_index = projection, nodes, device_index
        self.generation = self._used_version = 0
        self._start_over()

    @property
    def state_count(self) -> int:
        return len(self._states)

    @property
    def version(self) -> Hashable:
        """It changes when a node may have got other devices."""
        return self.generation, self._nodes.described.version, self._device_index.replaced.version

    def unlocated(self) -> Mask:
        self.follow()
        return self._nodes.present & ~self._located

    def states(self, among: Mask, literals: Collection[str]) -> NDArray[np.intp]:
        """By node index, and good only for the nodes that were asked about."""
        self.follow()
        for index in (among & ~self._located).nonzero()[0].tolist():
            self._node_set_number(self._nodes.at(index))
        for number in dict.fromkeys(self._node_set_of[among & ~self._known.take(self._node_set_of)].tolist()):
            self._note_state(number)
        state_of: NDArray[np.intp] = self._state_of[_NAMED]
        if self._projection.compared:
            named = np.zeros(len(self._signature_numbers), np.bool_)
            named[[signature for text in literals for signature in self._signatures_with.get(text, ())]] = True
            state_of = np.where(named.take(self._signature_of), state_of, self._state_of[_UNNAMED])
        return state_of.take(self._node_set_of)

    def state(self, node: Node, literals: Collection[str]) -> int:
        self.follow()
        if not self._known[number := self._node_set_number(node)]:
            self._note_state(number)
        return int(self._state_of[_NAMED if self._node_sets[number].signature.is_named(literals) else _UNNAMED, number])

    def current_states(self) -> set[int]:
        """Of those that were asked for, the ones that some node set is still in."""
        return set(self._state_of[:, self._known].ravel().tolist())

    def device_lists(self, node: Node, literals: Collection[str]) -> dict[DeviceList, int]:
        """Those that could make an offer there, each with the number of its signature. Call `follow` first."""
        number = self._node_set_number(node)
        own = [(each, self._signatures[each]) for each in self._node_sets[number].device_lists]
        return {each: signature.named if signature.is_named(literals) else signature.unnamed for each, signature in own}

    def follow(self) -> None:
        size, used = len(self._nodes.slots), self._device_index.used
        # What no node has any more is dropped all at once.
        worn = len(self._node_sets) > 2 * size or len(self._signatures) > 3 * len(self._device_index) + 8
        if worn or size != len(self._node_set_of) or len(self._states) > 3 * size + _SPARE_STATES:
            self._start_over()
        for log, version in self._versions.items():
            if log.version != version:
                self._located[log.since(version)] = False
                self._versions[log] = log.version
        if used.version != self._used_version:
            for bucket in used.since(self._used_version):
                for number in self._node_sets_by_bucket.get(bucket, ()):
                    self._known[number] = False
            self._used_version = used.version

    def _start_over(self) -> None:
        size = len(self._nodes.slots)
        self.generation += 1
        self._versions = {log: log.version for log in (self._nodes.described, self._device_index.replaced)}
        self._used_version = self._device_index.used.version
        self._node_set_of: NDArray[np.intp] = np.zeros(size, np.intp)
        self._located: Mask = np.zeros(size, np.bool_)
        self._state_of = np.zeros((2, 3 * size + 1), np.intp)  # by node set, as are the next two
        self._signature_of = np.zeros(3 * size + 1, np.intp)
        self._known: Mask = np.zeros(3 * size + 1, np.bool_)
        self._signatures: dict[DeviceList, _Signature] = {}
        self._signatures_with: dict[str, dict[int, None]] = {}  # those of the node sets that have each string
        self._signature_numbers: dict[Hashable, int] = {None: 0}  # of device lists and of node sets
        self._node_sets: list[_NodeSet] = [_NodeSet((), _Signature())]
        self._numbers: dict[tuple[tuple[DeviceList, ...], bool], int] = {((), False): 0}
        self._node_sets_by_bucket: dict[int, list[int]] = {}
        self._states: dict[Hashable, int] = {(0,): 0}

    def _node_set_number(self, node: Node) -> int:
        if not self._located[node.index]:
            self._node_set_of[node.index], self._located[node.index] = self._locate(node), True
        return int(self._node_set_of[node.index])

    def _locate(self, node: Node) -> int:
        device_lists = tuple(
            [bucket.device_list for bucket in self._device_index.at(node) if self._signature(bucket.device_list).named]
        )
        barred = any(device_list.barred_on(node) for device_list in device_lists)
        number = self._numbers.setdefault((device_lists, barred), len(self._node_sets))
        if number == len(self._node_sets):
            signatures = list(map(self._signature, device_lists))
            related = barred, relations(device_lists, self._projection.constrained_by)
            signature = _Signature(
                self._numbered((tuple([each.named for each in signatures]), related)),
                self._numbered((tuple([each.unnamed for each in signatures]), related)),
                frozenset().union(*[each.strings for each in signatures]),
            )
            self._node_sets.append(_NodeSet(device_lists, signature))
            self._signature_of[number] = signature.named
            for text in sorted(signature.strings):
                self._signatures_with.setdefault(text, {})[signature.named] = None
            for device_list in device_lists:
                self._node_sets_by_bucket.setdefault(device_list.bucket.number, []).append(number)
        return number

    def _signature(self, device_list: DeviceList) -> _Signature:
        if device_list not in self._signatures:
            named = self._numbered(self._projection.signature(device_list))
            strings = self._projection.strings(device_list)
            unnamed = self._numbered(self._projection.signature(device_list, unnamed=True)) if strings else named
            self._signatures[device_list] = _Signature(named, unnamed, strings)
        return self._signatures[device_list]

    def _numbered(self, signature: Hashable) -> int:
        return self._signature_numbers.setdefault(signature, len(self._signature_numbers))

    def _note_state(self, number: int) -> None:
        device_lists, (named, unnamed, _) = self._node_sets[number]
        usage, states = [device_list.usage for device_list in device_lists], self._states
        self._state_of[_NAMED, number] = state = states.setdefault((named, *usage), len(states))
        self._state_of[_UNNAMED, number] = (
            state if named == unnamed else states.setdefault((unnamed, *usage), len(states))
        )
        self._known[number] = True
