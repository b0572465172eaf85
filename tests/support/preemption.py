"""A rig with queues to preempt between, which also plays the kubelet and the claim controller."""

import json

import yaml

from shim.sandbox import manifests
from tests.support.rig import Rig

GPUS = "gpu.example.com.deviceclass.resource.k8s.io/devices"
DELAY = 5


def queue(name, *children, guaranteed=None, most=None, limits=None, **properties):
    """Properties are spelled with underscores: `preemption_policy="fence"`."""
    resources = {key: value for key, value in (("guaranteed", guaranteed), ("max", most)) if value}
    spelled = {key.replace("_", "."): str(value) for key, value in properties.items()}
    return {"name": name, "resources": resources, "properties": spelled, "queues": list(children), **(limits or {})}


def document(*queues, **preemption):
    root = queue("root", *queues, preemption_delay=f"{DELAY}s") | {"submitacl": "*"}
    partition = {"name": "default", "placementrules": [{"name": "provided"}], "queues": [root]}
    return yaml.safe_dump({"partitions": [partition | {"preemption": preemption}]})


def pod(name, queue, cpu=1, *, app=None, labels=None, **more):
    labels = {"applicationId": app or name, "queue": f"root.{queue}", **(labels or {})}
    return manifests.pod(name, cpu=cpu, labels=labels, **more)


def member(name, queue, gang, size, cpu=1, **more):
    group = {"name": "workers", "minMember": size, "minResource": {"cpu": str(cpu)}}
    annotations = {
        "yunikorn.apache.org/task-group-name": "workers",
        "yunikorn.apache.org/task-groups": json.dumps([group]),
    }
    return pod(name, queue, cpu, app=gang, annotations=annotations, **more)


def budget(name, allowed, **labels):
    spec, status = {"selector": {"matchLabels": labels}}, {"disruptionsAllowed": allowed}
    return {"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec, "status": status}


class Arena(Rig):
    def __init__(self, *queues, nodes=(), preemption=None, **options):
        super().__init__(document(*queues, **(preemption or {})), **options)
        self.apply(*(manifests.node(f"n{number}", cpu=cpu) for number, cpu in enumerate(nodes, 1)))

    @property
    def partition(self):
        return self.core.partition

    def run(self, *objects):
        """Apply them, and carry out every decision."""
        self.apply(*objects)
        while tasks := self.in_flight():
            for task in tasks:
                self._write_claims(task)
            self.bind(*(task.name for task in tasks))

    def contend(self, *objects):
        """Apply them, let the delay pass, and give the new victims."""
        before = len(self.evicted)
        self.apply(*objects)
        self.advance(DELAY)
        return sorted(self.evicted[before:])

    def terminate(self, *names):
        for name in names:
            manifest = self.get("Pod", name)
            manifest["metadata"]["deletionTimestamp"] = "2027-01-15T08:00:00Z"
            self.watch(manifest)
        self.settle()

    def finish(self, *names, free_claims=True):
        for name in names:
            self.delete("Pod", name, settle=False)
        self.settle()
        if free_claims:
            self.free_claims()
        self.run()

    def free_claims(self):
        alive = {manifest["metadata"]["uid"] for (kind, _), manifest in self.manifests.items() if kind == "Pod"}
        for (kind, _), claim in list(self.manifests.items()):
            if kind == "ResourceClaim" and (reserved := claim.get("status", {}).get("reservedFor")):
                users = [user for user in reserved if user["uid"] in alive]
                if users != reserved:
                    self.watch(claim | {"status": claim["status"] | {"reservedFor": users} if users else {}})
        self.settle()

    def leftovers(self):
        """What the core still keeps or counts once every pod is deleted."""
        self.finish(*self.cache.tasks.by_key)
        partition, root = self.partition, self.partition.queues.root
        reservations, terminating = partition.reservations, partition.terminating
        kept = [
            reservations.by_holder,
            reservations.lendable,
            reservations.awaiting,
            terminating.versions,
            terminating.victims(),
        ]
        counted = [
            root.account.allocated,
            root.leaving,
            root.reserved,
            *(queue.account.promised for queue in partition.queues.by_path.values()),
        ]
        counted += [
            *(node.devices for node in partition.nodes.by_name.values()),
            *(node.asks for node in partition.nodes.by_name.values()),
        ]
        return [each for each in (*kept, *counted) if each]

    def refuse(self, name):
        self.cache.decisions.victims_stay([self.task(name)], [])
        self.settle()

    def _write_claims(self, task):
        meta = task.pod.metadata
        for grant in self.grants(task.name).get("devices", {}).get("claims", []):
            claim = self.get("ResourceClaim", grant["name"])
            users = claim.get("status", {}).get("reservedFor", [])
            users.append({"resource": "pods", "name": meta.name, "uid": meta.uid})
            self.watch(claim | {"status": {"allocation": grant["allocation"], "reservedFor": users}})
