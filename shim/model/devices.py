"""The resource.k8s.io objects that allocation reads and writes."""

from shim.model.meta import KubeObject

KINDS: dict[str, type[KubeObject]] = {}
