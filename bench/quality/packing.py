"""How full the GPUs get when pods keep coming and none ends."""

import random

import numpy as np

from bench.quality import simulator
from bench.quality.traces import WHOLE
from shim.sandbox import manifests

DEMAND = 1.3  # of the cluster's GPUs


def measure(machines, pods, seed):
    """The percentage of GPUs that each policy allocates."""
    capacity = WHOLE * sum(machine.gpus for machine in machines)
    arrivals = in_random_order(pods, DEMAND * capacity, seed)
    started = {
        "random": reference(machines, arrivals, random.Random(seed)),
        "best fit": reference(machines, arrivals),
        "ykshim": by_ykshim(machines, arrivals),
    }
    return {name: {"allocated": 100 * sum(pod.size for pod in some) / capacity} for name, some in started.items()}


def in_random_order(pods, demand, seed):
    """Shuffled passes over the pods, up to the one that would exceed the demand."""
    chance, arrivals = random.Random(seed), []
    while True:
        for pod in chance.sample(pods, len(pods)):
            demand -= pod.size
            if demand < 0:
                return arrivals
            arrivals.append(pod)


def reference(machines, arrivals, chance=None):
    """The pods that start, on a random node and GPUs that fit, or else by best fit.

    Best fit takes the fullest GPUs of the node with the least CPU and GPU left, each as a share of the largest node's.
    """
    cpu, memory, count = np.array([machine[:3] for machine in machines]).T.copy()
    gpus = WHOLE * (np.arange(count.max()) < count[:, None])
    models, most_cpu, most_gpu = np.array([machine.model for machine in machines]), cpu.max(), WHOLE * count.max()
    started = []
    for pod in arrivals:
        fits = (cpu >= pod.cpu) & (memory >= pod.memory) & ((gpus >= pod.share).sum(axis=1) >= pod.gpus)
        (nodes,) = (fits & np.isin(models, pod.models) if pod.models else fits).nonzero()
        if not nodes.size:
            continue
        left = cpu[nodes] / most_cpu + gpus[nodes].sum(axis=1) / most_gpu
        node = chance.choice(nodes) if chance else nodes[left.argmin()]
        adequate = [gpu for gpu in gpus[node].argsort(kind="stable") if gpus[node, gpu] >= pod.share]
        gpus[node, chance.sample(adequate, pod.gpus) if chance else adequate[: pod.gpus]] -= pod.share
        cpu[node] -= pod.cpu
        memory[node] -= pod.memory
        started.append(pod)
    return started


def by_ykshim(machines, arrivals):
    """Each GPU is a shareable DRA device. Pods come a millisecond apart, so the run ends before any reservation."""
    objects = [manifests.gpu_class()]
    for number, machine in enumerate(machines):
        name = f"node-{number}"
        published = manifests.gpu_slice(name, machine.gpus)
        for device in published["spec"]["devices"]:
            device |= {"attributes": {"model": {"string": machine.model}}, "capacity": {"share": {"value": WHOLE}}}
            device["allowMultipleAllocations"] = True
        objects += [manifests.node(name, cpu=f"{machine.cpu}m", memory=f"{machine.memory}Mi", pods=1000), published]
    templates = {}
    for number, pod in enumerate(arrivals):
        kind = pod.gpus, pod.share, pod.models
        if pod.size and kind not in templates:
            templates[kind] = f"gpus-{len(templates)}"
            selectors = [f'device.attributes["{manifests.GPU_DRIVER}"].model in {list(pod.models)}'] * bool(pod.models)
            share = {"requests": {"share": pod.share}}
            objects.append(simulator.claim_template(templates[kind], pod.gpus, selectors, capacity=share))
        claim = simulator.from_template(templates[kind]) if pod.size else {}
        size = {"cpu": f"{pod.cpu}m", "memory": f"{pod.memory}Mi"}
        objects.append(manifests.pod(f"pod-{number}", **size, annotations=simulator.times(f"{number + 1}ms"), **claim))
    rows = simulator.simulate(objects, "--until", f"{len(arrivals) + 1}ms")
    return [arrivals[int(row["pod"].removeprefix("pod-"))] for row in rows if row["outcome"] == "running"]
