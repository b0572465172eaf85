"""Device selectors: CEL as Kubernetes defines it for dynamic resource allocation."""

from shim.core.devices.cel.errors import SelectorError
from shim.core.devices.cel.selector import Meter, Selector, compile_selector
from shim.core.devices.cel.version import Version
from shim.core.devices.cel.view import AttributeValue, DeviceView

__all__ = ["AttributeValue", "DeviceView", "Meter", "Selector", "SelectorError", "Version", "compile_selector"]
