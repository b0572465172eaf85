"""Resident memory of `ykshim run` while pods, applications, claims, nodes and gangs come and go under new names.

    python -m bench.churn [MINUTES]

The stores that keep the past would take hours of this to fill, so they are cut down to fill in the first minutes.
Whatever grows after that is a leak.
"""

import statistics
import sys
import time
from collections import deque
from itertools import count

from bench.processes import resident_mib
from shim.sandbox import Sandbox, manifests
from tests.chaos.state import CPU, GPU
from tests.chaos.workload import claim_template, queues, with_gpu
from tests.support.gangs import Gang, group
from tests.support.queues import config_map, queued

ROUND_SECONDS = 1.0
JOB_ROUNDS, NODES = 6, 8
WARM_UP_SHARE = 0.25
SMALL_STORES = """
import runpy, shim.cache.history, shim.core.state.event_log, shim.core.state.lifecycle, shim.dispatch.events
shim.cache.history.OBJECTS_PER_MACHINE = shim.core.state.lifecycle.MAX_ENDED = 50
shim.core.state.event_log.DEFAULT_CAPACITY = shim.dispatch.events.MAX_REMEMBERED = 500
runpy.run_module("shim", run_name="__main__")
"""


def jobs(name):
    return [
        queued(f"{name}-plain", "capped"),
        queued(f"{name}-too-large", "open", cpu=100),
        with_gpu(queued(f"{name}-templated", "capped")),
        manifests.gpu_claim(name),
        queued(f"{name}-claimed", "open", claims=[name]),
        *Gang(f"{name}-gang", group(size=2), queue="root.open").pods(2),
    ]


def node_with_gpus(name):
    return [manifests.node(name), manifests.gpu_slice(name, 4)]


def rotate(api, living, newcomers, limit):
    living.append([api.create(manifest) for manifest in newcomers])
    for old in living.popleft() if len(living) > limit else ():
        api.delete(old["kind"], old["metadata"]["name"], grace_seconds=0)


def churn(api, scheduler, seconds):
    """Yields the minutes gone by and the resident memory after each round."""
    living_jobs, living_nodes, began = deque(), deque(), time.monotonic()
    for number in count():
        if number < NODES or number % 2:
            rotate(api, living_nodes, node_with_gpus(f"node-{number}"), NODES)
        rotate(api, living_jobs, jobs(f"job-{number}"), JOB_ROUNDS)
        time.sleep(max(0, began + (number + 1) * ROUND_SECONDS - time.monotonic()))
        scheduler.check()
        yield (elapsed := time.monotonic() - began) / 60, resident_mib(scheduler.pid)
        if elapsed >= seconds:
            return


def main(minutes=20):
    with Sandbox() as sandbox:
        config = config_map(queues({CPU: 8, GPU: 4}))
        for manifest in (manifests.namespace("yunikorn"), manifests.gpu_class(), claim_template(), config):
            sandbox.api.create(manifest)
        flags = ["--kubeconfig", sandbox.kubeconfig, "--listen", "127.0.0.1:0", "--log-format", "json"]
        scheduler = sandbox.spawn("ykshim", [sys.executable, "-c", SMALL_STORES, "run", *flags])
        samples = []
        for minute, mib in churn(sandbox.api, scheduler, minutes * 60):
            if not samples or int(minute) > int(samples[-1][0]):
                print(f"minute {minute:2.0f}: {mib:.1f} MiB", flush=True)
            samples.append((minute, mib))
        slope = statistics.linear_regression(*zip(*samples[int(len(samples) * WARM_UP_SHARE) :], strict=True)).slope
        bound = scheduler.output().count('"TaskBound"')
        print(f"{len(samples)} rounds, {bound} pods bound; after the warm-up {slope * 1024:+.0f} KiB a minute")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
