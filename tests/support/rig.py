"""The real cache and the real core, wired together in memory and fed with manifests."""

import copy
import itertools
import json
from datetime import UTC, datetime

import msgspec

from shim.cache.cache import KINDS, Cache
from shim.config.configmaps import merge
from shim.core.machine import Core
from shim.kube import workloads
from shim.kube.fields import with_unknown_field
from shim.kube.objects import ConfigMap
from si_proto import sync_pb2
from si_proto.extensions_pb2 import Options

NAMESPACED = {
    "Pod",
    "PersistentVolumeClaim",
    "ResourceClaim",
    "ResourceClaimTemplate",
    "CSIStorageCapacity",
    "PodDisruptionBudget",
    *workloads.KINDS,
}
START = 1_800_000_000.0


class Rig:
    """Nothing is written anywhere: a decision stays in flight until `bind`, or until the bound pod is applied."""

    def __init__(self, queues="", now=START, **options):
        self.now = now
        self.options = Options(**options)
        self.manifests = {}
        self.sync_responses, self.events, self.decided, self.evicted = [], [], [], []
        self._versions = itertools.count(1)
        self._changed = False
        self.cache = Cache("yunikorn", _Recorder(self), self._note_change, lambda: self.now)
        self.cache.configure(_settings(queues))
        self._register()

    def apply(self, *manifests):
        self.watch(*manifests)
        self.settle()

    def watch(self, *manifests):
        """Show manifests to the cache, and go no further."""
        for manifest in manifests:
            manifest = self._as_stored(manifest)
            kind, meta = manifest["kind"], manifest["metadata"]
            if (namespace := meta.get("namespace")) and ("Namespace", namespace) not in self.manifests:
                self.watch({"kind": "Namespace", "metadata": {"name": namespace}})
            raw = json.dumps(manifest).encode()
            current = with_unknown_field(msgspec.json.decode(raw, type=KINDS[kind]), raw)
            self.manifests[kind, current.metadata.key] = manifest
            self.cache.watched(kind, current.metadata.key, current)

    def delete(self, kind, name, namespace="default", *, settle=True):
        key = _key(kind, name, namespace)
        self.manifests.pop((kind, key), None)
        self.cache.watched(kind, key, None)
        if settle:
            self.settle()

    def get(self, kind, name, namespace="default"):
        return copy.deepcopy(self.manifests[kind, _key(kind, name, namespace)])

    def configure(self, queues):
        self.cache.configure(_settings(queues))
        self.settle()

    def advance(self, seconds):
        self.now += seconds
        self.settle()

    def bind(self, *names, namespace="default"):
        """Carry out the decisions for these pods, or for all."""
        tasks = [self.task(name, namespace) for name in names] or self.in_flight()
        for task in tasks:
            pod = self.manifests["Pod", task.name]
            self.watch({**pod, "spec": {**pod["spec"], "nodeName": task.node}})
        self.settle()

    def restart_core(self):
        self.cache.core_lost("the test restarted it")
        self._register()

    def in_flight(self):
        return [task for task in self.cache.tasks.by_uid.values() if task.decision]

    def task(self, name, namespace="default"):
        return self.cache.tasks.by_key[name if "/" in name else f"{namespace}/{name}"]

    def node_of(self, name, namespace="default"):
        return self.task(name, namespace).node or None

    def reason(self, name, namespace="default"):
        refusal = self.task(name, namespace).refusal
        return refusal.message if refusal else ""

    def grants(self, name, namespace="default"):
        decision = self.task(name, namespace).decision
        return {rule: json.loads(grant) for rule, grant in decision.grants.items()} if decision else {}

    def settle(self):
        busy = True
        while busy:
            self._changed = False
            self._end_bindings()
            for request in self.cache.differences():
                self.core.receive(request, self.now)
            busy = self.core.run(self.now, 1000)
            for response in self.core.take():
                if isinstance(response, sync_pb2.SyncResponse):
                    self.sync_responses.append(response)
                self.cache.receive(response)
            busy = busy or self._changed

    def _end_bindings(self):
        for task in self.in_flight():
            if task.pod.spec.node_name == task.node:
                self.cache.decisions.bound(task)
            elif task.objection or task.node not in self.cache.nodes.by_name:
                self.cache.decisions.not_bound(task, self.cache.decisions.objection(task), stale=True)

    def _register(self):
        registration = f"registration-{next(self._versions)}"
        self.core = Core(self.cache.registration(self.options), registration, self.now)
        self.cache.registered(registration)
        self.settle()

    def _note_change(self):
        self._changed = True

    def _as_stored(self, manifest):
        """With what the API server would add."""
        manifest = copy.deepcopy(manifest)
        kind, meta, version = manifest["kind"], manifest["metadata"], next(self._versions)
        if kind in NAMESPACED:
            meta.setdefault("namespace", "default")
        stored = self.manifests.get((kind, _key(kind, meta["name"], meta.get("namespace"))), {}).get("metadata", {})
        meta.setdefault("uid", stored.get("uid", f"{meta['name']}-uid-{version}"))
        created = datetime.fromtimestamp(int(self.now), UTC).isoformat()
        meta.setdefault("creationTimestamp", stored.get("creationTimestamp", created))
        meta["resourceVersion"] = str(version)
        for container in manifest.get("spec", {}).get("containers", []) if kind == "Pod" else ():
            resources = container.setdefault("resources", {})
            resources["requests"] = {**resources.get("limits", {}), **resources.get("requests", {})}
        return manifest


class _Recorder:
    def __init__(self, rig):
        self._rig = rig

    def bind(self, task):
        self._rig.decided.append(task.pod.metadata.name)
        self._rig.cache.decisions.settle(task)

    def interrupt(self, task):
        self._rig.cache.shared.changed()

    def report(self, task):
        pass

    def event(self, task, reason, message, *, warning=False):
        self._rig.events.append((task.pod.metadata.name, reason, message))

    def evict(self, victims, message):
        for task in victims:
            self._rig.evicted.append(task.pod.metadata.name)
            self.event(task, "Preempted", message)

    def nominate(self, task):
        pass

    def release_claim(self, claim):
        pass


def _key(kind, name, namespace):
    return f"{namespace}/{name}" if kind in NAMESPACED and "/" not in name else name


def _settings(queues):
    return merge(None, ConfigMap(data={"queues.yaml": queues}))
