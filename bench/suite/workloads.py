"""The backlogs: each yields the manifests of a cluster and its pending pods, at a scale."""

import json

from shim.sandbox import manifests

ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"
LARGE_GPU = "80Gi"


def nodes(count):
    for n in range(count):
        yield manifests.node(f"node-{n}", cpu=64, memory="256Gi", labels={ZONE: f"zone-{n % 8}", "rack": str(n % 20)})


def member(job, number, memory="1Gi", **fields):
    labels = {"applicationId": f"job-{job}", "queue": fields.pop("queue", "root.default")}
    return manifests.pod(f"job-{job}-{number}", memory=memory, labels=labels, **fields)


def plain(scale, queue_of=lambda job: "root.default"):
    """Jobs of 10 equal pods with no rules."""
    yield from nodes(int(5000 * scale))
    for job in range(int(1000 * scale)):
        yield from (member(job, number, cpu="500m", queue=queue_of(job)) for number in range(10))


def queues(scale):
    """The same, with each job in its own leaf of a tree that has guarantees and maximums."""
    allowance = {"guaranteed": {"vcore": 2}, "max": {"vcore": 100, "memory": "1Ti"}}
    leaves = [{"name": f"team-{n}", "resources": allowance} for n in range(50)]
    root = {"name": "root", "submitacl": "*", "queues": [{"name": f"unit-{n}", "queues": leaves} for n in range(20)]}
    metadata = {"name": "yunikorn-configs", "namespace": "yunikorn"}
    document = json.dumps({"partitions": [{"name": "default", "queues": [root]}]})
    yield {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"queues.yaml": document}}
    yield from plain(scale, lambda job: f"root.unit-{job % 20}.team-{job // 20 % 50}")


def mixed(scale):
    """Jobs of 10, each of its own size; they take turns at no rule, a node selector, zone spread and anti-affinity."""
    yield from nodes(int(2000 * scale))
    for job in range(int(500 * scale)):
        own = {"labelSelector": {"matchLabels": {"applicationId": f"job-{job}"}}}
        apart = {"requiredDuringSchedulingIgnoredDuringExecution": [own | {"topologyKey": HOSTNAME}]}
        even = own | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        rules = (
            {},
            {"nodeSelector": {"rack": str(job % 20)}},
            {"topologySpreadConstraints": [even]},
            {"affinity": {"podAntiAffinity": apart}},
        )
        yield from (member(job, number, cpu=f"{100 + job * 13}m", **rules[job % 4]) for number in range(10))


def unique(scale):
    """Every pod has its own size, its own application and its own node affinity, so no cached answer fits it."""
    yield from nodes(int(2000 * scale))
    for job in range(int(5000 * scale)):
        racks = {"key": "rack", "operator": "In", "values": [str(job % 20), str(job // 20 % 20)]}
        shunned = {"key": HOSTNAME, "operator": "NotIn", "values": [f"node-{job}"]}
        required = {"nodeSelectorTerms": [{"matchExpressions": [racks, shunned]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
        yield member(job, 0, cpu=f"{100 + job}m", memory=f"{512 + job}Mi", affinity=affinity)


def gpu(scale):
    """Nodes of 8 GPUs in two sizes. Each pod claims 1 large one by a CEL selector, or in every fifth job 4."""
    yield manifests.gpu_class()
    for number, node in enumerate(nodes(int(1000 * scale))):
        yield from (node, manifests.gpu_slice(f"node-{number}", 8, memory=LARGE_GPU if number % 4 else "40Gi"))
    large = f'!device.capacity["{manifests.GPU_DRIVER}"].memory.isLessThan(quantity("{LARGE_GPU}"))'
    for job in range(int(300 * scale)):
        for number in range(10):
            name = f"claim-{job}-{number}"
            yield manifests.gpu_claim(name, 1 if job % 5 else 4, selectors=[large])
            yield member(job, number, claims=[name])


WORKLOADS = {each.__name__: each for each in (plain, queues, mixed, unique, gpu)}
