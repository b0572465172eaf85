"""What one plan for 5,000 waiting pods over 20 groups costs the core: python -m bench.planner [NODES]."""

import asyncio
import gc
import sys
import time

from shim.model.scaling import GROWTH_QUERY
from shim.sandbox import manifests
from shim.util import logs
from tests.support.gangs import Gang, group
from tests.support.planning import Group, World, gpu_pods, pods

PODS, GROUPS = 5000, 20
SPREAD = [{"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}}]


def jobs():
    return [pod for job in range(100) for pod in pods(f"j{job}", PODS // 100, cpu=f"{1000 + 70 * job}m", memory="3Gi")]


def all_different():
    return [manifests.pod(f"p{index}", cpu=f"{1000 + index}m", memory=f"{1 + index % 16}Gi") for index in range(PODS)]


def claims():
    return [each for job in range(4) for each in gpu_pods(manifests.pod, f"j{job}", PODS // 4, 1 + job)]


def gangs():
    return [pod for job in range(PODS // 20) for pod in Gang(f"g{job}", group(size=20, cpu=4)).pods(20, cpu=4)]


def spread():
    return pods("web", PODS, cpu=2, labels={"app": "web"}, topologySpreadConstraints=SPREAD)


class Timed(World):
    def _ask(self, name, question):
        began = last = time.process_time()
        self.longest = 0
        for record in self.records(name, question):
            answer, now = record, time.process_time()
            self.longest, last = max(self.longest, now - last), now
        if name == GROWTH_QUERY:
            self.seconds = last - began
        return answer


async def measure(workload, full_nodes):
    groups = [
        Group(
            f"g{n}",
            cpu=8 + 4 * n,
            memory=f"{32 + 16 * n}Gi",
            gpus=8 * (n % 4 == 3),
            labels={"zone": f"z{n % 3}"},
            max=2000,
        )
        for n in range(GROUPS)
    ]
    world = Timed(*groups, scale_down=False)
    await world.run()  # The first question imports the code that answers it.
    world.apply(*(manifests.node(f"full-{n}", cpu="10m", labels={"zone": f"z{n % 3}"}) for n in range(full_nodes)))
    world.apply(*workload())
    gc.disable()  # `ykshim run` collects rarely too.
    await world.run()
    gc.enable()
    served = sum("on their way" in world.planner.outlook(uid) for uid in world.cache.tasks.by_uid)
    print(
        f"{workload.__name__:14} {world.seconds:5.2f} s of CPU, longest slice {1000 * world.longest:3.0f} ms, "
        f"{sum(world.targets().values())} nodes for {served} pods"
    )


if __name__ == "__main__":
    logs.configure("warning", as_json=False)
    for each in (jobs, all_different, claims, gangs, spread):
        asyncio.run(measure(each, int(sys.argv[1]) if sys.argv[1:] else 1000))
