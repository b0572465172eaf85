"""Which CSI driver attaches a volume, given that drivers have replaced Kubernetes' built-in disk plugins."""

from typing import NamedTuple

from shim.core.plugins.volumes.reach import LEGACY_REGION, LEGACY_ZONE, REGION, ZONE, label_keys, listed_zones
from shim.model.selectors import Requirement
from shim.model.volumes import InTreeSources, PersistentVolume, Reach, StorageClass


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
    found = _in_tree(sources)
    return Disk(found[0].driver, found[1]) if found else None


def disk_of(volume: PersistentVolume) -> Disk | None:
    csi = volume.spec.csi
    return Disk(csi.driver, csi.volume_handle) if csi else in_tree_disk(volume.spec)


def future_disk(claim_key: str, storage_class: StorageClass) -> Disk | None:
    """Stands for the volume that an unbound claim will get."""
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
