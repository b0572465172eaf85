"""The core's CPU time to decide one 512-pod gang on 1,000 nodes of 8 GPUs. Run: python -m bench.gang"""

import statistics
import time

from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice, node
from shim.util import logs
from si_proto import si_pb2
from tests.support.gangs import Gang, group
from tests.support.rig import Rig

NODES, NODES_PER_BLOCK, MEMBERS, RUNS = 1000, 100, 512, 3
CASES = {
    "1 GPU each": (1, {}),
    "8 GPUs each": (8, {}),
    "1 GPU each, in one block": (1, {"topology": {"key": "block"}}),
}


def measure(gpus, fields):
    """From the core's receipt of the claims and asks to its last decision as a message, with cold caches."""
    rig, gang = Rig(), Gang("train", group(size=MEMBERS, **fields))
    rig.watch(gpu_class())
    for index in range(NODES):
        labels = {"block": str(index // NODES_PER_BLOCK)}
        rig.watch(node(f"n{index}", cpu=64, memory="512Gi", labels=labels), gpu_slice(f"n{index}", 8))
    rig.settle()
    for index in range(MEMBERS):
        rig.watch(gpu_claim(f"c{index}", gpus), gang.pod(index, claims=[f"c{index}"]))
    requests = rig.cache.differences()

    start = time.process_time()
    for request in requests:
        rig.core.receive(request, rig.now)
    rig.core.run(rig.now, 1000)
    responses = rig.core.take()
    seconds = time.process_time() - start
    assert sum(len(each.new) for each in responses if isinstance(each, si_pb2.AllocationResponse)) == MEMBERS
    return seconds


if __name__ == "__main__":
    logs.configure("error", as_json=False)
    for name, case in CASES.items():
        times = [measure(*case) for _ in range(RUNS)]
        print(f"{name}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")
