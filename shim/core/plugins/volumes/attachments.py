"""The disks on each node, counted against the limits that its CSI drivers report."""

from collections.abc import Collection
from functools import partial

import numpy as np

from shim.core.plugins.volumes import hints as hints
from shim.core.plugins.volumes.drivers import Disk
from shim.core.plugins.volumes.index import Index
from shim.core.state.columns import Column, Shared
from shim.core.state.hints import RequeueHints
from shim.core.state.nodes import ChangeLog, Mask, Node, NodeTable
from shim.model.quantity import INT64_MAX
from shim.model.volumes import CsiNode


class Attachments:
    """Nodes go by name here, as CSINodes and VolumeAttachments can come before their nodes and outlast them."""

    def __init__(self, nodes: NodeTable, hints: RequeueHints) -> None:
        self._nodes, self._hints = nodes, hints
        self._changes = ChangeLog()
        self._limits: dict[str, dict[str, int]] = {}
        self._spare: Shared[str, Column[np.int64]] = Shared()  # for each driver that some node limits
        self._plugins: dict[str, list[str]] = {}
        self._migrated: Shared[str, Column[np.bool_]] = Shared()
        self._used: Index[tuple[str, str], str] = Index()  # the handles that pods use, by node and driver
        self._attached: Index[tuple[str, str], str] = Index()  # those that VolumeAttachments name
        self._users: Index[Disk, str] = Index()  # the same two relations, from disk to nodes
        self._holders: Index[Disk, str] = Index()
        self._supposed_detached: Index[str, str] = Index()  # handles, by driver

    def update_node(self, name: str, csi_node: CsiNode | None) -> None:
        limits, plugins = self._limits.pop(name, {}), self._plugins.pop(name, [])
        if csi_node:
            self._limits[name], self._plugins[name] = csi_node.limits, csi_node.migrated_plugins
        for driver in self._limits.get(name, ()):
            self._spare.acquire(driver, partial(self._spare_column, driver))
        for plugin in self._plugins.get(name, ()):
            self._migrated.acquire(plugin, partial(self._migrated_column, plugin))
        for driver, limit in limits.items():
            self._spare.release(driver)
            if self._limit(name, driver) > limit:
                self._hints.announce(hints.slot_freed(driver))
        for plugin in plugins:
            self._migrated.release(plugin)
        if plugins != self._plugins.get(name, []):
            self._hints.announce(hints.MIGRATION)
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

    def suppose_detached(self, disk: Disk, detached: bool) -> None:
        if detached:
            self._supposed_detached.add(disk.driver, disk.handle)
        else:
            self._supposed_detached.remove(disk.driver, disk.handle)
        for node in self._holders[disk]:
            self._touch(node)

    def migrated(self, plugin: str) -> Mask:
        """The nodes on which a driver has replaced the built-in plugin."""
        column = self._migrated.values.get(plugin)
        return column.values() if column else np.zeros_like(self._nodes.present)

    def room_for(self, driver: str, disks: Collection[Disk]) -> Mask | None:
        """The nodes that can attach those of the disks that their pods do not use yet, if any node has a limit."""
        column = self._spare.values.get(driver)
        if column is None:
            return None
        spare = column.values()
        room = spare >= len(disks)
        if not room.all(where=self._nodes.present):
            needed = np.full(len(spare), len(disks))
            for disk in disks:
                needed[[self._nodes.by_name[name].index for name in self._users[disk]]] -= 1
            room = spare >= needed
        return room

    def _spare_column(self, driver: str) -> Column[np.int64]:
        return Column(self._nodes, np.int64, partial(self._spare_at, driver), self._changes)

    def _migrated_column(self, plugin: str) -> Column[np.bool_]:
        return Column(self._nodes, np.bool_, lambda node: plugin in self._plugins.get(node.name, ()), self._changes)

    def _spare_at(self, driver: str, node: Node) -> int:
        used, leaving = self._used[node.name, driver], self._supposed_detached[driver]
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
