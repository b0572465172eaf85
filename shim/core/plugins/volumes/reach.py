"""Where storage can be used, as a mask of nodes."""

from collections.abc import Iterable
from itertools import product

import numpy as np

from shim.core.plugins.node_index import NodeLabels
from shim.core.state.hints import Hint, node_label
from shim.core.state.nodes import Mask, NodeTable
from shim.model.selectors import Labels, Requirement
from shim.model.volumes import EVERYWHERE, Reach

ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
LEGACY_ZONE = "failure-domain.beta.kubernetes.io/zone"
LEGACY_REGION = "failure-domain.beta.kubernetes.io/region"

_SUCCESSORS = {LEGACY_ZONE: ZONE, LEGACY_REGION: REGION}
_ZONE_LABELS = (ZONE, REGION, *_SUCCESSORS)
_IN_NO_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)


class Topology:
    def __init__(self, nodes: NodeTable) -> None:
        self.nodes = nodes
        self._labels = NodeLabels(nodes)

    def mask(self, reach: Reach) -> Mask:
        mask = self.named(())
        for term in reach:
            mask |= self._labels.meeting(term)
        return mask

    def named(self, names: Iterable[str]) -> Mask:
        by_name = self.nodes.by_name
        mask = np.zeros(len(self.nodes.slots), np.bool_)
        mask[[by_name[name].index for name in names if name in by_name]] = True
        return mask


def label_keys(reach: Reach) -> list[str]:
    return [requirement.key for term in reach for requirement in term]


def label_hints(reach: Reach) -> tuple[Hint, ...]:
    return tuple(map(node_label, dict.fromkeys(label_keys(reach))))


def listed_zones(labels: Labels, key: str) -> tuple[str, ...]:
    """A volume's label may list several, as in `a__b`. One that is malformed lists none."""
    zones = tuple(zone.strip() for zone in labels.get(key, "").split("__"))
    return zones if all(zones) else ()


def zone_reach(labels: Labels) -> Reach:
    """What a volume's zone and region labels allow. They do not bind a node that has no such label at all."""
    demands = [_ways_to_be_in(key, zones) for key in _ZONE_LABELS if (zones := listed_zones(labels, key))]
    if not demands:
        return EVERYWHERE
    return (*(sum(terms, ()) for terms in product(*demands)), _IN_NO_ZONE)


def _ways_to_be_in(key: str, zones: tuple[str, ...]) -> Reach:
    plainly = (Requirement(key, "In", zones),)
    if key not in _SUCCESSORS:
        return (plainly,)
    return (plainly, (Requirement(key, "DoesNotExist"), Requirement(_SUCCESSORS[key], "In", zones)))
