"""One cluster in three phases: idle, under steady arrivals, and the same beside waiting pods and changing nodes."""

import asyncio
import contextlib
import time
from itertools import count

from bench.suite.arena import percentiles
from bench.suite.contenders import CEILING
from bench.suite.report import Run
from bench.suite.workloads import ZONE, member, nodes
from shim.kube import kinds
from shim.sandbox import manifests

NODES, UNSCHEDULABLE = 5000, 10_000
PODS_PER_SECOND, SECONDS = 100, 20
NODE_CHANGES_PER_SECOND = 5
SETTLE_SECONDS = 120  # to work through the unschedulable pods, after which the arrivals begin anyway


async def measure(arena, name, scale, limit):
    await arena.create_all(nodes(int(NODES * scale)))
    runs = []
    with arena.running(name) as contender:
        contender.offer(probe := member("probe", 0))
        await arena.create(probe)
        await arena.until_bound([probe["metadata"]["name"]], limit)
        if name != CEILING:
            await contender.until_quiet()
            runs.append(Run("idle", name, await _idle(contender)))
        runs.append(Run("steady", name, await _arrivals(arena, contender, name, "steady", limit)))
        await arena.create_all(_unschedulable(int(UNSCHEDULABLE * scale)))
        settled = {} if name == CEILING else {"settleSeconds": await _settle(contender)}
        churning = asyncio.create_task(_churn(arena, int(NODES * scale)))
        figures = await _arrivals(arena, contender, name, "crowded", limit) | settled
        assert not churning.done(), churning.exception()
        churning.cancel()
    return [*runs, Run("crowded", name, figures, [] if name == CEILING else await arena.violations())]


async def _idle(scheduler):
    before = scheduler.cpu_seconds()
    await asyncio.sleep(SECONDS)
    return {"cpuPercent": 100 * (scheduler.cpu_seconds() - before) / SECONDS, "peakMiB": scheduler.peak_mib()}


async def _settle(scheduler):
    began = time.monotonic()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(scheduler.until_quiet(), SETTLE_SECONDS)
    return time.monotonic() - began


async def _arrivals(arena, contender, name, prefix, limit):
    """A pod's clock starts when its creation is due, so a slow server cannot thin out the arrivals.

    One that is still unbound at the end counts with its wait so far.
    """

    async def submit(pod):
        await arena.create(pod)
        contender.offer(pod)

    due, began = {}, time.monotonic()
    cpu_before = 0 if name == CEILING else contender.cpu_seconds()
    async with asyncio.TaskGroup() as submitting:
        for number in range(PODS_PER_SECOND * SECONDS):
            pod = member(f"{prefix}-{number // 10}", number % 10, cpu="500m")
            due[pod["metadata"]["name"]] = at = began + number / PODS_PER_SECOND
            await asyncio.sleep(at - time.monotonic())
            submitting.create_task(submit(pod))
    await arena.until_bound(due, limit)
    now, bound = time.monotonic(), len(due.keys() & arena.bound_at.keys())
    latencies = [arena.bound_at.get(pod, now) - at for pod, at in due.items()]
    figures = {"bound": bound, **percentiles(latencies, "LatencyMs", 1000)}
    if name != CEILING:
        figures["peakMiB"] = contender.peak_mib()
        if bound:
            figures["cpuMsPerPod"] = 1000 * (contender.cpu_seconds() - cpu_before) / bound
    return figures


def _unschedulable(total):
    """Jobs of 10, each of its own size. Half are too large for any node, and half select a rack that is not there."""
    for job in range(total // 10):
        fields = {"cpu": 100 + job} if job % 2 else {"cpu": f"{100 + job}m", "nodeSelector": {"rack": f"new-{job}"}}
        yield from (member(f"stuck-{job}", number, **fields) for number in range(10))


async def _churn(arena, total):
    """In turn a node joins, one is relabelled, one is cordoned and uncordoned, and the one that joined leaves."""
    client, began, steps = arena.client, time.monotonic(), count()

    async def turn():
        await asyncio.sleep(began + next(steps) / NODE_CHANGES_PER_SECOND - time.monotonic())

    for number in count():
        old, new = kinds.NODE.path(name=f"node-{number % total}"), f"joiner-{number}"
        await turn()
        # It is too small for the pods, which nothing here would clear away after it has left.
        await arena.create(manifests.node(new, cpu="400m", labels={ZONE: "zone-0", "rack": "0"}))
        await turn()
        await client.patch(old, {"metadata": {"labels": {"patched": str(number)}}})
        for cordoned in (True, False):
            await turn()
            await client.patch(old, {"spec": {"unschedulable": cordoned}})
        await turn()
        await client.delete(kinds.NODE.path(name=new))
