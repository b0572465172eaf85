"""Waiting pods that get equal answers, and the groups whose nodes could hold them."""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from shim.core.plugins.framework import ELSEWHERE
from shim.core.plugins.pod_affinity import PodAffinity
from shim.core.plugins.spread import Spread
from shim.core.simulation.scaling.node_plan import NodePlan
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.queues import priority_through
from shim.model.resources import Resources
from shim.model.scaling import Offer, plugin_gpus
from shim.model.selectors import HOSTNAME_LABEL


@dataclass(slots=True, eq=False)
class PodShape:
    sample: Ask
    priority: int  # as the root queue sees it
    kin: Hashable  # equal for shapes that differ only in size
    entangled: bool  # where it may go depends on the pods of other nodes
    offers: list[Offer] = field(default_factory=list)
    hopeless: str = ""  # why there are none
    device_charge: Resources = field(default_factory=dict)
    devices: int = 0
    admitted: deque[Ask] = field(default_factory=deque)  # within quota, and still without a node in the plan


class Shapes:
    def __init__(self, plan: NodePlan, offers: Sequence[Offer], shared_claims: set[str]) -> None:
        self._plan, self._offers, self._shared_claims = plan, offers, shared_claims
        self.all: dict[Hashable, PodShape] = {}
        self.of: dict[Ask, PodShape] = {}

    def classify(self, ask: Ask) -> None:
        if not self._plan.waits(ask):
            return
        shared = tuple([entry.claim for entry in ask.claims if entry.claim in self._shared_claims])
        kin = (ask.namespace, ask.rules_json, shared, *[plugin.signature(ask) for plugin in ask.plugins])
        priority = priority_through(ask.app.queue.lineage[:-1], ask.priority) if ask.app else ask.priority
        key = (kin, priority, *ask.resources.items())
        if key not in self.all:
            self.all[key] = PodShape(ask, priority, kin, bool(shared) or _minds_other_nodes(ask))
        self.of[ask] = self.all[key]

    def match(self, shape: PodShape) -> None:
        """Neighbours are left out, as the plan may yet change who they are."""
        ask, partition = shape.sample, self._plan.partition
        if not self._plan.waits(ask):
            return
        indexes = [self._plan.blank(offer).index for offer in self._offers]
        blanks = np.zeros_like(partition.nodes.present)
        blanks[indexes] = True
        plugins = [plugin for plugin in ask.plugins if not isinstance(plugin, PodAffinity | Spread)]
        candidates = partition.framework.filter(ask, {}, (blanks, ELSEWHERE), plugins)
        if not candidates.blocker:
            shape.offers = list(compress(self._offers, candidates.mask[indexes]))
        if shape.offers:
            shape.device_charge = partition.framework.devices.least_charge(ask)
            shape.devices = max([plugin_gpus(ask.resources), *partition.framework.devices.least_devices(ask).values()])
        else:
            shape.hopeless = no_template(candidates.diagnosis().causes, ask)


def no_template(causes: Sequence[Cause], ask: Ask) -> str:
    because = ", ".join(cause.describe(ask) for cause in causes if cause.code != ELSEWHERE.code)
    return f"no node group's nodes could hold it: {because or 'no group has a template'}"


def _minds_other_nodes(ask: Ask) -> bool:
    affinity = ask.rules.affinity
    return (
        bool(affinity.pod_affinity.required)
        or any(term.topology_key != HOSTNAME_LABEL for term in affinity.pod_anti_affinity.required)
        or any(each.when_unsatisfiable == "DoNotSchedule" for each in ask.rules.topology_spread_constraints)
    )
