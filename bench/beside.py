"""ykshim and kube-scheduler compete for the same CPUs and GPUs. Counts what both gave out.

    python -m bench.beside [ROUNDS [GPUs | CPUs]]

Each scheduler gets enough pods to fill the cluster alone. In a burst they are all let go at once, by uncordoning the
nodes; in a trickle they arrive at random in pairs, one for each scheduler.
"""

import random
import sys
import time
from collections import Counter

from shim.sandbox import Sandbox, manifests
from tests.chaos.checker import unsettled
from tests.chaos.recorder import present
from tests.chaos.state import State, capacity
from tests.chaos.workload import claim_template, with_gpu
from tests.support.cluster import Cluster, eventually
from tests.support.scheduler import Scheduler

NODES, SLOTS_PER_NODE = 10, 4
SCHEDULERS = ("yunikorn", "default-scheduler")
MEAN_GAP_SECONDS = 0.3
CALM_SECONDS = 3


def contest(cluster, resource, pace):
    names = [f"n{index}" for index in range(NODES)]
    cluster.create(manifests.gpu_class())
    cluster.create(claim_template())
    for name in names:
        cluster.create(manifests.node(name, cpu=SLOTS_PER_NODE, unschedulable=pace == "burst"))
        cluster.create(manifests.gpu_slice(name, SLOTS_PER_NODE))
    for index in range(NODES * SLOTS_PER_NODE):
        for scheduler in SCHEDULERS[:: 1 if index % 2 else -1]:
            pod = manifests.pod(f"{scheduler}-{index}", scheduler=scheduler, cpu=1 if resource == "CPUs" else "10m")
            cluster.create(with_gpu(pod) if resource == "GPUs" else pod)
        time.sleep(random.expovariate(1 / MEAN_GAP_SECONDS) if pace == "trickle" else 0)
    if pace == "burst":
        time.sleep(CALM_SECONDS)  # kube-scheduler's back-off from the first refusals
        for name in names:
            cluster.patch("Node", name, {"spec": {"unschedulable": False}})
    eventually(lambda: not unsettled(State(present(cluster))), describe=lambda: unsettled(State(present(cluster))))
    time.sleep(CALM_SECONDS)
    return outcome(cluster)


def outcome(cluster):
    state = State(present(cluster))
    counts = Counter(pod["spec"]["schedulerName"] for pod in state.bound)
    for claims in state.holders().values():
        if len(claims) > 1:
            ours = any(claim.startswith("yunikorn") for claim in claims)
            counts["GPUs shared by both" if ours else "GPUs shared by kube-scheduler's pods"] += 1
    counts["CPUs overcommitted"] = sum(max(0, state.cpus_on(name) - capacity(it)) for name, it in state.nodes.items())
    return counts


def main(rounds, resources):
    with Sandbox(kube_scheduler=True) as sandbox:
        sandbox.api.create(manifests.namespace("yunikorn"))
        cluster = Cluster(sandbox.api)
        Scheduler(sandbox, sandbox.kubeconfig, ()).wait_ready()
        for resource in resources:
            for pace in ("burst", "trickle"):
                total = Counter()
                for _ in range(rounds):
                    total.update(contest(cluster, resource, pace))
                    cluster.wipe()
                print(f"{rounds * NODES * SLOTS_PER_NODE} {resource}, {pace}: {dict(total)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2, sys.argv[2:] or ["GPUs", "CPUs"])
