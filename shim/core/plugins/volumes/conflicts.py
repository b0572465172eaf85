"""Disks written into a pod's own spec, which two pods on a node may share only to read, if at all."""

from collections.abc import Iterator

from shim.core.plugins.candidates import Candidates
from shim.core.plugins.volumes import hints as hints
from shim.core.plugins.volumes.index import Index
from shim.core.plugins.volumes.reach import Topology
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import RequeueHints
from shim.core.state.nodes import Node


class DiskConflicts:
    def __init__(self, topology: Topology, hints: RequeueHints) -> None:
        self._topology, self._hints = topology, hints
        self._nodes: Index[tuple[str, bool], str] = Index()  # by disk, and whether it is only read

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        for disk, read_only in _mounts(ask):
            rivals = [*self._nodes[disk, False], *(() if read_only else self._nodes[disk, True])]
            if rivals:
                cause = Cause("disk-conflict", f"with {disk} in use", (hints.disk_released(disk),))
                candidates.keep(~self._topology.named(rivals), cause)

    def reserve(self, ask: Ask, node: Node) -> None:
        for mount in _mounts(ask):
            self._nodes.add(mount, node.name)

    def unreserve(self, ask: Ask, node: Node) -> None:
        for disk, read_only in _mounts(ask):
            if self._nodes.remove((disk, read_only), node.name):
                self._hints.announce(hints.disk_released(disk))


def _mounts(ask: Ask) -> Iterator[tuple[str, bool]]:
    """Each disk's name, and whether the pod can share it with readers."""
    for volume in ask.rules.volumes:
        if gce := volume.gce_persistent_disk:
            yield f"GCE disk {gce.pd_name}", gce.read_only
        if ebs := volume.aws_elastic_block_store:
            yield f"EBS volume {ebs.volume_id}", False
        if iscsi := volume.iscsi:
            yield f"iSCSI target {iscsi.iqn}", iscsi.read_only
        if rbd := volume.rbd:
            for monitor in rbd.monitors:
                yield f"RBD image {rbd.pool}/{rbd.image} at {monitor}", rbd.read_only
