"""Allocations a second of `ykshim core` as a process of its own, over gRPC. Run: python -m bench.core_alone

The client sends messages that were encoded beforehand, and decodes the answers' contents after the clock has stopped.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import grpc

from bench.processes import cpu_seconds
from shim.model.wire import read_resources
from si_proto import si_pb2, si_pb2_grpc
from tests.support import messages
from tests.support.core import CoreProcess

QUEUES, PODS_PER_APPLICATION, TIMEOUT = 10, 100, 120


def plain(message):
    """As a client of plain si.v1 asks. It is sent every tag back."""
    message.ClearField("facts")
    return message


CLIENTS = {"ykshim": lambda message: message, "si.v1": plain}


def check_no_node_is_overfull(asks, placed):
    sizes = {message.allocationKey: read_resources(message.resourcePerAlloc) for message in asks}
    assert sorted(each.allocationKey for each in placed) == sorted(sizes)
    used = {}
    for each in placed:
        used.setdefault(each.nodeID, Counter()).update(sizes[each.allocationKey])
    assert all(total <= Counter(messages.NODE_SIZE) for total in used.values())


def measure(nodes, asks, log):
    """The seconds that pass from the first ask to the last allocation, and those of the core's CPU."""
    encoded = [request.SerializeToString() for request in messages.ask_requests(asks)]
    apps = range(-(-len(asks) // PODS_PER_APPLICATION))
    with CoreProcess(log) as core, grpc.insecure_channel(core.address) as channel:
        stub = si_pb2_grpc.SchedulerStub(channel)
        stub.RegisterResourceManager(
            si_pb2.RegisterResourceManagerRequest(rmID=messages.RM, config=messages.queue_configuration(QUEUES))
        )
        list(stub.UpdateNode(iter(messages.node_requests(map(messages.node_info, range(nodes))))))
        additions = (messages.application(app, app % QUEUES) for app in apps)
        list(stub.UpdateApplication(iter(messages.application_requests(additions))))
        update = channel.stream_stream("/si.v1.Scheduler/UpdateAllocation")

        started, cpu_before = time.perf_counter(), cpu_seconds(core.pid)
        answers = list(update(iter(encoded), timeout=TIMEOUT))
        seconds, cpu = time.perf_counter() - started, cpu_seconds(core.pid) - cpu_before
    check_no_node_is_overfull(asks, [new for each in answers for new in si_pb2.AllocationResponse.FromString(each).new])
    return seconds, cpu


def spread(values):
    return {"median": round(statistics.median(values)), "min": round(min(values)), "max": round(max(values))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--client", choices=CLIENTS, action="append")
    options = parser.parse_args()
    for client in options.client or CLIENTS:
        apps = (index // PODS_PER_APPLICATION for index in range(options.pods))
        asks = [CLIENTS[client](messages.ask(index, app, cpu=500 + app % 8 * 500)) for index, app in enumerate(apps)]
        with tempfile.TemporaryDirectory() as folder:
            runs = [measure(options.nodes, asks, Path(folder, "core.log")) for _ in range(options.repeats)]
        rates = spread([options.pods / seconds for seconds, _ in runs])
        costs = spread([cpu * 1e6 / options.pods for _, cpu in runs])
        shape = {"client": client, "nodes": options.nodes, "pods": options.pods, "repeats": options.repeats}
        print(json.dumps(shape | {"allocations_per_s": rates, "core_cpu_us_per_allocation": costs}), flush=True)


if __name__ == "__main__":
    main()
