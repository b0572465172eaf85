"""Draining a backlog. The clock runs from the scheduler's start, so it includes the first listing."""

import time

from bench.suite.arena import percentiles
from bench.suite.contenders import CEILING
from bench.suite.report import Run
from bench.suite.workloads import WORKLOADS
from shim.kube import kinds


async def measure(arena, workload, name, scale, limit):
    objects = list(WORKLOADS[workload](scale))
    pods = [each for each in objects if each["kind"] == "Pod"]
    await arena.create_all(objects)
    began = time.monotonic()
    with arena.running(name) as contender:
        for pod in pods:
            contender.offer(pod)
        finished = await arena.until_bound([pod["metadata"]["name"] for pod in pods], limit)
        seconds, waits = time.monotonic() - began, [at - began for at in arena.bound_at.values()]
        figures = {"bound": len(waits), "podsPerSecond": len(waits) / seconds}
        figures |= {"firstBindingSeconds": min(waits, default=seconds), **percentiles(waits, "WaitSeconds")}
        if name == CEILING:
            return [Run(workload, name, figures)]
        if finished:
            await contender.until_quiet()  # events may be written after the last binding, and their cost counts
        figures["cpuMsPerPod"] = 1000 * contender.cpu_seconds() / max(1, len(arena.bound_at))
        figures["peakMiB"] = contender.peak_mib()
    figures["events"] = await arena.count(kinds.EVENT)
    return [Run(workload, name, figures, await arena.violations())]
