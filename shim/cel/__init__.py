"""Device selectors: CEL as Kubernetes defines it for dynamic resource allocation."""

from shim.cel.errors import SelectorError
from shim.cel.selector import Meter, Selector, compile_selector
from shim.cel.version import Version
from shim.cel.view import AttributeValue, DeviceView

__all__ = ["AttributeValue", "DeviceView", "Meter", "Selector", "SelectorError", "Version", "compile_selector"]
