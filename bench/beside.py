"""ykshim and kube-scheduler compete for the same CPUs and GPUs. Counts what both gave out.

    python -m bench.beside [ROUNDS [CPUs | GPUs | extended | preemption]...]

Each scheduler gets enough pods to fill the cluster alone. In a burst they are all let go at once, by uncordoning the
nodes; in a trickle they arrive at random in pairs, one for each scheduler. With `extended`, kube-scheduler's pods ask
for GPUs as an extended resource, which needs Kubernetes 1.36 or later.
"""

import random
import sys
import time
from collections import Counter

from shim.sandbox import Sandbox, manifests
from tests.chaos.recorder import present
from tests.chaos.state import State, capacity
from tests.chaos.workload import claim_template, with_gpu
from tests.support.cluster import Cluster, eventually
from tests.support.scheduler import Scheduler

NODES, SLOTS_PER_NODE = 10, 4
OURS, THEIRS = "yunikorn", "default-scheduler"
GPU = "example.com/gpu"
MEAN_GAP_SECONDS = 0.15
CALM_SECONDS = 3


def contest(cluster, resource, pace):
    names = [f"n{index}" for index in range(NODES)]
    cluster.create(manifests.gpu_class(**({"extendedResourceName": GPU} if resource == "extended" else {})))
    cluster.create(claim_template())
    for name in names:
        cluster.create(manifests.node(name, cpu=SLOTS_PER_NODE, unschedulable=pace == "burst"))
        cluster.create(manifests.gpu_slice(name, SLOTS_PER_NODE))
    for index in range(NODES * SLOTS_PER_NODE):
        for scheduler in (OURS, THEIRS) if index % 2 else (THEIRS, OURS):
            cluster.create(contender(f"{scheduler}-{index}", scheduler, resource))
        time.sleep(random.expovariate(1 / MEAN_GAP_SECONDS) if pace == "trickle" else 0)
    if pace == "burst":
        time.sleep(CALM_SECONDS)  # kube-scheduler's back-off from the first refusals
        for name in names:
            cluster.patch("Node", name, {"spec": {"unschedulable": False}})
    return outcome(at_rest(cluster))


def contender(name, scheduler, resource):
    if resource == "CPUs":
        return manifests.pod(name, scheduler=scheduler, cpu=1)
    if resource == "extended" and scheduler == THEIRS:
        return manifests.pod(name, scheduler=scheduler, cpu="10m", resources={GPU: "1"})
    return with_gpu(manifests.pod(name, scheduler=scheduler, cpu="10m"))


def preemption(cluster):
    """A pod of kube-scheduler needs a whole node of our pods, and more of ours wait to take their place."""
    cluster.create({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000})
    cluster.create(manifests.node("n0", cpu=SLOTS_PER_NODE))
    names = {cluster.create(manifests.pod(f"ours-{index}", cpu=1))["metadata"]["name"] for index in range(34)}
    at_rest(cluster)
    cluster.wait_bound(cluster.create(manifests.pod("urgent", scheduler=THEIRS, cpu=4, priorityClassName="urgent")))
    state = at_rest(cluster)
    return outcome(state) + Counter(victims=len(names - state.objects["Pod"].keys()))


def at_rest(cluster):
    eventually(lambda: State(present(cluster)).bound)
    before, state = None, State(present(cluster))
    while before is None or len(before.bound) != len(state.bound):
        time.sleep(CALM_SECONDS)
        before, state = state, State(present(cluster))
    return state


def outcome(state):
    counts = Counter(pod["spec"]["schedulerName"] for pod in state.bound)
    for claims in state.holders().values():
        if len(claims) > 1:
            ours = any(claim.startswith(OURS) for claim in claims)
            counts["GPUs shared by both" if ours else "GPUs shared by kube-scheduler's pods"] += 1
    counts["CPUs overcommitted"] = sum(max(0, state.cpus_on(name) - capacity(it)) for name, it in state.nodes.items())
    return counts


def main(rounds, cases):
    with Sandbox(kube_scheduler=True) as sandbox:
        sandbox.api.create(manifests.namespace("yunikorn"))
        cluster = Cluster(sandbox.api)
        scheduler = Scheduler(sandbox, sandbox.kubeconfig, ())
        scheduler.wait_ready()
        for case in cases:
            for pace in ("",) if case == "preemption" else ("burst", "trickle"):
                total, earlier = Counter(), scheduler.output().count("device clash")
                for _ in range(rounds):
                    total.update(contest(cluster, case, pace) if pace else preemption(cluster))
                    cluster.wipe()
                total["evicted after a clash"] = scheduler.output().count("device clash") - earlier
                print(f"{case} {pace}, {rounds} rounds: {dict(+total)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2, sys.argv[2:] or ["CPUs", "GPUs", "extended", "preemption"])
