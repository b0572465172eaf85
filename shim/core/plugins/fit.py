"""A node must have enough free of every resource that the pod requests."""

from functools import lru_cache

import numpy as np

from shim.core.plugins.candidates import Candidates, Counts
from shim.core.plugins.plugin import Plugin
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import CAPACITY_FREED
from shim.core.state.nodes import Node
from shim.model.resources import PODS, kubernetes_name


@lru_cache(maxsize=256)
def _shortage(resource: str) -> Cause:
    text = "too many pods" if resource == PODS else f"insufficient {kubernetes_name(resource)}"
    return Cause("insufficient-resource", text, (CAPACITY_FREED,), local=True)


class Fit(Plugin):
    def filter(self, ask: Ask, candidates: Candidates) -> None:
        nodes, served = self.context.nodes, served_by_devices(ask)
        for resource, amount in ask.resources.items():
            fits = nodes.with_free(resource, amount)
            if resource in served:
                fits = fits | ~nodes.offering(resource)
            candidates.keep(fits, _shortage(resource))

    def limit_copies(self, ask: Ask, copies: Counts) -> None:
        nodes, served = self.context.nodes, served_by_devices(ask)
        for resource, amount in ask.resources.items():
            counted = nodes.offering(resource) if resource in served else True
            np.minimum(copies, nodes.free(resource) // amount, out=copies, where=counted)

    def has_capacity(self, ask: Ask, node: Node) -> bool:
        return all(
            node.free(resource) >= amount or (resource not in node.capacity and resource in served_by_devices(ask))
            for resource, amount in ask.resources.items()
        )


def served_by_devices(ask: Ask) -> list[str]:
    return (
        [resource for plugin in ask.plugins for resource in plugin.serves(ask)] if ask.rules.extended_requests else []
    )
