"""The devices within a node's reach, as one demand sees them. Nothing here depends on which are in use."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from shim.cel import SelectorError
from shim.core.plugins.devices.classes import Steps, finish
from shim.core.plugins.devices.demand import Demand, Option
from shim.core.plugins.devices.device import Device
from shim.core.plugins.devices.pools import Pool, PoolState
from shim.core.plugins.devices.shelves import Stock
from shim.model.devices import OPTIONAL_OPERATIONS_FEATURE

LACKS_FEATURE = f"its devices need the node feature {OPTIONAL_OPERATIONS_FEATURE}"


class Offer(NamedTuple):
    """What there is for one option."""

    selected: int = 0  # the devices that its class and selectors match
    adequate: int = 0  # of those, the ones whose capacity would do
    error: str = ""  # of a selector, on a device that therefore does not count
    trouble: str = ""  # with a pool that could hold more matches
    derived: tuple[tuple[int, str, tuple[Hashable, ...]], ...] = ()  # positions, attributes and their values

    def without(self, barred: int) -> "Offer":
        if not self.adequate & barred:
            return self
        return self._replace(adequate=self.adequate & ~barred, trouble=self.trouble or LACKS_FEATURE)


def offers_of(demand: Demand, stock: Stock) -> tuple[Offer, ...]:
    """One for each option, or none at all if the stock does not bear on the demand."""
    return finish(scan(demand, stock))


def scan(demand: Demand, stock: Stock) -> Steps[tuple[Offer, ...]]:
    offers = []
    for option in demand.options:
        offers.append((yield from _offer(demand, option, stock)))
    return tuple(offers) if any(map(any, offers)) else ()


def _offer(demand: Demand, option: Option, stock: Stock) -> Steps[Offer]:
    device_class, judge = option.spec.device_class_name, option.selectors.judge
    attributes = [tie.attribute for tie in option.ties if tie.derived]
    selected = adequate = 0
    error = ""
    derived = []
    for position, device in enumerate(stock.devices):
        outcome = judge(device) if device_class in device.classes else device.class_errors.get(device_class, False)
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
    troubles = [_describe(pool) for pool, shown in stock.troubled.items() if _may_hold(shown, device_class)]
    return Offer(selected, adequate, error, troubles[0] if troubles else "", tuple(derived))


def _may_hold(shown: list[Device], device_class: str) -> bool:
    """A pool is taken to be of another kind if it shows devices, and the class selects none of them."""
    return not shown or any(device_class in device.classes for device in shown)


def _describe(pool: Pool) -> str:
    return f"pool {pool} is " + (f"invalid: {pool.reason}" if pool.state == PoolState.INVALID else "incomplete")


class Site:
    """Devices go by their position in the stocks laid end to end."""

    __slots__ = ("offers", "stocks")

    def __init__(self, offered: dict[Stock, tuple[Offer, ...]]) -> None:
        self.stocks = tuple(offered)
        self.offers = tuple(offered.values())

    def likeness(self, demand: Demand) -> Hashable:
        """Equal for sites that differ only in names, which therefore have the same answers."""
        return self.offers, *[stock.shape for stock in self.stocks], relations(self.stocks, demand.attributes)

    @property
    def devices(self) -> list[Device]:
        return [device for stock in self.stocks for device in stock.devices]

    def offer(self, number: int) -> Offer:
        """For the demand's option of that number."""
        total, start = Offer(), 0
        for stock, offers in zip(self.stocks, self.offers, strict=True):
            selected, adequate, error, trouble, derived = offers[number]
            total = Offer(
                total.selected | selected << start,
                total.adequate | adequate << start,
                total.error or error,
                total.trouble or trouble,
                total.derived + tuple([(position + start, name, values) for position, name, values in derived]),
            )
            start += len(stock.devices)
        return total

    def neighbourhoods(self) -> list[tuple[int, tuple[int, ...]]]:
        """For each device, those of its driver on its shelf, and its islands."""
        found: list[tuple[int, tuple[int, ...]]] = []
        for stock in self.stocks:
            start = len(found)
            for device, islands in zip(stock.devices, stock.islands, strict=True):
                found.append((stock.kin[device.id.driver] << start, tuple(island << start for island in islands)))
        return found


def relations(stocks: tuple[Stock, ...], attributes: tuple[str, ...]) -> Hashable:
    """Which of the devices agree in each attribute, and which draw on the same counters."""
    if not (attributes or any(stock.partitioned for stock in stocks)):
        return ()
    devices = [device for stock in stocks for device in stock.devices]
    counters = [counter for device in devices for counter in device.draws]
    return (
        *[_numbered([device.values(attribute) for device in devices]) for attribute in attributes],
        _numbered([counters, [counter.group for counter in counters], *[device.groups for device in devices]]),
    )


def _numbered(rows: Iterable[Iterable[Hashable]]) -> tuple[tuple[int, ...], ...]:
    """Each value replaced by the order of its first appearance."""
    numbers: dict[Hashable, int] = {}
    return tuple([tuple([numbers.setdefault(value, len(numbers)) for value in row]) for row in rows])
