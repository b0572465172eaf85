"""The planner in virtual time: over the in-memory rig, and a cloud that does what the test says when it says it."""

import itertools
import json
from dataclasses import replace
from datetime import UTC, datetime

import msgspec

from shim.autoscale.groups import GroupOptions, GroupStatus, Instance, InstanceState, ScaleError
from shim.autoscale.objects import CloudNode
from shim.autoscale.planner.planner import Planner
from shim.autoscale.planner.policy import Policy
from shim.autoscale.specs import GroupSpec
from shim.autoscale.templates import NodeTemplate
from shim.cache.cache import KINDS
from shim.core.views.registry import query
from shim.model import scaling
from shim.model.devices import ResourceSlice
from shim.model.selectors import Taint
from shim.sandbox import manifests
from tests.support.rig import Rig


class Group:
    def __init__(self, name, *, cpu=16, memory="64Gi", gpus=0, labels=None, taints=(), resources=None, min=0, max=100):
        self.spec = GroupSpec(min, max, "default", name)
        self.shape = {"cpu": cpu, "memory": memory, "labels": labels, "resources": resources, "taints": list(taints)}
        self.gpus, self.target, self.machines = gpus, 0, {}
        self.flags, self.overrides, self.error = {}, GroupOptions(), None
        self.writes = []
        self._numbers = itertools.count()

    def status(self):
        return GroupStatus(True, self.target, **self.flags)

    def options(self):
        return self.overrides

    def instances(self):
        return list(self.machines.values())

    def template(self):
        capacity = manifests.node("", **self.shape)["status"]["capacity"]
        slices = (msgspec.convert(manifests.gpu_slice("x", self.gpus), ResourceSlice).spec,) if self.gpus else ()
        taints = tuple(Taint(**taint) for taint in self.shape["taints"])
        return NodeTemplate(self.shape["labels"] or {}, taints, capacity, capacity, slices)

    async def claim(self):
        self._check()

    async def increase(self, count):
        self._check()
        assert self.target + count <= self.spec.max_size
        self.target += count
        self.writes.append(count)

    async def decrease(self, count):
        self.target -= count
        self.writes.append(-count)

    async def delete(self, instances):
        self._check()
        self.target -= len(instances)
        assert self.target >= self.spec.min_size
        for instance in instances:
            self.machines[instance.name] = replace(instance, state=InstanceState.DELETING)
            self.writes.append(instance.name)
        return []

    def make_machines(self, now, *, error=None):
        while sum(one.state is not InstanceState.DELETING for one in self.machines.values()) < self.target:
            name = f"{self.spec.name}-{next(self._numbers)}"
            created = datetime.fromtimestamp(now, UTC)
            self.machines[name] = Instance(name, name, InstanceState.CREATING, "", created, error)

    def _check(self):
        if self.error:
            raise self.error


class World(Rig):
    """It is also the planner's provider and cluster."""

    def __init__(self, *groups, queues="", **policy):
        self.groups = {group.spec.id: group for group in groups}
        self.policy, self.stale, self.evictions, self.unevictable = Policy(**policy), "", [], set()
        self.unseen = []  # manifests that only catching up brings
        super().__init__(queues)
        self.restart_planner()
        self.apply(manifests.gpu_class())

    def restart_planner(self):
        self.planner = Planner(self.policy, self, self, self.cache)
        for manifest in self.manifests.values():
            self._show_planner(manifest)

    def watch(self, *given):
        for manifest in given:
            stored = self._as_stored(manifest)
            super().watch(stored)
            self._show_planner(stored)

    def delete(self, kind, name, namespace="default", *, settle=True):
        super().delete(kind, name, namespace, settle=settle)
        self.planner.watched(kind, f"{namespace}/{name}" if kind == "Pod" else name, None)

    async def run(self, *pauses):
        """One round at once, or one after each pause."""
        for seconds in pauses or (0,):
            self.advance(seconds)
            await self.planner.round(self.now)

    def join(self, group, *, slices=True, count=None, ready=True):
        group.make_machines(self.now)
        for machine in [one for one in group.instances() if one.state is InstanceState.CREATING][:count]:
            group.machines[machine.name] = replace(machine, state=InstanceState.RUNNING, node_name=machine.name)
            self.apply(manifests.node(machine.name, ready=ready, **group.shape))
            if slices and group.gpus:
                self.apply(manifests.gpu_slice(machine.name, group.gpus))

    def start_with(self, group, count, **how):
        group.target = count
        self.join(group, **how)

    def targets(self):
        return {group.spec.name: group.target for group in self.groups.values() if group.target}

    def outlook(self, name):
        return self.planner.outlook(self.task(name).uid)

    def report(self, group):
        return next(report for report in self.planner.report() if report.id == group.spec.id)

    def trouble(self):
        return self.stale

    async def pause(self):
        pass

    async def catch_up(self):
        unseen, self.unseen = self.unseen, []
        self.apply(*unseen)

    async def growth(self, question):
        return self._ask(scaling.GROWTH_QUERY, question)

    async def emptying(self, question):
        return self._ask(scaling.EMPTYING_QUERY, question)

    async def mark(self, node, marks):
        manifest = self.get("Node", node.metadata.name)
        patch = marks.patch(manifest["spec"].get("taints", []))
        annotations = manifest["metadata"].get("annotations", {}) | patch["metadata"]["annotations"]
        manifest["metadata"]["annotations"] = {key: value for key, value in annotations.items() if value is not None}
        self.apply(manifest | {"spec": manifest["spec"] | patch["spec"]})

    async def evict(self, pod):
        if pod.metadata.name in self.unevictable:
            raise ScaleError(f"cannot evict pod {pod.metadata.key}")
        self.evictions.append(pod.metadata.name)
        manifest = self.get("Pod", pod.metadata.key)
        manifest["metadata"]["deletionTimestamp"] = datetime.fromtimestamp(self.now, UTC).isoformat()
        self.apply(manifest)

    def records(self, name, question):
        return query(self.core, name, json.loads(msgspec.json.encode({"question": question})))

    def _ask(self, name, question):
        (answer,) = filter(None, self.records(name, question))
        return answer

    def _show_planner(self, manifest):
        kind = manifest["kind"]
        current = msgspec.convert(manifest, CloudNode if kind == "Node" else KINDS[kind])
        self.planner.watched(kind, current.metadata.key, current)


def pods(prefix, count, **fields):
    return [manifests.pod(f"{prefix}-{index}", **fields) for index in range(count)]


def gpu_pods(make, prefix, count, gpus):
    """Pods from `make(name, claims=...)`, each with a claim of its own."""
    names = [f"{prefix}-{index}" for index in range(count)]
    return [each for name in names for each in (manifests.gpu_claim(name, gpus), make(name, claims=[name]))]


def owned(pod, kind="ReplicaSet"):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": "owner", "controller": True}
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": [owner]}}
