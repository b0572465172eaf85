"""Quotas on resources that the cluster does not offer. They are valid, as nodes may come later, but are often typos."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import msgspec

from shim.config.amounts import advice_on_name
from shim.config.problems import quote, suggestion
from shim.config.spec import QueueSpec
from shim.model.devices import IMPLICIT_RESOURCE_PREFIX, DeviceClass
from shim.model.meta import KubeObject
from shim.model.resources import DEVICE_CLASS_DOMAIN, DEVICES_SUFFIX, MEMORY, PODS, VCORE

MAX_NAMED = 20

_NAMESPACE_QUOTAS = ("yunikorn.apache.org/namespace.quota", "yunikorn.apache.org/namespace.guaranteed")


def unoffered_quotas(
    root: QueueSpec, namespaces: Iterable[KubeObject], on_nodes: Iterable[str], classes: Iterable[DeviceClass]
) -> list[str]:
    """One sentence for each such resource. `on_nodes` are the names of the nodes' allocatable resources."""
    offered, meant = {VCORE, MEMORY, PODS, "ephemeral-storage", *on_nodes} - {"cpu"}, {"cpu": VCORE}
    for each in classes:
        name = each.metadata.name
        offered |= {name + DEVICES_SUFFIX, IMPLICIT_RESOURCE_PREFIX + name, each.spec.extended_resource_name} - {""}
        meant[name] = name + DEVICES_SUFFIX
    holders: dict[str, list[str]] = {}
    for holder, resource in dict.fromkeys([*_of_queue(root, root.name), *_of_namespaces(namespaces)]):
        device_class, is_of_class, _ = resource.partition(DEVICE_CLASS_DOMAIN)
        is_capacity = is_of_class and device_class + DEVICES_SUFFIX in offered and not advice_on_name(resource)
        if not (resource in offered or is_capacity):
            holders.setdefault(resource, []).append(holder)
    return [
        f"the quota on {quote(resource)} of {first}{f' and {len(others)} more' if others else ''} has no effect, as no "
        "node or DeviceClass offers that resource"
        + (f"; did you mean {meant[resource]!r}?" if resource in meant else suggestion(resource, sorted(offered), 0.8))
        for resource, (first, *others) in islice(holders.items(), MAX_NAMED)
    ]


def _of_queue(queue: QueueSpec, path: str) -> Iterator[tuple[str, str]]:
    amounts = [limit.max_resources for limit in queue.limits]
    for allowance in filter(None, (queue.allowance, queue.child_template)):
        amounts += [allowance.max, allowance.guaranteed]
    yield from ((f"queue {path}", resource) for each in amounts for resource in each)
    for child in queue.children:
        yield from _of_queue(child, f"{path}.{child.name}")


def _of_namespaces(namespaces: Iterable[KubeObject]) -> Iterator[tuple[str, str]]:
    for namespace in namespaces:
        for text in filter(None, map(namespace.metadata.annotations.get, _NAMESPACE_QUOTAS)):
            with suppress(msgspec.DecodeError, RecursionError):  # the namespace's pods get an event for that
                resources = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
                yield from ((f"namespace {namespace.metadata.name}", name) for name in resources if name != "cpu")
