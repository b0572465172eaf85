"""Devices grouped by the nodes that reach them."""

from collections.abc import Hashable
from functools import cached_property

import msgspec

from shim.core.plugins.devices.bits import mask_of
from shim.core.plugins.devices.device import Device, Reach
from shim.core.plugins.devices.pools import Pool, PoolState, Slice
from shim.core.state.hints import Hint, node_label
from shim.core.state.nodes import ChangeLog, Node, NodeTable
from shim.model.devices import OPTIONAL_OPERATIONS_FEATURE
from shim.model.resources import add_into

_VERY_MANY = 1 << 20


class Stock:
    """What is on a shelf. It is replaced whenever anything but the use of its devices changes."""

    def __init__(self, shelf: "Shelf") -> None:
        self.shelf = shelf
        parts = sorted(shelf.slices.items(), key=lambda entry: (entry[1].driver, entry[1].name, entry[0].name))
        self.devices = [
            device for part, pool in parts if pool.state == PoolState.READY for device in part.by_reach[shelf.reach]
        ]
        self.troubled: dict[Pool, list[Device]] = {}  # incomplete or invalid, with what it shows here
        for part, pool in parts:
            if pool.state != PoolState.READY:
                self.troubled.setdefault(pool, []).extend(part.by_reach[shelf.reach])
        self.partitioned = any(device.draws or device.groups for device in self.devices)
        self.skipping = mask_of(at for at, device in enumerate(self.devices) if device.skipped_operations)
        self._usage: Hashable = None

    @property
    def is_current(self) -> bool:
        return self.shelf.stock is self

    def barred_on(self, node: Node) -> int:
        """The devices that need a feature which the node lacks."""
        return self.skipping if self.skipping and OPTIONAL_OPERATIONS_FEATURE not in node.facts.features else 0

    @cached_property
    def counts(self) -> dict[str, int]:
        """The most that its devices could be charged."""
        total: dict[str, int] = {}
        for device in self.devices:
            add_into(total, device.charge, _VERY_MANY if device.shareable else 1)
        return total

    @cached_property
    def kin(self) -> dict[str, int]:
        """The devices of each driver."""
        masks: dict[str, int] = {}
        for position, device in enumerate(self.devices):
            masks[device.id.driver] = masks.get(device.id.driver, 0) | 1 << position
        return masks

    @cached_property
    def islands(self) -> list[tuple[int, ...]]:
        """For each device, the groups that a later claim may want whole: by an attribute's value or a counter set."""
        groups: dict[Hashable, int] = {}
        memberships = []
        for position, device in enumerate(self.devices):
            keys: list[Hashable] = [(device.id.driver, *attribute) for attribute in device.view.attributes.items()]
            keys += dict.fromkeys(counter.group for counter in device.draws)
            for key in keys:
                groups[key] = groups.get(key, 0) | 1 << position
            memberships.append((keys, (1 << position, self.kin[device.id.driver])))
        return [tuple([groups[key] for key in keys if groups[key] not in trivial]) for keys, trivial in memberships]

    @cached_property
    def shape(self) -> bytes:
        """All that allocation reads of the devices, short of their names and attributes."""
        return msgspec.json.encode(
            [
                (
                    (device.id.driver, device.spec.capacity, device.shareable, bool(device.spec.binding_conditions)),
                    (
                        bool(device.skipped_operations),
                        device.size,
                        device.taints,
                        device.classes,
                        device.charge,
                        [hex(island) for island in islands],
                    ),
                    [(counter.name, str(counter.limit), str(amount)) for counter, amount in device.draws.items()],
                    [sorted(groups) for groups in device.groups.values()],
                )
                for device, islands in zip(self.devices, self.islands, strict=True)
            ]
        )

    @property
    def usage(self) -> Hashable:
        """Equal for stocks of one shape that have the same left to give."""
        if self._usage is None:
            devices = list(enumerate(self.devices))
            amounts = [
                (
                    *(position, device.in_use, *device.consumed.items()),
                    *[counter.left for counter in device.draws],
                    *[rule.open_groups for rule in device.groups],
                )
                for position, device in devices
                if device.shareable or device.draws or device.groups
            ]
            # A frozen set remembers its hash.
            self._usage = mask_of(position for position, device in devices if device.taken), frozenset(amounts)
        return self._usage

    def forget_usage(self) -> None:
        self._usage = None


class Shelf:
    def __init__(self, number: int, reach: Reach) -> None:
        self.number, self.reach = number, reach
        self.slices: dict[Slice, Pool] = {}
        self.nodes: dict[int, None] = {}  # the indexes of those that reach it, unless it is one node's own
        self._stock: Stock | None = None

    @property
    def stock(self) -> Stock:
        self._stock = self._stock or Stock(self)
        return self._stock

    def forget_stock(self) -> bool:
        """Whether anyone had looked at it."""
        seen, self._stock = self._stock is not None, None
        return seen

    def forget_usage(self) -> None:
        if self._stock:
            self._stock.forget_usage()


def reaches(reach: Reach, node: Node) -> bool:
    if isinstance(reach, str):
        return reach == node.name
    return reach is None or reach.matches(node.name, node.facts.labels)


def label_hints(reach: Reach) -> tuple[Hint, ...]:
    """The changes of labels that could alter which nodes it takes in."""
    terms = () if reach is None or isinstance(reach, str) else reach.node_selector_terms
    return tuple(node_label(requirement.key) for term in terms for requirement in term.match_expressions)


class Shelves:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self.restocked = ChangeLog()  # by node index
        self.used = ChangeLog()  # by shelf number
        self._shelves: dict[Reach, Shelf] = {}
        self._vacant: list[int] = []
        self._common: dict[Shelf, None] = {}  # those that are not one node's own
        self._common_at: dict[int, list[Shelf]] = {}
        self._nodes_version = 0
        self._label_hints: tuple[Hint, ...] | None = None

    def __len__(self) -> int:
        return len(self._shelves)

    def at(self, node: Node) -> list[Shelf]:
        self._follow_nodes()
        own = self._shelves.get(node.name)
        return [*([own] if own else []), *self._common_at.get(node.index, ())]

    def nodes_of(self, reach: Reach) -> list[Node]:
        self._follow_nodes()
        if isinstance(reach, str):
            return [self._nodes.by_name[reach]] if reach in self._nodes.by_name else []
        return [self._nodes.at(index) for index in self._shelves[reach].nodes]

    @property
    def label_hints(self) -> tuple[Hint, ...]:
        if self._label_hints is None:
            hints = (hint for shelf in self._common for hint in label_hints(shelf.reach))
            self._label_hints = tuple(dict.fromkeys(hints))
        return self._label_hints

    def add(self, part: Slice, pool: Pool) -> None:
        for reach in part.by_reach:
            (self._shelves.get(reach) or self._open(reach)).slices[part] = pool
            self.restock(reach)

    def remove(self, part: Slice) -> None:
        for reach in part.by_reach:
            self.restock(reach)
            shelf = self._shelves[reach]
            del shelf.slices[part]
            if not shelf.slices:
                self._close(shelf)

    def restock(self, reach: Reach) -> None:
        if self._shelves[reach].forget_stock():
            self._touch_nodes(reach)

    def note_use(self, device: Device) -> None:
        shelf = self._shelves[device.reach]
        shelf.forget_usage()
        self.used.touch(shelf.number)

    def _open(self, reach: Reach) -> Shelf:
        self._follow_nodes()
        shelf = self._shelves[reach] = Shelf(self._vacant.pop() if self._vacant else len(self._shelves), reach)
        if not isinstance(reach, str):
            self._common[shelf] = self._label_hints = None
            for node in self._nodes.by_name.values():
                self._offer(shelf, node)
        self._touch_nodes(reach)
        return shelf

    def _close(self, shelf: Shelf) -> None:
        del self._shelves[shelf.reach]
        self._vacant.append(shelf.number)
        if shelf in self._common:
            del self._common[shelf]
            self._label_hints = None
            for index in shelf.nodes:
                self._common_at[index].remove(shelf)

    def _touch_nodes(self, reach: Reach) -> None:
        for node in self.nodes_of(reach):
            self.restocked.touch(node.index)

    def _offer(self, shelf: Shelf, node: Node) -> None:
        if reaches(shelf.reach, node):
            shelf.nodes[node.index] = None
            self._common_at.setdefault(node.index, []).append(shelf)

    def _follow_nodes(self) -> None:
        log = self._nodes.described
        if log.version == self._nodes_version:
            return
        for index in log.since(self._nodes_version):
            for shelf in self._common_at.pop(index, ()):
                del shelf.nodes[index]
            if node := self._nodes.slots[index]:
                for shelf in self._common:
                    self._offer(shelf, node)
        self._nodes_version = log.version
