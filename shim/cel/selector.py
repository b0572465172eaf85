"""Compiled selectors, which remember their answers."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from shim.cel.errors import SelectorError
from shim.cel.view import DeviceView

if TYPE_CHECKING:
    from shim.cel.engine import Program

MAX_SOURCE_BYTES = 10 * 1024
_MAX_SELECTORS = 1024
_MAX_OUTCOMES = 100_000
# An evaluation within the first costs little however many devices there are. The second is about a third of a second.
FREE_COST = 100_000
MAX_FLEET_COST = 100_000_000

_Value = TypeVar("_Value")

# An answer or an error's message, with its cost, by selector and by what it read. One table gives all one bound.
_outcomes: dict[tuple[object, ...], tuple[bool | str, int]] = {}


class Meter:
    """Bounds what costly selectors spend on all devices together, whether or not their answers were cached."""

    def __init__(self) -> None:
        self._paid: set[tuple[object, ...]] = set()
        self._spent = 0

    def admit(self, key: tuple[object, ...]) -> None:
        if self._spent > MAX_FLEET_COST and key not in self._paid:
            raise SelectorError("the selector is too costly to evaluate on so many different devices")

    def charge(self, key: tuple[object, ...], cost: int) -> None:
        if cost > FREE_COST and key not in self._paid:
            self._paid.add(key)
            self._spent += cost - FREE_COST


class Selector:
    """Made by `compile_selector`."""

    def __init__(self, program: "Program") -> None:
        self._program = program
        self._reads_known = program.reads.complete
        self._attributes = _spellings(program.reads.attributes)
        self._capacity = _spellings(program.reads.capacity)
        # Stands for the selector among the outcomes without keeping its program alive.
        self._token = object()

    @property
    def attributes_read(self) -> tuple[str, ...] | None:
        """None if it may read any."""
        return self._attributes if self._reads_known else None

    def matches(self, device: DeviceView, meter: Meter | None = None) -> bool:
        """Raises SelectorError if the expression fails for this device or gives no bool."""
        key = self._key(device)
        if meter:
            meter.admit(key)
        outcome = _outcomes.get(key)
        if outcome is None:
            if len(_outcomes) >= _MAX_OUTCOMES:
                _outcomes.clear()
            outcome = _outcomes[key] = self._evaluate(device)
        answer, cost = outcome
        if meter:
            meter.charge(key, cost)
        if isinstance(answer, str):
            raise SelectorError(answer)
        return answer

    def _key(self, device: DeviceView) -> tuple[object, ...]:
        """All that the answer can depend on. Attributes go in as text because Python takes True for 1."""
        if not self._reads_known:
            return self._token, device.fingerprint
        key: list[object] = [self._token, device.driver, device.allow_multiple_allocations]
        for name in self._attributes:
            key.append(repr(device.attributes.get(name)))
        for name in self._capacity:
            key.append(device.capacity.get(name))
        return tuple(key)

    def _evaluate(self, device: DeviceView) -> tuple[bool | str, int]:
        if self._reads_known:
            attributes, capacity = _only(self._attributes, device.attributes), _only(self._capacity, device.capacity)
            device = DeviceView(device.driver, attributes, capacity, device.allow_multiple_allocations)
        return self._program.evaluate(device)


def compile_selector(expression: str) -> Selector:
    """Raises SelectorError if the expression is malformed, calls a function that we lack, or passes a limit."""
    try:
        size = len(expression.encode())
    except UnicodeEncodeError:
        raise SelectorError("the selector is not valid Unicode") from None
    if size > MAX_SOURCE_BYTES:
        raise SelectorError(f"the selector has {size:,} bytes, and the limit is {MAX_SOURCE_BYTES:,}")
    compiled = _compile(expression)
    if isinstance(compiled, str):
        raise SelectorError(compiled)
    return compiled


@lru_cache(maxsize=_MAX_SELECTORS)
def _compile(expression: str) -> Selector | str:
    # Imported here so that a cluster without selectors never loads the CEL library.
    from shim.cel.engine import Program

    try:
        return Selector(Program(expression))
    except SelectorError as error:
        return str(error)


def _spellings(qualified_names: tuple[str, ...]) -> tuple[str, ...]:
    """The keys under which a slice may give these values."""
    return tuple(dict.fromkeys(key for name in qualified_names for key in (name, name.partition("/")[2])))


def _only(names: tuple[str, ...], values: Mapping[str, _Value]) -> dict[str, _Value]:
    return {name: values[name] for name in names if name in values}
