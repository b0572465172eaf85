"""What a lost scheduler costs.

python -m bench.takeover crashes     440 one-GPU pods on 400 GPUs, with five SIGKILLs on the way
python -m bench.takeover NODES       from signalling the leader to its standby's first binding
"""

import sys
import time

from shim.sandbox import Sandbox, manifests
from tests.chaos.checker import unsettled, violations
from tests.chaos.recorder import Recorder, present
from tests.chaos.state import State
from tests.chaos.workload import claim_template, with_gpu
from tests.support.cluster import Cluster, eventually
from tests.support.scheduler import Scheduler

GPU_NODES, GPUS_PER_NODE, GPU_PODS = 50, 8, 440
KILLS, BINDINGS_PER_LIFE = 5, 25
LEASE_SECONDS, REPEATS = 5, 3
PODS_PER_NODE = 2
PATIENCE_SECONDS = 120


def crashes(sandbox):
    api = sandbox.api
    api.create(manifests.gpu_class())
    api.create(claim_template())
    for index in range(GPU_NODES):
        api.create(manifests.node(f"n{index}"))
        api.create(manifests.gpu_slice(f"n{index}", GPUS_PER_NODE))
    for index in range(GPU_PODS):
        api.create(with_gpu(manifests.pod(f"p{index}")))
    with Recorder(sandbox.kubeconfig) as recorder:
        for _ in range(KILLS):
            kill_at_work(Scheduler(sandbox, sandbox.kubeconfig, ()))
            print("killed with", census(api))
        Scheduler(sandbox, sandbox.kubeconfig, ())
        eventually(lambda: not unsettled(State(present(api))), PATIENCE_SECONDS, lambda: census(api))
        print("ended with", census(api), "and these broken promises:", violations(recorder.history()))


def kill_at_work(scheduler):
    eventually(lambda: scheduler.output().count('"TaskBound"') >= BINDINGS_PER_LIFE, PATIENCE_SECONDS)
    scheduler.kill()


def census(api):
    state = State(present(api))
    return f"{len(state.bound)} bound, {len(state.pending)} pending, {len(state.holders())} GPUs allocated"


def takeovers(sandbox, nodes):
    cluster = Cluster(sandbox.api)
    for index in range(nodes):
        cluster.create(manifests.node(f"n{index}"))
        for slot in range(PODS_PER_NODE):
            cluster.create(manifests.pod(f"p{index}-{slot}", nodeName=f"n{index}"))
    leader = replica(sandbox)
    cluster.wait_bound(cluster.create(manifests.pod("first")))
    for stop in ("terminate", "kill"):
        seconds = []
        for repeat in range(REPEATS):
            standby = replica(sandbox)
            seconds.append(take_over(cluster, getattr(leader, stop), f"{stop}-{repeat}"))
            leader = standby
        print(f"{nodes} nodes, lease {LEASE_SECONDS} s, {stop}:", *(f"{it:.2f} s" for it in seconds), flush=True)


def replica(sandbox):
    scheduler = Scheduler(sandbox, sandbox.kubeconfig, ("--leader-elect", "--lease-duration", str(LEASE_SECONDS)))
    scheduler.wait_ready()
    time.sleep(2)  # Its core is still taking the cluster in.
    return scheduler


def take_over(cluster, stop_the_leader, name):
    """The pod is made once the leader has gone, so that only its successor can bind it."""
    began = time.monotonic()
    stop_the_leader()
    cluster.wait_bound(cluster.create(manifests.pod(name)))
    return time.monotonic() - began


def main(what):
    with Sandbox(kubelet=False) as sandbox:
        sandbox.api.create(manifests.namespace("yunikorn"))
        if what == "crashes":
            crashes(sandbox)
        else:
            takeovers(sandbox, int(what))


if __name__ == "__main__":
    main(*sys.argv[1:])
