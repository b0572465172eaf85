"""Device classes and taint rules, and which of them select a device."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TypeVar, cast

from msgspec.structs import replace

from shim.cel import Evaluator, Expression, Meter, SelectorError
from shim.core.plugins.devices.pools import Device, capacity_charge
from shim.model.devices import (
    EXTENDED_RESOURCE_FEATURE,
    IMPLICIT_RESOURCE_PREFIX,
    DeviceClass,
    DeviceSelector,
    DeviceTaintRule,
    TaintSelector,
)
from shim.model.resources import DEVICES_SUFFIX, MEMORY
from shim.model.selectors import BARRING_EFFECTS

T = TypeVar("T")
# Work that can be paused. It yields about how many microseconds it has spent, apart from the evaluator's steps.
Steps = Generator[int, None, T]


def finish(work: Steps[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as stop:
        return cast("T", stop.value)


class Selectors:
    """Selectors that must all match."""

    def __init__(self, selectors: Iterable[DeviceSelector], evaluator: Evaluator) -> None:
        self.error = ""  # why they cannot be compiled
        self.expressions: list[Expression] = []
        self._selectors, self._evaluator, self._meter = selectors, evaluator, Meter()

    @classmethod
    def compiled(cls, selectors: Iterable[DeviceSelector], evaluator: Evaluator) -> "Selectors":
        made = cls(selectors, evaluator)
        finish(made.compile())
        return made

    def compile(self) -> Steps[None]:
        try:
            for selector in self._selectors:
                if selector.cel is None:
                    raise SelectorError("only CEL selectors are supported")
                self.expressions.append(self._evaluator.compile(selector.cel.expression))
                yield 0
        except SelectorError as error:
            self.error = str(error)

    def evaluate(self, device: Device) -> bool | str:
        """Whether they match, or why that cannot be told."""
        if self.error:
            return self.error
        try:
            for expression in self.expressions:
                if not self._evaluator.matches(expression, device.view, self._meter):
                    return False
        except SelectorError as error:
            return str(error)
        return True


class Classes:
    def __init__(self) -> None:
        self.evaluator = Evaluator()
        self.by_name: dict[str, DeviceClass] = {}
        self.filters: dict[str, Selectors] = {}
        self.disabled_features: set[str] = set()  # of the API server, as far as extended resources need them
        self._serving: dict[str, str] = {}
        self._taint_rules: dict[str, tuple[DeviceTaintRule, Selectors]] = {}

    def set_class(self, name: str, current: DeviceClass | None) -> bool:
        """Whether the class may now select other devices, or charge them otherwise."""
        before = self.by_name.pop(name, None)
        self.filters.pop(name, None)
        if current:
            self.by_name[name], self.filters[name] = current, Selectors.compiled(current.spec.selectors, self.evaluator)
        # Of the classes that name one extended resource the newest serves it, and of equally new ones the first.
        ranked = sorted(sorted(self.by_name, reverse=True), key=self._created)
        self._serving = {self.by_name[name].spec.extended_resource_name: name for name in ranked}
        return not (before and current and replace(before.spec, config=()) == replace(current.spec, config=()))

    def set_taint_rule(self, name: str, current: DeviceTaintRule | None) -> list[TaintSelector]:
        """The selectors of the devices whose taints may have changed."""
        before, _ = self._taint_rules.pop(name, (None, None))
        if current and current.spec.device_selector:
            self._taint_rules[name] = (
                current,
                Selectors.compiled(current.spec.device_selector.selectors, self.evaluator),
            )
        return [rule.spec.device_selector for rule in (before, current) if rule and rule.spec.device_selector]

    def serving(self, resource: str) -> str:
        """The name of the class that serves an extended resource, if any does."""
        if EXTENDED_RESOURCE_FEATURE in self.disabled_features:
            return ""
        if not resource.startswith(IMPLICIT_RESOURCE_PREFIX):
            return self._serving.get(resource, "")
        name = resource.removeprefix(IMPLICIT_RESOURCE_PREFIX)
        return name if name in self.by_name else ""

    def charge(self, names: Sequence[str], capacity: Mapping[str, int]) -> dict[str, int]:
        """One device counts once in each of its classes, and once in each extended resource that they name."""
        extended = [self.by_name[name].spec.extended_resource_name for name in names if name in self.by_name]
        counted = [name + DEVICES_SUFFIX for name in names] + list(filter(None, extended))
        return dict.fromkeys(counted, 1) | capacity_charge(names, capacity)

    def classify(self, device: Device, names: Iterable[str]) -> None:
        """Bring the device up to date with these classes, and with the taint rules."""
        classes = dict.fromkeys(device.classes)
        for name in names:
            classes.pop(name, None)
            device.class_errors.pop(name, None)
            outcome = name in self.filters and self.filters[name].evaluate(device)
            if isinstance(outcome, str):
                device.class_errors[name] = outcome
            elif outcome:
                classes[name] = None
        device.classes = tuple(sorted(classes))
        # Other capacities only describe a device that cannot be shared, and a GPU has about ten of them.
        counted = {name: size for name, size in device.capacity.items() if device.shareable or _is_memory(name)}
        device.charge = self.charge(device.classes, counted)
        ruled = [rule.spec.taint for rule, selectors in self._taint_rules.values() if _hits(rule, selectors, device)]
        device.taints = tuple(taint for taint in (*device.spec.taints, *ruled) if taint.effect in BARRING_EFFECTS)

    def _created(self, name: str) -> float:
        created = self.by_name[name].metadata.creation_timestamp
        return created.timestamp() if created else 0.0


def _is_memory(capacity: str) -> bool:
    return capacity.rpartition("/")[2] == MEMORY


def names_device(selector: TaintSelector, device: Device) -> bool:
    driver, pool, name = device.id
    return selector.driver in (None, driver) and selector.pool in (None, pool) and selector.device in (None, name)


def _hits(rule: DeviceTaintRule, selectors: Selectors, device: Device) -> bool:
    selector = rule.spec.device_selector
    return (
        selector is not None
        and names_device(selector, device)
        and selector.device_class_name in (None, *device.classes)
        and selectors.evaluate(device) is True
    )
