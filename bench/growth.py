"""The core's CPU time for one piece of work, at one size and at ten times that. Run: python -m bench.growth

The core runs in this process, and is given messages that were built beforehand. Name cases to run only those.
"""

import argparse
import gc
import json
import time
import tracemalloc
from functools import partial

from shim.cli.main import GC_THRESHOLDS
from shim.core.machine import Core
from shim.core.rpc.sessions import STEPS_PER_TURN
from si_proto import si_pb2
from tests.support import devices, messages
from tests.support.messages import ask, ask_requests, node_info, node_requests

NODES, PODS, APPS, EVENTS = 5000, 3000, 30, 40
START = 1_800_000_000.0
TOO_BIG = messages.NODE_SIZE["vcore"] + 1
FRESH = 10**6  # the index of the first pod that comes after the set-up


class Driver:
    def __init__(self, nodes=NODES, apps=APPS, queues=1, **queue_fields):
        document = messages.queue_configuration(queues, **queue_fields)
        self.now, self.placed = START, 0
        self.core = Core(si_pb2.RegisterResourceManagerRequest(rmID=messages.RM, config=document), "", self.now)
        self.send(node_requests(map(node_info, range(nodes))))
        self.send(messages.application_requests(messages.application(app, app % queues) for app in range(apps)))

    def send(self, requests, *, until_placed=None):
        """The CPU seconds until the core is idle, or has placed that many pods more."""
        goal = until_placed and self.placed + until_placed
        started = time.process_time()
        for request in requests:
            self.core.receive(request, self.now)
        busy = True
        while busy and self.placed != goal:
            busy = self.core.run(self.now, STEPS_PER_TURN)
            self.placed += sum(len(each.new) for each in self.core.take() if type(each) is si_pb2.AllocationResponse)
        return time.process_time() - started

    def per_decision(self, asks):
        requests, before = ask_requests(asks), self.placed
        seconds = self.send(requests)
        assert self.placed - before == len(asks)
        return seconds / len(asks)


def alike(index, apps=APPS):
    return ask(index, index % apps)


def own_size_and_selector(index, apps=APPS):
    others = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [f"node-{index}"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [others]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    return ask(
        index, index % apps, cpu=100 + index % 5000, nodeSelector={"zone": f"zone-{index % 5}"}, affinity=affinity
    )


def bound(count, apps):
    return (ask(index, index % apps, node=index % NODES, foreign=index % 3 == 0) for index in range(count))


def more_nodes(make, nodes):
    return Driver(nodes).per_decision([make(index) for index in range(PODS)])


def more_waiting(make, pods, **queue_fields):
    return Driver(apps=3, **queue_fields).per_decision([make(index, 3) for index in range(pods)])


def more_running(make, pods):
    driver = Driver()
    driver.send(ask_requests(bound(pods, APPS)))
    return driver.per_decision([make(FRESH + index) for index in range(PODS)])


def more_queues(make, queues):
    return Driver(apps=1000, queues=queues).per_decision([make(index, 1000) for index in range(PODS)])


def more_applications(make, apps):
    return Driver(apps=apps).per_decision([make(index, apps) for index in range(PODS)])


def more_devices(own_selectors, count, pods):
    """Eight on each node."""
    driver, slices = Driver(count // 8), []
    for node in range(count // 8):
        gpus = [devices.device(f"g{index}", index=index, model=f"m{node % 4}") for index in range(8)]
        slices.append(devices.pool(f"node-{node}", gpus))
    claims = []
    for index in range(pods):
        limit = count + index * own_selectors  # so that no other size has compiled the selector already
        wanted = devices.want(1, f"device.attributes['{devices.DRIVER}'].index < {limit}")
        claims.append(devices.claim(f"c{index}", wanted, namespace="team-0", uid=f"c{index}"))
    driver.send(messages.object_requests([devices.device_class(), *slices, *claims]))
    asks = [ask(index, 0, claim=f"c{index}") for index in range(pods)]
    driver.per_decision(asks[:1])
    return driver.per_decision(asks[1:])


def restart(pods):
    """For each pod that arrives bound."""
    return Driver(apps=pods // 50).send(ask_requests(bound(pods, pods // 50))) / pods


def restart_bytes(pods=30_000):
    """Without the event ring, whose size is fixed."""
    driver = Driver(apps=pods // 50)
    driver.core.partition.events.resize(0)
    requests = ask_requests(bound(pods, pods // 50))
    tracemalloc.start()
    driver.send(requests)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return size // pods


def node_intake(nodes):
    return Driver(0).send(node_requests(map(node_info, range(nodes)))) / nodes


def idle(nodes):
    """For each second in which nothing comes, with ten pods running on each node."""
    driver = Driver(nodes)
    driver.send(ask_requests(ask(index, index % APPS, node=index % nodes) for index in range(10 * nodes)))
    return pass_time(driver, 600)


def pass_time(driver, seconds):
    end, spent = driver.now + seconds, 0.0
    while (deadline := driver.core.next_deadline) and deadline < end:
        driver.now = deadline
        spent += driver.send([])
    return spent / seconds


UNSCHEDULABLE = {
    "alike": lambda index: ask(index, 0, cpu=TOO_BIG),
    "own size": lambda index: ask(index, 0, cpu=TOO_BIG + index),
    "own selector": lambda index: ask(index, 0, nodeSelector={"pool": f"pool-{index}"}),
}
UPDATE = si_pb2.NodeInfo.UPDATE
CHANGES = {
    "nothing": lambda turn: [],
    "release": lambda turn: [messages.release_request(ask(FRESH // 2 + turn, 1))],
    "node added": lambda turn: node_requests([node_info(NODES + turn)]),
    "node removed": lambda turn: node_requests([node_info(NODES - 1 - turn, si_pb2.NodeInfo.DECOMISSION)]),
    "node relabelled": lambda turn: node_requests([node_info(turn, UPDATE, {"pool": f"other-{turn}"})]),
    "node cordoned": lambda turn: node_requests([node_info(turn // 2, UPDATE, cordoned=turn % 2 == 0)]),
    "node added, and one cordoned": lambda turn: [
        *CHANGES["node added"](EVENTS + turn),
        *CHANGES["node cordoned"](turn),
    ],
}


def behind_unschedulable(kind, waiting):
    """For each change: the time until a pod that comes with it is placed, and until the core is idle again."""
    driver = Driver()
    driver.send(ask_requests(ask(FRESH // 2 + turn, 1, node=turn) for turn in range(EVENTS)))
    driver.send(ask_requests(map(UNSCHEDULABLE[kind], range(waiting))))
    fresh = iter(range(FRESH, 2 * FRESH))
    for change, make in CHANGES.items():
        until_placed, until_idle = [], []
        while len(until_idle) < EVENTS and sum(until_idle) < 2:
            requests = [*make(len(until_idle)), *ask_requests([ask(next(fresh), 2)])]
            until_placed.append(driver.send(requests, until_placed=1))
            until_idle.append(until_placed[-1] + driver.send([]))
        yield {"change": change, "us_until_placed": mean_us(until_placed), "us_until_idle": mean_us(until_idle)}
    yield {"change": "a second passes", "us_until_idle": mean_us([pass_time(driver, 120)])}


def herd(capped, waiting):
    """For each pod that ends in a full cluster or queue, and so frees the capacity for any one of those that wait."""
    whole = messages.NODE_SIZE["vcore"]
    limits = {"resources": {"max": {"vcore": EVENTS * whole // 1000}}} if capped else {}
    driver = Driver(NODES if capped else EVENTS, **limits)
    running = [ask(FRESH + turn, 1, cpu=whole, node=turn) for turn in range(EVENTS)]
    driver.send(ask_requests([*running, *(ask(index, 0, cpu=whole - index) for index in range(waiting))]))
    return sum(driver.send([messages.release_request(each)]) for each in running[:5]) / 5


def mean_us(seconds):
    return round(sum(seconds) * 1e6 / len(seconds), 1)


def tenfold(measure, size):
    small, large = measure(size), measure(10 * size)
    ratio = round(large / small, 2) if small else None
    yield {"sizes": [size, 10 * size], "us": [mean_us([small]), mean_us([large])], "ratio": ratio}


def cases():
    fair = {"properties": {"application.sort.policy": "fair"}}
    for shape, make in (("alike", alike), ("own size and selector", own_size_and_selector)):
        yield f"nodes, {shape}", partial(tenfold, partial(more_nodes, make), 500)
        yield f"waiting pods, {shape}", partial(tenfold, partial(more_waiting, make), 2000)
        yield f"waiting pods in a fair queue, {shape}", partial(tenfold, partial(more_waiting, make, **fair), 300)
        yield f"running pods, {shape}", partial(tenfold, partial(more_running, make), 10_000)
        yield f"queues, {shape}", partial(tenfold, partial(more_queues, make), 100)
        yield f"applications, {shape}", partial(tenfold, partial(more_applications, make), 300)
    yield "devices, alike", partial(tenfold, partial(more_devices, False, pods=1000), 2000)
    yield "devices, own selector", partial(tenfold, partial(more_devices, True, pods=100), 2000)
    yield "restart, for each bound pod", partial(tenfold, restart, 15_000)
    yield "restart, memory", lambda: [{"bytes_per_bound_pod": restart_bytes()}]
    yield "restart, for each node", partial(tenfold, node_intake, 500)
    yield "release in a full cluster, own size", partial(tenfold, partial(herd, False), 1000)
    yield "release in a full queue, own size", partial(tenfold, partial(herd, True), 1000)
    yield "idle, for each second", partial(tenfold, idle, 500)
    for kind in UNSCHEDULABLE:
        yield f"unschedulable, {kind}", partial(behind_unschedulable, kind, 10_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", metavar="CASE", help="the beginning of a case's name")
    prefixes = tuple(parser.parse_args().prefixes) or ""
    gc.set_threshold(*GC_THRESHOLDS)
    for name, run in cases():
        if name.startswith(prefixes):
            gc.collect()
            for figures in run():
                print(json.dumps({"case": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
