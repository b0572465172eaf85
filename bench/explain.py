"""The CPU time of explain and plan on a full cluster: `python -m bench.explain [NODES]`."""

import gc
import json
import sys
import time

from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice, node, pod
from shim.util import logs
from tests.support.insight import explain, plan
from tests.support.rig import Rig

QUEUES = """
partitions:
  - name: default
    placementrules: [{name: provided}]
    queues:
      - name: root
        submitacl: '*'
        queues:
          - {name: batch}
          - {name: prod, resources: {guaranteed: {vcore: 1000}}}
          - {name: capped, resources: {max: {vcore: 1}}}
"""
GPUS, WAITING = 8, 2000


def member(name, queue="batch", app=None, **fields):
    return pod(name, labels={"applicationId": app or name, "queue": f"root.{queue}"}, **fields)


def full_cluster(size):
    """Each node has two pods, which take 6 of its 8 CPUs and 6 of its 8 GPUs."""
    rig = Rig(QUEUES)
    names = [f"node-{number}" for number in range(size)]
    rig.apply(gpu_class(), *map(node, names), *(gpu_slice(name, GPUS) for name in names))
    for number in range(size):
        rig.watch(
            gpu_claim(f"held-{number}", 6),
            member(f"gpu-{number}", app=f"job-{number // 10}", cpu=3, claims=[f"held-{number}"]),
        )
    rig.settle()
    rig.apply(*(member(f"cpu-{number}", app=f"job-{number // 10}", cpu=3) for number in range(size)))
    groups = json.dumps([{"name": "w", "minMember": 64, "minResource": {"cpu": "4"}}])
    gang = {"yunikorn.apache.org/task-groups": groups, "yunikorn.apache.org/task-group-name": "w"}
    rig.apply(
        *(member(f"wide-{number}", app="wide", cpu=4) for number in range(WAITING)),
        *(gpu_claim("four", 4), member("devices", claims=["four"])),
        *(
            gpu_claim("h100", selectors=["device.attributes['gpu.example.com'].model == 'h100'"]),
            member("model", claims=["h100"]),
        ),
        *(
            gpu_claim("two", 2, selectors=["device.attributes['gpu.example.com'].index > 1"]),
            member("quota", "capped", cpu=2, claims=["two"]),
        ),
        member("picky", cpu=4, nodeSelector={"disk": "ssd"}),
        member("gang", cpu=4, annotations=gang),
        member("preemptor", "prod", cpu=4),
        member("hopeless", "prod", cpu=9),
    )
    return rig


def report(title, action):
    times = []
    for _ in range(3):
        start = time.process_time()
        action()
        times.append((time.process_time() - start) * 1000)
    print(f"{title:28} first {times[0]:6.0f} ms   later {min(times[1:]):6.0f} ms")


def main(size):
    logs.configure("error", as_json=False)
    rig = full_cluster(size)
    gc.freeze()
    pods = (f"wide-{WAITING - 1}", "devices", "model", "quota", "picky", "gang", "preemptor", "hopeless", "gpu-0")
    for subject in (*(f"pod/{name}" for name in pods), "node/node-0", "app/wide", "queue/batch", "claim/four"):
        report(f"explain {subject}", lambda subject=subject: explain(rig, subject))
    for count in (1, 1000):
        job = {
            "kind": "Job",
            "metadata": {"name": "new"},
            "spec": {"parallelism": count, "template": member("new", restartPolicy="Never")},
        }
        report(f"plan {count} pod(s)", lambda job=job: plan(rig, job))
    report("plan --drain", lambda: plan(rig, drain="node-0"))
    report("plan --queues", lambda: plan(rig, queues=QUEUES.replace("vcore: 1}", "vcore: 2}")))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
