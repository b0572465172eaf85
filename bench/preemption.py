"""How fast the core alone plans preemptions on a full GPU cluster: `python -m bench.preemption`."""

import time

from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice, node
from shim.util import logs
from tests.support.preemption import DELAY, GPUS, Arena, pod, queue

NODES, GPUS_PER_NODE, PREEMPTORS = 1000, 8, 500


def gpu_pods(queue, count, gpus):
    for number in range(count):
        name = f"{queue}-{number}"
        yield from (gpu_claim(name, gpus), pod(name, queue, app=f"{queue}-{number // 10}", claims=[name]))


def full_cluster(gpus_per_pod):
    arena = Arena(queue("owner", guaranteed={GPUS: NODES * GPUS_PER_NODE}), queue("guest"))
    names = [f"n{number}" for number in range(NODES)]
    arena.apply(gpu_class(), *(node(name, cpu=64) for name in names))
    arena.apply(*(gpu_slice(name, GPUS_PER_NODE) for name in names))
    arena.run(*gpu_pods("guest", NODES * GPUS_PER_NODE // gpus_per_pod, gpus_per_pod))
    return arena


def measure(arena, gpus):
    """Only `Core.run` is timed, from the moment that the delay of all preemptors ends."""
    arena.apply(*gpu_pods("owner", PREEMPTORS, gpus))
    arena.now += DELAY
    started = time.process_time()
    while arena.core.run(arena.now, 1000):
        pass
    seconds = time.process_time() - started
    arena.settle()
    assert len(arena.partition.reservations.by_holder) == PREEMPTORS
    planned = f"{PREEMPTORS} preemptors of {gpus} GPU(s), {len(arena.evicted)} victims"
    print(f"{planned}: {seconds:.2f} s of CPU, {PREEMPTORS / seconds:.0f} a second")


if __name__ == "__main__":
    logs.configure("warning", as_json=False)
    for held, wanted in ((1, 1), (8, 8), (1, 8)):
        measure(full_cluster(held), wanted)
