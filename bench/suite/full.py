"""A full GPU cluster with a short or a long queue of gangs. Each pod that ends frees the capacity for one gang."""

import asyncio
import contextlib
import time

from bench.suite.arena import percentiles
from bench.suite.contenders import YKSHIM
from bench.suite.report import Run
from bench.suite.workloads import member
from shim.kube import kinds
from shim.sandbox import manifests

WAITING_GANGS = {"full-20": 20, "full-2000": 2000}
NODES, GPUS_PER_NODE, GPU = 1000, 8, "nvidia.com/gpu"
ENDS_PER_SECOND, SECONDS = 10, 20
SETTLE_SECONDS = 120  # to tell every waiting pod why it waits, after which the pods begin to end anyway


async def measure(arena, case, scale, limit):
    """An end's clock starts when it is due. A new gang comes with each, so the queue keeps its length."""
    node_count, waiting = int(NODES * scale), max(2, int(WAITING_GANGS[case] * scale))
    await arena.create_all(cluster(node_count))
    await arena.create_all(pod for number in range(waiting) for pod in gang(number))
    with arena.running(YKSHIM) as scheduler:
        await arena.create(probe := member("probe", 0))
        await arena.until_bound([probe["metadata"]["name"]], limit)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(scheduler.until_quiet(), SETTLE_SECONDS)
        began, cpu_before = time.monotonic(), scheduler.cpu_seconds()
        due = [began + number / ENDS_PER_SECOND for number in range(min(node_count, ENDS_PER_SECOND * SECONDS))]
        async with asyncio.TaskGroup() as writes:
            for number, at in enumerate(due):
                await asyncio.sleep(at - time.monotonic())
                path = kinds.POD.path("default", f"running-{number}")
                writes.create_task(arena.client.delete(path, {"gracePeriodSeconds": 0}))
                writes.create_task(arena.create_all(gang(waiting + number)))
        for _ in range(int(limit)):
            await asyncio.sleep(1)
            if len(_starts(arena)) >= len(due):
                break
        starts, cpu = _starts(arena), scheduler.cpu_seconds() - cpu_before
        figures = {"bound": len(starts), "cpuMsPerEnd": 1000 * cpu / len(due), "peakMiB": scheduler.peak_mib()}
    starts += [time.monotonic()] * (len(due) - len(starts))  # an end that started nothing counts with its wait so far
    figures |= percentiles([start - at for at, start in zip(due, starts, strict=False)], "AfterEndMs", 1000)
    return [Run(case, YKSHIM, figures, await arena.violations())]


def cluster(node_count):
    for n in range(node_count):
        yield manifests.node(f"node-{n}", cpu=64, memory="256Gi", resources={GPU: str(GPUS_PER_NODE)})
        labels = {"applicationId": f"running-{n}", "queue": "root.default"}
        yield manifests.pod(f"running-{n}", resources={GPU: str(GPUS_PER_NODE)}, labels=labels, nodeName=f"node-{n}")


def gang(number):
    """Two or four pods that need a node's worth of GPUs together. Each gang has its own amount of CPU."""
    size, name = 4 if number % 2 else 2, f"gang-{number}"
    fields = {
        "cpu": f"{1000 + number}m",
        "resources": {GPU: str(GPUS_PER_NODE // size)},
        "labels": {"applicationId": name, "queue": "root.default", "kueue.x-k8s.io/pod-group-name": name},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": str(size)},
    }
    return [manifests.pod(f"{name}-{index}", **fields) for index in range(size)]


def _starts(arena):
    """When each gang's first pod was seen bound, the earliest first."""
    firsts = {}
    for name, at in arena.bound_at.items():
        if name.startswith("gang-"):
            firsts.setdefault(name.rpartition("-")[0], at)
    return list(firsts.values())
