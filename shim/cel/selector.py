"""Compiled expressions, and an evaluator that remembers their results and counts its work."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from cachetools import LRUCache

from shim.cel.values import AttributeValue, DeviceView, SelectorError

if TYPE_CHECKING:
    from shim.cel.engine import Program, Result

MAX_SOURCE_BYTES = 10 * 1024
_MAX_EXPRESSIONS = 1024
_MAX_RESULTS = 100_000
# An evaluation within the first costs little however many devices there are. The second is about a third of a second.
FREE_COST = 100_000
MAX_FLEET_COST = 100_000_000

# A step is about a microsecond of work.
_COMPILE_STEPS, _COMPILE_STEPS_PER_CHAR = 300, 4
_LOOKUP_STEPS, _EVALUATION_STEPS, _COST_PER_STEP = 3, 30, 300

# Each attribute that is read, under every key that a slice may give it. If it is only compared with string literals,
# these are given: then all other strings get the same result.
AttributeReads = Mapping[str, tuple[str, ...] | None]


class Expression:
    """Made by `Evaluator.compile`."""

    def __init__(self, source: str, program: "Program") -> None:
        self.program = program
        self._source = source
        reads = program.reads
        attributes: dict[str, tuple[str, ...] | None] = {}
        for name, literals in reads.attributes.items():
            merge_reads(attributes, dict.fromkeys(_spellings(name), literals))
        self.attributes: AttributeReads | None = attributes if reads.complete else None  # none if it may read any
        self._literals = {name: frozenset(literals) for name, literals in attributes.items() if literals is not None}
        self._capacity = {spelling for name in reads.capacity for spelling in _spellings(name)}
        self._other = "?"
        while any(self._other in literals for literals in self._literals.values()):
            self._other += "?"

    def reduce(self, device: DeviceView) -> tuple[Hashable, DeviceView]:
        """The device with only what the result depends on, after a key that is equal wherever that is."""
        if self.attributes is None:
            return (self._source, self.program.is_selector, device.fingerprint), device
        values = {
            name: self._reduced(name, each) for name, each in device.attributes.items() if name in self.attributes
        }
        capacity = {name: amount for name, amount in device.capacity.items() if name in self._capacity}
        driver, shareable, spellings = device.driver, device.allow_multiple_allocations, device.not_spelled_whole
        # As text, because Python takes True for 1.
        key = (self._source, self.program.is_selector, driver, shareable, repr(values), spellings, *capacity.items())
        return key, DeviceView(driver, values, capacity, shareable, spellings)

    def _reduced(self, name: str, value: AttributeValue) -> AttributeValue:
        is_other = isinstance(value, str) and name in self._literals and value not in self._literals[name]
        return self._other if is_other else value


class Meter:
    """Bounds what costly expressions spend on all devices together, whether or not their results were cached."""

    def __init__(self) -> None:
        self._paid: set[Hashable] = set()
        self._spent = 0

    def admit(self, key: Hashable) -> None:
        if self._spent > MAX_FLEET_COST and key not in self._paid:
            raise SelectorError("the selector is too costly to evaluate on so many different devices")

    def charge(self, key: Hashable, cost: int) -> None:
        if cost > FREE_COST and key not in self._paid:
            self._paid.add(key)
            self._spent += cost - FREE_COST


class Evaluator:
    """`steps` depends only on the calls made so far, so a caller can ration the work and stay deterministic."""

    def __init__(self) -> None:
        self.steps = 0
        self._results: LRUCache[Hashable, Result] = LRUCache(_MAX_RESULTS)

    def compile(self, source: str, *, is_selector: bool = True) -> Expression:
        """A selector gives a bool, and any other expression an attribute's value.

        Raises SelectorError if the source is malformed, calls a function that we lack, or passes a limit.
        """
        try:
            size = len(source.encode())
        except UnicodeEncodeError:
            raise SelectorError("the selector is not valid Unicode") from None
        if size > MAX_SOURCE_BYTES:
            raise SelectorError(f"the selector has {size:,} bytes, and the limit is {MAX_SOURCE_BYTES:,}")
        self.steps += _COMPILE_STEPS + size * _COMPILE_STEPS_PER_CHAR
        compiled = _compile(source, is_selector)
        if isinstance(compiled, str):
            raise SelectorError(compiled)
        return compiled

    def matches(self, selector: Expression, device: DeviceView, meter: Meter | None = None) -> bool:
        return self.evaluate(selector, device, meter) is True

    def evaluate(self, expression: Expression, device: DeviceView, meter: Meter | None = None) -> AttributeValue:
        """Raises SelectorError if the expression fails for this device, or its result has the wrong type."""
        key, reduced = expression.reduce(device)
        self.steps += _LOOKUP_STEPS
        if meter:
            meter.admit(key)
        if (result := self._results.get(key)) is None:
            result = self._results[key] = expression.program.evaluate(reduced)
            self.steps += _EVALUATION_STEPS + result.cost // _COST_PER_STEP
        if meter:
            meter.charge(key, result.cost)
        if result.error:
            raise SelectorError(result.error)
        return result.value


def merge_reads(total: dict[str, tuple[str, ...] | None], reads: AttributeReads) -> None:
    for name, literals in reads.items():
        known = total.get(name, ())
        total[name] = None if known is None or literals is None else known + literals


@lru_cache(maxsize=_MAX_EXPRESSIONS)
def _compile(source: str, is_selector: bool) -> Expression | str:
    # Imported here so that a cluster without selectors never loads the CEL library.
    from shim.cel.engine import Program

    try:
        return Expression(source, Program(source, is_selector))
    except SelectorError as error:
        return str(error)


def _spellings(qualified: str) -> tuple[str, str]:
    return qualified, qualified.partition("/")[2]
