"""Where storage can be used: by its node affinity, by its zone labels, and after a CSI migration."""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

from shim.core.plugins.node_index import NodeLabels
from shim.core.state.hints import Hint, node_label
from shim.core.state.nodes import Mask, NodeTable
from shim.model.selectors import Labels, Requirement
from shim.model.volumes import EVERYWHERE, InTreeSources, PersistentVolume, Reach, StorageClass

ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
LEGACY_ZONE = "failure-domain.beta.kubernetes.io/zone"
LEGACY_REGION = "failure-domain.beta.kubernetes.io/region"

_SUCCESSORS = {LEGACY_ZONE: ZONE, LEGACY_REGION: REGION}
_ZONE_LABELS = (ZONE, REGION, *_SUCCESSORS)
_IN_NO_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)


class VolumeTopology:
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


class Disk(NamedTuple):
    """What takes one of a node's attach slots, however many pods use it."""

    driver: str
    handle: str


class _Plugin(NamedTuple):
    name: str
    driver: str
    zone_label: str = ""  # the driver's own, if a volume's zone is restated in it


_EBS = _Plugin("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone")
_GCE = _Plugin("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "topology.gke.io/zone")
_CINDER = _Plugin("kubernetes.io/cinder", "cinder.csi.openstack.org", "topology.cinder.csi.openstack.org/zone")
_AZURE = _Plugin("kubernetes.io/azure-disk", "disk.csi.azure.com")
_PORTWORX = _Plugin("kubernetes.io/portworx-volume", "pxd.portworx.com")
_DRIVERS = {plugin.name: plugin.driver for plugin in (_EBS, _GCE, _CINDER, _AZURE, _PORTWORX)}


def in_tree_disk(sources: InTreeSources) -> Disk | None:
    """CSI drivers have replaced the built-in disk plugins, so such a disk counts for its driver."""
    found = _in_tree(sources)
    return Disk(found[0].driver, found[1]) if found else None


def disk_of(volume: PersistentVolume) -> Disk | None:
    csi = volume.spec.csi
    return Disk(csi.driver, csi.volume_handle) if csi else in_tree_disk(volume.spec)


def future_disk(claim_key: str, storage_class: StorageClass) -> Disk | None:
    """A placeholder for the volume that an unbound claim will get."""
    if not storage_class.provisions:
        return None
    return Disk(_DRIVERS.get(storage_class.provisioner, storage_class.provisioner), f"claim {claim_key}")


def migrated_reach(volume: PersistentVolume) -> tuple[str, Reach] | None:
    """The volume's plugin, and its reach among the nodes that have migrated that plugin, if it can differ there."""
    found = _in_tree(volume.spec)
    if not found or not found[0].zone_label:
        return None
    plugin, reach, labels = found[0], volume.reach, volume.metadata.labels
    zone = next((key for keys in (label_keys(reach), labels) for key in (ZONE, LEGACY_ZONE) if key in keys), ZONE)
    renamed = {zone: plugin.zone_label} | ({LEGACY_REGION: REGION} if zone == LEGACY_ZONE else {})
    zones = () if zone in label_keys(reach) else listed_zones(labels, zone)
    added = (Requirement(plugin.zone_label, "In", zones),) if zones else ()
    return plugin.name, tuple(
        (*(Requirement(renamed.get(each.key, each.key), each.operator, each.values) for each in term), *added)
        for term in reach
    )


def _in_tree(sources: InTreeSources) -> tuple[_Plugin, str] | None:
    if ebs := sources.aws_elastic_block_store:
        return _EBS, ebs.volume_id.rpartition("/")[2]  # also written as aws://zone/id
    if gce := sources.gce_persistent_disk:
        return _GCE, gce.pd_name
    if cinder := sources.cinder:
        return _CINDER, cinder.volume_id
    if azure := sources.azure_disk:
        return _AZURE, azure.uri
    if portworx := sources.portworx_volume:
        return _PORTWORX, portworx.volume_id
    return None
