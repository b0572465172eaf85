"""Pods bound per second, from a scheduler's start until a backlog is gone. Run by `make bench`."""

import argparse
import asyncio
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

import uvloop

from shim.cache.pod_size import pod_size
from shim.kube import kinds
from shim.kube.client import connect
from shim.kube.informer import Informer
from shim.kube.objects import Node, Pod
from shim.model.devices import ResourceClaim
from shim.model.meta import KubeObject
from shim.model.resources import from_quantities
from shim.sandbox import Sandbox, manifests
from shim.sandbox.control_plane import free_port

ZONE = "topology.kubernetes.io/zone"
WRITERS = 32


def nodes(count):
    for n in range(count):
        yield manifests.node(f"node-{n}", cpu=64, memory="256Gi", labels={ZONE: f"zone-{n % 8}", "rack": str(n % 20)})


def member(job, number, **fields):
    labels = {"applicationId": f"job-{job}", "queue": fields.pop("queue", "root.default")}
    return manifests.pod(f"job-{job}-{number}", memory="1Gi", labels=labels, **fields)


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
        apart = {"requiredDuringSchedulingIgnoredDuringExecution": [own | {"topologyKey": "kubernetes.io/hostname"}]}
        even = own | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        rules = (
            {},
            {"nodeSelector": {"rack": str(job % 20)}},
            {"topologySpreadConstraints": [even]},
            {"affinity": {"podAntiAffinity": apart}},
        )
        yield from (member(job, number, cpu=f"{100 + job * 13}m", **rules[job % 4]) for number in range(10))


def gpu(scale):
    """Nodes of 8 GPUs in two sizes. Each pod claims 1 large one by a CEL selector, or in every fifth job 4."""
    yield manifests.gpu_class()
    for number, node in enumerate(nodes(int(1000 * scale))):
        yield from (node, manifests.gpu_slice(f"node-{number}", 8, memory="80Gi" if number % 4 else "40Gi"))
    large = f'!device.capacity["{manifests.GPU_DRIVER}"].memory.isLessThan(quantity("80Gi"))'
    for job in range(int(300 * scale)):
        for number in range(10):
            name = f"claim-{job}-{number}"
            yield manifests.gpu_claim(name, 1 if job % 5 else 4, selectors=[large])
            yield member(job, number, claims=[name])


WORKLOADS = {each.__name__: each for each in (plain, queues, mixed, gpu)}


async def create(client, objects):
    todo = iter(objects)

    async def writer():
        for manifest in todo:
            await client.post(kinds.BY_NAME[manifest["kind"]].path(manifest["metadata"].get("namespace", "")), manifest)

    await asyncio.gather(*(writer() for _ in range(WRITERS)))


async def listed(client, kind, model):
    found = {}
    informer = Informer(client, kind, model, found.__setitem__)
    running = asyncio.create_task(informer.run())
    await informer.synced.wait()
    running.cancel()
    return list(found.values())


async def violations(client):
    used = Counter()
    for pod in await listed(client, kinds.POD, Pod):
        used.update({(pod.spec.node_name, name): amount for name, amount in pod_size(pod).items()})
    overfull = sum(
        used[node.metadata.name, name] > amount
        for node in await listed(client, kinds.NODE, Node)
        for name, amount in from_quantities(node.status.allocatable).items()
    )
    allocations = filter(
        None, (claim.status.allocation for claim in await listed(client, kinds.RESOURCE_CLAIM, ResourceClaim))
    )
    holders = Counter((result.pool, result.device) for each in allocations for result in each.devices.results)
    return overfull + sum(count > 1 for count in holders.values())


def start(sandbox, scheduler):
    if scheduler == "kube-scheduler":
        return sandbox.start_kube_scheduler("yunikorn")
    flags = ["--kubeconfig", sandbox.kubeconfig, "--listen", f"127.0.0.1:{free_port()}"]
    return sandbox.spawn("ykshim", [sys.executable, "-m", "shim", "run", *flags])


def usage(pid):
    """CPU seconds, and peak resident MiB."""
    times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK"), int(status["VmHWM"].split()[0]) // 1024


async def measure(sandbox, scheduler, objects, limit):
    total, bound, done = sum(each["kind"] == "Pod" for each in objects), set(), asyncio.Event()

    def seen(key, _):
        bound.add(key)
        if len(bound) == total:
            done.set()

    async with await connect(str(sandbox.kubeconfig)) as client:
        await create(client, objects)
        informer = Informer(client, kinds.POD, KubeObject, seen, field_selector="spec.nodeName!=")
        watching = asyncio.create_task(informer.run())
        await informer.synced.wait()
        began, process = time.monotonic(), start(sandbox, scheduler)
        await asyncio.wait([asyncio.create_task(done.wait())], timeout=limit)
        seconds, count, (cpu, memory) = time.monotonic() - began, len(bound), usage(process.pid)
        process.kill()
        watching.cancel()
        figures = {"bound": count, "of": total, "podsPerSecond": round(count / seconds, 1)}
        figures |= {"cpuMsPerPod": round(1000 * cpu / max(1, count), 2), "peakMiB": memory}
        return figures | {"violations": await violations(client)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--scheduler", action="append", choices=("kube-scheduler", "ykshim"))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--limit", type=float, default=60, help="seconds after which a run is cut off")
    arguments = parser.parse_args()
    for name in arguments.workloads:
        objects = list(WORKLOADS[name](arguments.scale))
        for scheduler in arguments.scheduler or ["kube-scheduler", "ykshim"][name == "queues" :]:
            with Sandbox(kubelet=False) as sandbox:
                sandbox.controllers.stop()  # they would only compete for the cores
                sandbox.api.create(manifests.namespace("yunikorn"))
                row = uvloop.run(measure(sandbox, scheduler, objects, arguments.limit))
            print(json.dumps({"workload": name, "scheduler": scheduler, **row}), flush=True)


if __name__ == "__main__":
    main()
