"""Each node's CSI drivers and their attach limits, and the in-line disks that pods cannot share."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np

from shim.core.plugins.candidates import Candidates
from shim.core.plugins.volumes import hints
from shim.core.plugins.volumes.topology import Disk, VolumeTopology
from shim.core.state.asks import Ask
from shim.core.state.columns import Column, Shared
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import RequeueHints
from shim.core.state.nodes import ChangeLog, Mask, Node, NodeTable
from shim.model.quantity import INT64_MAX
from shim.model.volumes import CsiNode
from shim.util.index import Index


class Attachments:
    """Keyed by node name, as CSINodes and VolumeAttachments can come before their nodes and outlast them."""

    def __init__(self, nodes: NodeTable, hints: RequeueHints) -> None:
        self._nodes, self._hints = nodes, hints
        self._changes = ChangeLog()
        self._limits: dict[str, dict[str, int]] = {}
        self._spare: Shared[str, Column[np.int64]] = Shared()  # for each driver that some node limits
        self._installed: dict[str, list[str]] = {}  # each node's drivers, and the built-in plugins that they replace
        self._having: Shared[str, Column[np.bool_]] = Shared()
        self._used: Index[tuple[str, str], str] = Index()  # the handles that pods use, by node and driver
        self._attached: Index[tuple[str, str], str] = Index()  # those that VolumeAttachments name
        self._users: Index[Disk, str] = Index()  # the same two relations, from disk to nodes
        self._holders: Index[Disk, str] = Index()
        self._assumed_detached: Index[str, str] = Index()  # handles, by driver

    def update_node(self, name: str, csi_node: CsiNode | None) -> None:
        limits, installed = self._limits.pop(name, {}), self._installed.pop(name, [])
        if csi_node:
            self._limits[name], self._installed[name] = csi_node.limits, csi_node.drivers + csi_node.migrated_plugins
        for driver in self._limits.get(name, ()):
            self._spare.acquire(driver, partial(self._spare_column, driver))
        for driver in self._installed.get(name, ()):
            self._having.acquire(driver, partial(self._having_column, driver))
        for driver, limit in limits.items():
            self._spare.release(driver)
            if self._limit(name, driver) > limit:
                self._hints.announce(hints.slot_freed(driver))
        for driver in installed:
            self._having.release(driver)
        if installed != self._installed.get(name, []):
            self._hints.announce(hints.NODE_DRIVERS)
        self._touch(name)

    def use(self, node: str, disk: Disk) -> None:
        self._users.add(disk, node)
        if self._used.add((node, disk.driver), disk.handle):
            self._touch(node)
            self._hints.announce(hints.disk_attached(*disk))

    def stop_using(self, node: str, disk: Disk) -> None:
        self._users.remove(disk, node)
        if self._used.remove((node, disk.driver), disk.handle):
            self._freed(node, disk)

    def attach(self, node: str, disk: Disk) -> None:
        self._attached.add((node, disk.driver), disk.handle)
        self._holders.add(disk, node)
        self._touch(node)

    def detach(self, node: str, disk: Disk) -> None:
        self._attached.remove((node, disk.driver), disk.handle)
        self._holders.remove(disk, node)
        self._freed(node, disk)

    def assume_detached(self, disk: Disk, detached: bool) -> None:
        if detached:
            self._assumed_detached.add(disk.driver, disk.handle)
        else:
            self._assumed_detached.remove(disk.driver, disk.handle)
        for node in self._holders[disk]:
            self._touch(node)

    def having(self, driver: str) -> Mask:
        """The nodes that have the driver. Given a built-in plugin, those on which a driver has replaced it."""
        column = self._having.values.get(driver)
        return column.values() if column else np.zeros_like(self._nodes.present)

    def can_attach(self, driver: str, disks: Collection[Disk]) -> Mask | None:
        """The nodes that can attach those of the disks that their pods do not use yet, if any node has a limit."""
        column = self._spare.values.get(driver)
        if column is None:
            return None
        spare = column.values()
        fits = spare >= len(disks)
        if not fits.all(where=self._nodes.present):
            needed = np.full(len(spare), len(disks))
            for disk in disks:
                needed[[self._nodes.by_name[name].index for name in self._users[disk]]] -= 1
            fits = spare >= needed
        return fits

    def _spare_column(self, driver: str) -> Column[np.int64]:
        return Column(self._nodes, np.int64, partial(self._spare_at, driver), self._changes)

    def _having_column(self, driver: str) -> Column[np.bool_]:
        return Column(self._nodes, np.bool_, lambda node: driver in self._installed.get(node.name, ()), self._changes)

    def _spare_at(self, driver: str, node: Node) -> int:
        used, leaving = self._used[node.name, driver], self._assumed_detached[driver]
        lingering = sum(handle not in used and handle not in leaving for handle in self._attached[node.name, driver])
        return max(0, self._limit(node.name, driver) - len(used) - lingering)

    def _limit(self, node: str, driver: str) -> int:
        return min(self._limits.get(node, {}).get(driver, INT64_MAX), INT64_MAX)

    def _freed(self, node: str, disk: Disk) -> None:
        self._touch(node)
        if disk.driver in self._limits.get(node, ()) and disk.handle not in self._used[node, disk.driver]:
            self._hints.announce(hints.slot_freed(disk.driver))

    def _touch(self, name: str) -> None:
        if node := self._nodes.by_name.get(name):
            self._changes.touch(node.index)


class DiskConflicts:
    """Two pods on a node may share a disk from their own specs only to read it, if at all."""

    def __init__(self, topology: VolumeTopology, hints: RequeueHints) -> None:
        self._topology, self._hints = topology, hints
        self._nodes: Index[tuple[str, bool], str] = Index()  # by disk, and whether it is only read

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        for disk, read_only in _mounts(ask):
            users = [*self._nodes[disk, False], *(() if read_only else self._nodes[disk, True])]
            if users:
                cause = Cause("disk-conflict", f"with {disk} in use", (hints.disk_released(disk),))
                candidates.keep(~self._topology.named(users), cause)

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
