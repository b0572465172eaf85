"""CEL as Kubernetes defines it for device selectors and derived attributes. It knows nothing of scheduling."""

from shim.cel.errors import SelectorError
from shim.cel.selector import AttributeReads, Evaluator, Expression, Meter, merge_reads
from shim.cel.version import Version
from shim.cel.view import AttributeValue, DeviceView

__all__ = [
    "AttributeReads",
    "AttributeValue",
    "DeviceView",
    "Evaluator",
    "Expression",
    "Meter",
    "SelectorError",
    "Version",
    "merge_reads",
]
