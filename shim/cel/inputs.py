"""A device as the value of the `device` variable."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from shim.cel.quantities import quantity_message, semver_message
from shim.cel.reads import ATTRIBUTES, CAPACITY
from shim.cel.sizes import SCALAR, Size, largest
from shim.cel.version import Version
from shim.cel.view import AttributeValue, DeviceView

_Value = TypeVar("_Value")


def device_input(device: DeviceView) -> dict[str, Any]:
    return {
        "driver": device.driver,
        "allowMultipleAllocations": device.allow_multiple_allocations,
        ATTRIBUTES: _by_domain(device.attributes, device.driver, _attribute),
        CAPACITY: _by_domain(device.capacity, device.driver, quantity_message),
    }


def measure(value: Any) -> Size:
    match value:
        case int():
            return SCALAR
        case str():
            return Size(len(value.encode(errors="replace")))
        case list():
            return largest(map(measure, value)).times(len(value))
        case dict():
            return largest(map(measure, (*value, *value.values()))).times(len(value))
    return Size(len(value.text))


def _by_domain(values: Mapping[str, _Value], driver: str, convert: Callable[[_Value], object]) -> dict[str, Any]:
    domains: dict[str, dict[str, object]] = {}
    for qualified, value in values.items():
        domain, name = qualified.split("/", 1) if "/" in qualified else (driver, qualified)
        # Should a device spell one name both ways, the qualified spelling wins.
        if name == qualified and f"{driver}/{name}" in values:
            continue
        domains.setdefault(domain, {})[name] = convert(value)
    return domains


def _attribute(value: AttributeValue) -> object:
    if isinstance(value, tuple):
        return list(map(_attribute, value))
    return semver_message(value) if isinstance(value, Version) else value
