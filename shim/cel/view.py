"""A device as selectors see it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from shim.cel.version import Version

Scalar = int | bool | str | Version
AttributeValue = Scalar | tuple[Scalar, ...]


@dataclass(eq=False)
class DeviceView:
    """Names are as in the slice, with or without a domain, and capacities in nano-units. Never changed once made."""

    driver: str
    attributes: Mapping[str, AttributeValue]
    capacity: Mapping[str, int]
    allow_multiple_allocations: bool

    @cached_property
    def fingerprint(self) -> str:
        """Equal only for views that no selector can tell apart."""
        return repr((self.driver, dict(self.attributes), dict(self.capacity), self.allow_multiple_allocations))
