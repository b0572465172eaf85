"""CEL as Kubernetes defines it for device selectors and derived attributes. It knows nothing of scheduling."""

from shim.cel.selector import AttributeReads, Evaluator, Expression, Meter, merge_reads
from shim.cel.values import AttributeValue, DeviceView, SelectorError, Version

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
