"""A demand on the devices of one node, reduced to masks of devices and to limits.

A limit is anything of which a pick uses up an amount: a counter, a capacity, a quota, a value that must be distinct.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from shim.cel import SelectorError
from shim.core.plugins.devices.classes import Steps
from shim.core.plugins.devices.index import DeviceList
from shim.core.plugins.devices.pools import Compatibility, Device, Pool, PoolState, SharedCounter, mask_of, positions
from shim.core.plugins.devices.requests import AttributeConstraint, Demand, Option
from shim.model.devices import OPTIONAL_OPERATIONS_FEATURE
from shim.model.selectors import tolerated

LACKS_FEATURE = f"its devices need the node feature {OPTIONAL_OPERATIONS_FEATURE}"


class Availability(NamedTuple):
    """What there is for one option."""

    selected: int = 0  # the devices that its class and selectors match
    adequate: int = 0  # of those, the ones whose capacity would do
    error: str = ""  # of a selector, on a device that therefore does not count
    unusable: str = ""  # with a pool that could hold more matches
    derived: tuple[tuple[int, str, tuple[Hashable, ...]], ...] = ()  # positions, attributes and their values

    def without(self, barred: int) -> "Availability":
        if not self.adequate & barred:
            return self
        return self._replace(adequate=self.adequate & ~barred, unusable=self.unusable or LACKS_FEATURE)


def scan(demand: Demand, device_list: DeviceList) -> Steps[tuple[Availability, ...]]:
    """One offer for each option, or none at all if the device list does not bear on the demand."""
    offers = []
    for option in demand.options:
        offers.append((yield from _offer(demand, option, device_list)))
    return tuple(offers) if any(map(any, offers)) else ()


def _offer(demand: Demand, option: Option, device_list: DeviceList) -> Steps[Availability]:
    device_class, evaluate = option.spec.device_class_name, option.selectors.evaluate
    attributes = [constraint.attribute for constraint in option.constraints if constraint.derived]
    selected = adequate = 0
    error = ""
    derived = []
    for position, device in enumerate(device_list.devices):
        outcome = evaluate(device) if device_class in device.classes else device.class_errors.get(device_class, False)
        if outcome is True and attributes:
            try:
                derived += [(position, name, demand.derive(option, device, name)) for name in attributes]
            except SelectorError as failure:
                outcome = str(failure)
        if outcome is True:
            selected |= 1 << position
            if not (option.amounts or device.shareable) or device.share(option.amounts) is not None:
                adequate |= 1 << position
        elif outcome:
            error = error or outcome
        yield 1
    unusable = [_describe(pool) for pool, shown in device_list.unusable_pools.items() if _may_hold(shown, device_class)]
    return Availability(selected, adequate, error, unusable[0] if unusable else "", tuple(derived))


def _may_hold(shown: list[Device], device_class: str) -> bool:
    """A pool is taken to be of another kind if it shows devices, and the class selects none of them."""
    return not shown or any(device_class in device.classes for device in shown)


def _describe(pool: Pool) -> str:
    return f"pool {pool} is " + (f"invalid: {pool.reason}" if pool.state == PoolState.INVALID else "incomplete")


class NodeDevices:
    """What a node has for one demand, in use or not. A device goes by its position in the lists laid end to end."""

    __slots__ = ("device_lists", "offers")

    def __init__(self, offered: dict[DeviceList, tuple[Availability, ...]]) -> None:
        self.device_lists = tuple(offered)
        self.offers = tuple(offered.values())

    def signature(self, demand: Demand) -> Hashable:
        """Equal for nodes that differ only in names, which therefore have the same answers."""
        return (
            self.offers,
            *[device_list.shape for device_list in self.device_lists],
            relations(self.device_lists, demand.attributes),
        )

    @property
    def devices(self) -> list[Device]:
        return [device for device_list in self.device_lists for device in device_list.devices]

    def offer(self, number: int) -> Availability:
        """For the demand's option of that number."""
        total, start = Availability(), 0
        for device_list, offers in zip(self.device_lists, self.offers, strict=True):
            selected, adequate, error, unusable, derived = offers[number]
            total = Availability(
                total.selected | selected << start,
                total.adequate | adequate << start,
                total.error or error,
                total.unusable or unusable,
                total.derived + tuple([(position + start, name, values) for position, name, values in derived]),
            )
            start += len(device_list.devices)
        return total

    def neighbourhoods(self) -> list[tuple[int, tuple[int, ...]]]:
        """For each device, those of its driver in its list, and its islands."""
        found: list[tuple[int, tuple[int, ...]]] = []
        for device_list in self.device_lists:
            start = len(found)
            for device, islands in zip(device_list.devices, device_list.islands, strict=True):
                found.append(
                    (device_list.by_driver[device.id.driver] << start, tuple(island << start for island in islands))
                )
        return found


def relations(device_lists: tuple[DeviceList, ...], attributes: tuple[str, ...]) -> Hashable:
    """Which of the devices agree in each attribute, and which draw on the same counters."""
    if not (attributes or any(device_list.partitioned for device_list in device_lists)):
        return ()
    devices = [device for device_list in device_lists for device in device_list.devices]
    counters = [counter for device in devices for counter in device.draws]
    return (
        *[_numbered([device.values(attribute) for device in devices]) for attribute in attributes],
        _numbered([counters, [counter.group for counter in counters], *[device.groups for device in devices]]),
    )


def _numbered(rows: Iterable[Iterable[Hashable]]) -> tuple[tuple[int, ...], ...]:
    """Each value replaced by the order of its first appearance."""
    numbers: dict[Hashable, int] = {}
    return tuple([tuple([numbers.setdefault(value, len(numbers)) for value in row]) for row in rows])


Caps = tuple[tuple[str, int], ...]  # how much more of each resource the quotas allow
Costs = tuple[tuple[int, int], ...]  # limits and amounts

_SET_UNITS = 1 << 20


class LimitKind(Enum):
    COUNTER = auto()
    COUNTER_SET = auto()  # a set's counters added up: redundant, but it lets overlapping partitions be counted
    CAPACITY = auto()
    QUOTA = auto()
    DISTINCT = auto()
    ONCE_PER_CLAIM = auto()  # admin access takes nothing, yet a claim may not name a device twice


class LimitGroup(NamedTuple):
    """Limits of one sort, such as the memory of each GPU."""

    kind: LimitKind
    name: Hashable = None


class Need(NamedTuple):
    option: Option
    missing: int  # how many more devices
    mask: int  # those that it may still pick


class Pick(NamedTuple):
    option: Option
    position: int


class Problem:
    def __init__(self, demand: Demand, node_devices: NodeDevices, caps: Caps, spread: bool) -> None:
        self.demand, self.devices, self.spread = demand, node_devices.devices, spread
        self._caps = dict(caps)
        self._watching = {option.claim for option in demand.options if option.spec.admin_access}
        self.offers = {option: node_devices.offer(number) for number, option in enumerate(demand.options)}
        self.shareable = mask_of(position for position, device in enumerate(self.devices) if device.shareable)
        self.taken = mask_of(position for position, device in enumerate(self.devices) if device.taken)
        self.idle = mask_of(at for at, device in enumerate(self.devices) if not (device.in_use or device.overlapped))
        self.neighbourhoods = node_devices.neighbourhoods()
        self.order = sorted(range(len(self.devices)), key=self._preference)
        self._derived = {
            (option, position, attribute): values
            for option, offer in self.offers.items()
            for position, attribute, values in offer.derived
        }
        self.islands = {constraint: self._islands(constraint) for constraint in demand.constraints}
        self.grouped = mask_of(position for position, device in enumerate(self.devices) if device.groups)
        # Copied, as a search may go on after the devices have changed.
        self.groups = {position: self.devices[position].groups for position in positions(self.grouped)}
        self._open_groups = {rule: rule.open_groups for groups in self.groups.values() for rule in groups}

        self.left: list[int] = []
        self.limit_groups: list[LimitGroup] = []
        self._limits: dict[tuple[LimitGroup, Hashable], int] = {}
        self._sets = self._counter_sets()
        self.needs = {option: self._need(option) for option in demand.options}
        self.costs = {option: self._costs_of(need) for option, need in self.needs.items()}
        # The counters of a shareable device are drawn once, by its first user.
        self.opening = {
            position: tuple(self._counter_costs(self.devices[position]))
            for position in positions(self.shareable)
            if self.devices[position].draws and not self.devices[position].in_use
        }

    def price(self, option: Option, position: int, opened: int) -> Costs:
        costs = self.costs[option].get(position, ())
        if position in self.opening and not (opened >> position & 1 or option.spec.admin_access):
            return costs + self.opening[position]
        return costs

    def values(self, option: Option, position: int, constraint: AttributeConstraint) -> tuple[Hashable, ...]:
        if constraint.derived:
            return self._derived.get((option, position, constraint.attribute), ())
        return self.devices[position].values(constraint.attribute)

    def members(self, island: int, constraint: AttributeConstraint, option: Option) -> int:
        """The island's devices for one option. That of a derived attribute has a run of bits for each option."""
        size = len(self.devices)
        return island >> option.number * size & (1 << size) - 1 if constraint.derived else island

    def compatible(self, need: Need, picks: Iterable[Pick]) -> int:
        """Of the need's devices, those that have a compatibility group in common with all that is in use or picked."""
        if need.option.spec.admin_access or not need.mask & self.grouped:
            return need.mask
        allowed = self.open_groups(picks)
        return need.mask & ~mask_of(
            position
            for position in positions(need.mask & self.grouped)
            if any(rule in allowed and allowed[rule].isdisjoint(own) for rule, own in self.groups[position].items())
        )

    def open_groups(self, picks: Iterable[Pick]) -> dict[Compatibility, frozenset[str]]:
        allowed = {rule: groups for rule, groups in self._open_groups.items() if groups is not None}
        for option, position in picks:
            for rule, own in () if option.spec.admin_access else self.groups.get(position, {}).items():
                allowed[rule] = allowed.get(rule, own) & own
        return allowed

    def waive(self, limit_group: LimitGroup) -> None:
        """Make the group's limits free, to learn whether they are what is in the way."""
        for table in (*self.costs.values(), self.opening):
            for position, costs in table.items():
                table[position] = tuple(cost for cost in costs if self.limit_groups[cost[0]] != limit_group)

    def tolerable(self, option: Option, mask: int) -> int:
        tolerations = option.spec.tolerations
        return mask_of(
            position
            for position in positions(mask)
            if all(tolerated(taint, tolerations) for taint in self.devices[position].taints)
        )

    def idle_around(self, position: int) -> int:
        return sum((island & self.idle).bit_count() for island in self.neighbourhoods[position][1])

    def private_limits(self) -> list[bool]:
        """Whether each limit belongs to one device alone."""
        tables = (*self.costs.values(), self.opening)
        uses = {(limit, position): None for table in tables for position, costs in table.items() for limit, _ in costs}
        users = Counter(limit for limit, _ in uses)
        return [users[limit] == 1 for limit in range(len(self.left))]

    def _preference(self, position: int) -> tuple[object, ...]:
        """Ready before awaited and small before large; then the fullest device, in the most broken island."""
        device = self.devices[position]
        free = sum(device.capacity_left(name) / (device.capacity[name] or 1) for name in device.consumed)
        slack = (not device.in_use, free, self.idle_around(position))
        first_neighbours = [island & -island for island in self.neighbourhoods[position][1]]
        ranked = [-value for value in slack] if self.spread else slack
        return bool(device.spec.binding_conditions), device.size, ranked, first_neighbours

    def _islands(self, constraint: AttributeConstraint) -> list[int]:
        """The devices that have each value of the attribute."""
        masks: dict[Hashable, int] = {}
        size = len(self.devices)
        for option in self.demand.options if constraint.derived else self.demand.options[:1]:
            for position in range(size):
                for value in self.values(option, position, constraint):
                    masks[value] = masks.get(value, 0) | 1 << option.number * size + position
        return list(masks.values())

    def _need(self, option: Option) -> Need:
        offer = self.offers[option]
        mask = self.tolerable(option, offer.adequate if option.spec.admin_access else offer.adequate & ~self.taken)
        for constraint in option.constraints:
            mask = mask_of(position for position in positions(mask) if self.values(option, position, constraint))
        if not option.takes_all:
            return Need(option, option.spec.count, mask)
        return Need(option, offer.adequate.bit_count() or 1, 0 if offer.error or offer.unusable else mask)

    def _costs_of(self, need: Need) -> dict[int, Costs]:
        priced = ((position, tuple(self._costs(need.option, position))) for position in positions(need.mask))
        return {position: costs for position, costs in priced if costs}

    def _costs(self, option: Option, position: int) -> Iterator[tuple[int, int]]:
        device = self.devices[position]
        for constraint in option.constraints:
            for value in self.values(option, position, constraint) if constraint.distinct else ():
                yield self._limit(LimitGroup(LimitKind.DISTINCT, constraint), value, 1), 1
        if option.claim in self._watching and not device.shareable:
            yield self._limit(LimitGroup(LimitKind.ONCE_PER_CLAIM, option.claim), position, 1), 1
        if option.spec.admin_access:
            return
        share = (device.shareable and device.share(option.amounts)) or {}
        for name, amount in device.charge_for(share).items() if self._caps else ():
            if amount and name in self._caps:
                yield self._limit(LimitGroup(LimitKind.QUOTA, name), None, self._caps[name]), amount
        if not device.shareable:
            yield from self._counter_costs(device)
            return
        for name, amount in share.items():
            if amount > 0:
                yield self._limit(LimitGroup(LimitKind.CAPACITY, name), position, device.capacity_left(name)), amount

    def _counter_costs(self, device: Device) -> Iterator[tuple[int, int]]:
        shares: dict[Hashable, int] = {}
        for counter, amount in device.draws.items():
            yield self._limit(LimitGroup(LimitKind.COUNTER, counter.name), counter, counter.left), amount
            shares[counter.group] = shares.get(counter.group, 0) + amount * _SET_UNITS // max(1, counter.limit)
        for group, share in shares.items():
            if share and len(self._sets[group]) > 1:
                left = sum(-(-counter.left * _SET_UNITS // max(1, counter.limit)) for counter in self._sets[group])
                yield self._limit(LimitGroup(LimitKind.COUNTER_SET), group, left), share

    def _counter_sets(self) -> dict[Hashable, dict[SharedCounter, None]]:
        sets: dict[Hashable, dict[SharedCounter, None]] = {}
        for device in self.devices:
            for counter in device.draws:
                sets.setdefault(counter.group, {})[counter] = None
        return sets

    def _limit(self, limit_group: LimitGroup, key: Hashable, left: int) -> int:
        number = self._limits.setdefault((limit_group, key), len(self.left))
        if number == len(self.left):
            self.left.append(left)
            self.limit_groups.append(limit_group)
        return number
