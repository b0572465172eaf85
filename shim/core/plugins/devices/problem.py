"""A demand on a site as it is now, reduced to masks of devices and to meters.

A meter is anything of which a pick uses up an amount: a counter, a capacity, a quota, a value that must be distinct.
"""

from collections import Counter as Tally
from collections.abc import Hashable, Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from shim.core.plugins.devices.bits import mask_of, positions
from shim.core.plugins.devices.demand import Demand, Option, Tie
from shim.core.plugins.devices.device import Compatibility, Counter, Device
from shim.core.plugins.devices.site import Site
from shim.model.selectors import tolerated

Caps = tuple[tuple[str, int], ...]  # how much more of each resource the quotas allow
Costs = tuple[tuple[int, int], ...]  # meters and amounts

_SET_UNITS = 1 << 20


class Gauge(Enum):
    COUNTER = auto()
    COUNTER_SET = auto()  # a set's counters added up: redundant, but it lets overlapping partitions be counted
    CAPACITY = auto()
    QUOTA = auto()
    DISTINCT = auto()
    ONCE_PER_CLAIM = auto()  # admin access takes nothing, yet a claim may not name a device twice


class Family(NamedTuple):
    """Meters of one sort, such as the memory of each GPU."""

    gauge: Gauge
    name: Hashable = None


class Need(NamedTuple):
    option: Option
    missing: int  # how many more devices
    mask: int  # those that it may still pick


class Pick(NamedTuple):
    option: Option
    position: int


class Problem:
    def __init__(self, demand: Demand, site: Site, caps: Caps, spread: bool) -> None:
        self.demand, self.devices, self.spread = demand, site.devices, spread
        self._caps = dict(caps)
        self._watching = {option.claim for option in demand.options if option.spec.admin_access}
        self.offers = {option: site.offer(number) for number, option in enumerate(demand.options)}
        self.shareable = mask_of(position for position, device in enumerate(self.devices) if device.shareable)
        self.taken = mask_of(position for position, device in enumerate(self.devices) if device.taken)
        self.idle = mask_of(at for at, device in enumerate(self.devices) if not (device.in_use or device.starved))
        self.neighbourhoods = site.neighbourhoods()
        self.order = sorted(range(len(self.devices)), key=self._preference)
        self._derived = {
            (option, position, attribute): values
            for option, offer in self.offers.items()
            for position, attribute, values in offer.derived
        }
        self.islands = {tie: self._islands(tie) for tie in demand.ties}
        self.grouped = mask_of(position for position, device in enumerate(self.devices) if device.groups)
        # Copied, as a search may go on after the devices have changed.
        self.groups = {position: self.devices[position].groups for position in positions(self.grouped)}
        self._open_groups = {rule: rule.open_groups for groups in self.groups.values() for rule in groups}

        self.left: list[int] = []
        self.families: list[Family] = []
        self._meters: dict[tuple[Family, Hashable], int] = {}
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

    def values(self, option: Option, position: int, tie: Tie) -> tuple[Hashable, ...]:
        if tie.derived:
            return self._derived.get((option, position, tie.attribute), ())
        return self.devices[position].values(tie.attribute)

    def members(self, island: int, tie: Tie, option: Option) -> int:
        """The island's devices for one option. That of a derived attribute has a run of bits for each option."""
        size = len(self.devices)
        return island >> option.number * size & (1 << size) - 1 if tie.derived else island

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

    def waive(self, family: Family) -> None:
        """Make the family's meters free, to learn whether they are what is in the way."""
        for table in (*self.costs.values(), self.opening):
            for position, costs in table.items():
                table[position] = tuple(cost for cost in costs if self.families[cost[0]] != family)

    def tolerable(self, option: Option, mask: int) -> int:
        tolerations = option.spec.tolerations
        return mask_of(
            position
            for position in positions(mask)
            if all(tolerated(taint, tolerations) for taint in self.devices[position].taints)
        )

    def idle_around(self, position: int) -> int:
        return sum((island & self.idle).bit_count() for island in self.neighbourhoods[position][1])

    def private_meters(self) -> list[bool]:
        """Whether each meter belongs to one device alone."""
        tables = (*self.costs.values(), self.opening)
        uses = {(meter, position): None for table in tables for position, costs in table.items() for meter, _ in costs}
        users = Tally(meter for meter, _ in uses)
        return [users[meter] == 1 for meter in range(len(self.left))]

    def _preference(self, position: int) -> tuple[object, ...]:
        """Ready before awaited and small before large; then the fullest device, in the most broken island."""
        device = self.devices[position]
        room = sum(device.capacity_left(name) / (device.capacity[name] or 1) for name in device.consumed)
        slack = (not device.in_use, room, self.idle_around(position))
        first_neighbours = [island & -island for island in self.neighbourhoods[position][1]]
        ranked = [-value for value in slack] if self.spread else slack
        return bool(device.spec.binding_conditions), device.size, ranked, first_neighbours

    def _islands(self, tie: Tie) -> list[int]:
        """The devices that have each value of the attribute."""
        masks: dict[Hashable, int] = {}
        size = len(self.devices)
        for option in self.demand.options if tie.derived else self.demand.options[:1]:
            for position in range(size):
                for value in self.values(option, position, tie):
                    masks[value] = masks.get(value, 0) | 1 << option.number * size + position
        return list(masks.values())

    def _need(self, option: Option) -> Need:
        offer = self.offers[option]
        mask = self.tolerable(option, offer.adequate if option.spec.admin_access else offer.adequate & ~self.taken)
        for tie in option.ties:
            mask = mask_of(position for position in positions(mask) if self.values(option, position, tie))
        if not option.takes_all:
            return Need(option, option.spec.count, mask)
        return Need(option, offer.adequate.bit_count() or 1, 0 if offer.error or offer.trouble else mask)

    def _costs_of(self, need: Need) -> dict[int, Costs]:
        priced = ((position, tuple(self._costs(need.option, position))) for position in positions(need.mask))
        return {position: costs for position, costs in priced if costs}

    def _costs(self, option: Option, position: int) -> Iterator[tuple[int, int]]:
        device = self.devices[position]
        for tie in option.ties:
            for value in self.values(option, position, tie) if tie.distinct else ():
                yield self._meter(Family(Gauge.DISTINCT, tie), value, 1), 1
        if option.claim in self._watching and not device.shareable:
            yield self._meter(Family(Gauge.ONCE_PER_CLAIM, option.claim), position, 1), 1
        if option.spec.admin_access:
            return
        share = (device.shareable and device.share(option.amounts)) or {}
        for name, amount in device.charge_for(share).items() if self._caps else ():
            if amount and name in self._caps:
                yield self._meter(Family(Gauge.QUOTA, name), None, self._caps[name]), amount
        if not device.shareable:
            yield from self._counter_costs(device)
            return
        for name, amount in share.items():
            if amount > 0:
                yield self._meter(Family(Gauge.CAPACITY, name), position, device.capacity_left(name)), amount

    def _counter_costs(self, device: Device) -> Iterator[tuple[int, int]]:
        shares: dict[Hashable, int] = {}
        for counter, amount in device.draws.items():
            yield self._meter(Family(Gauge.COUNTER, counter.name), counter, counter.left), amount
            shares[counter.group] = shares.get(counter.group, 0) + amount * _SET_UNITS // max(1, counter.limit)
        for group, share in shares.items():
            if share and len(self._sets[group]) > 1:
                left = sum(-(-counter.left * _SET_UNITS // max(1, counter.limit)) for counter in self._sets[group])
                yield self._meter(Family(Gauge.COUNTER_SET), group, left), share

    def _counter_sets(self) -> dict[Hashable, dict[Counter, None]]:
        sets: dict[Hashable, dict[Counter, None]] = {}
        for device in self.devices:
            for counter in device.draws:
                sets.setdefault(counter.group, {})[counter] = None
        return sets

    def _meter(self, family: Family, key: Hashable, left: int) -> int:
        number = self._meters.setdefault((family, key), len(self.left))
        if number == len(self.left):
            self.left.append(left)
            self.families.append(family)
        return number
