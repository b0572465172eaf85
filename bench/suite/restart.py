"""From a scheduler's start in a full cluster to its first binding. All runs share one cluster."""

import asyncio
import time

from bench.suite import fleet
from bench.suite.report import Run
from bench.suite.workloads import member
from shim.kube import kinds

NODES, PODS = 5000, 150_000
LIMIT_SECONDS, CHANGES_PER_SECOND = 300, 10
# The fleet leaves 34 CPUs on each node. A scheduler that decided before it had counted would place the larger pod.
FITS, TOO_LARGE = 1, 35


async def measure(arena, names, scale):
    pod_bytes = await fleet.load(arena, int(NODES * scale), int(PODS * scale))
    await arena.create(too_large := member("too-large", 0, cpu=TOO_LARGE))
    runs = []
    for number, name in enumerate(names):
        await arena.create(probe := member("probe", number, cpu=FITS))
        began = time.monotonic()
        stirring = asyncio.create_task(_stir(arena))
        with arena.running(name) as scheduler:
            await arena.until_bound([probe["metadata"]["name"]], LIMIT_SECONDS)
            stirring.cancel()
            figures = {"firstBindingSeconds": time.monotonic() - began, "cpuSeconds": scheduler.cpu_seconds()}
            await scheduler.until_quiet()
            figures |= {"peakMiB": scheduler.peak_mib(), "podBytes": pod_bytes}
        overfull = too_large["metadata"]["name"] in arena.bound_at
        runs.append(Run("restart", name, figures, ["a pod was placed on a full node"] if overfull else []))
        await arena.client.delete(kinds.POD.path("default", probe["metadata"]["name"]), {"gracePeriodSeconds": 0})
    return runs


async def _stir(arena):
    """A real cluster of this size is never still, and only then does a server on old etcd list from its cache."""
    while True:
        await arena.client.patch(fleet.FIRST_POD, {"metadata": {"annotations": {"stirred": str(time.time())}}})
        await asyncio.sleep(1 / CHANGES_PER_SECOND)
