"""Device classes and taint rules, and which of them select a device."""

from collections.abc import Iterable

from shim.cel import Meter, Selector, SelectorError, compile_selector
from shim.core.plugins.devices.device import Device
from shim.model.devices import (
    IMPLICIT_RESOURCE_PREFIX,
    DeviceClass,
    DeviceSelector,
    DeviceTaintRule,
    TaintSelector,
)
from shim.model.selectors import BARRING_EFFECTS


class Filter:
    """Selectors that must all match."""

    def __init__(self, selectors: Iterable[DeviceSelector]) -> None:
        self.error = ""  # why they cannot be compiled
        self._meter = Meter()
        try:
            self._selectors = [_compile(selector) for selector in selectors]
        except SelectorError as error:
            self.error = str(error)

    def attributes_read(self) -> list[tuple[str, ...] | None]:
        return [] if self.error else [selector.attributes_read for selector in self._selectors]

    def judge(self, device: Device) -> bool | str:
        """Whether they match, or why that cannot be told."""
        if self.error:
            return self.error
        try:
            for selector in self._selectors:
                if not selector.matches(device.view, self._meter):
                    return False
        except SelectorError as error:
            return str(error)
        return True


def _compile(selector: DeviceSelector) -> Selector:
    if selector.cel is None:
        raise SelectorError("only CEL selectors are supported")
    return compile_selector(selector.cel.expression)


class Classes:
    def __init__(self) -> None:
        self.by_name: dict[str, DeviceClass] = {}
        self.filters: dict[str, Filter] = {}
        self._serving: dict[str, str] = {}
        self._taint_rules: dict[str, tuple[DeviceTaintRule, Filter]] = {}

    def set_class(self, name: str, current: DeviceClass | None) -> bool:
        """Whether the class may now select other devices."""
        before = self.by_name.pop(name, None)
        self.filters.pop(name, None)
        if current:
            self.by_name[name], self.filters[name] = current, Filter(current.spec.selectors)
        # Of the classes that name one extended resource the newest serves it, and of equally new ones the first.
        ranked = sorted(sorted(self.by_name, reverse=True), key=self._created)
        self._serving = {self.by_name[name].spec.extended_resource_name: name for name in ranked}
        return not (before and current and before.spec.selectors == current.spec.selectors)

    def set_taint_rule(self, name: str, current: DeviceTaintRule | None) -> list[TaintSelector]:
        """The selectors of the devices whose taints may have changed."""
        before, _ = self._taint_rules.pop(name, (None, None))
        if current and current.spec.device_selector:
            self._taint_rules[name] = current, Filter(current.spec.device_selector.selectors)
        return [plugin.spec.device_selector for plugin in (before, current) if plugin and plugin.spec.device_selector]

    def serving(self, resource: str) -> str:
        """The name of the class that serves an extended resource, if any does."""
        if not resource.startswith(IMPLICIT_RESOURCE_PREFIX):
            return self._serving.get(resource, "")
        name = resource.removeprefix(IMPLICIT_RESOURCE_PREFIX)
        return name if name in self.by_name else ""

    def classify(self, device: Device, names: Iterable[str]) -> None:
        """Bring the device up to date with these classes, and with the taint rules."""
        classes = dict.fromkeys(device.classes)
        for name in names:
            classes.pop(name, None)
            device.class_errors.pop(name, None)
            outcome = name in self.filters and self.filters[name].judge(device)
            if isinstance(outcome, str):
                device.class_errors[name] = outcome
            elif outcome:
                classes[name] = None
        device.classes = tuple(sorted(classes))
        ruled = [
            plugin.spec.taint for plugin, selectors in self._taint_rules.values() if _hits(plugin, selectors, device)
        ]
        device.taints = tuple(taint for taint in (*device.spec.taints, *ruled) if taint.effect in BARRING_EFFECTS)

    def _created(self, name: str) -> float:
        created = self.by_name[name].metadata.creation_timestamp
        return created.timestamp() if created else 0.0


def names_device(selector: TaintSelector, device: Device) -> bool:
    driver, pool, name = device.id
    return selector.driver in (None, driver) and selector.pool in (None, pool) and selector.device in (None, name)


def _hits(plugin: DeviceTaintRule, selectors: Filter, device: Device) -> bool:
    selector = plugin.spec.device_selector
    return (
        selector is not None
        and names_device(selector, device)
        and selector.device_class_name in (None, *device.classes)
        and selectors.judge(device) is True
    )
