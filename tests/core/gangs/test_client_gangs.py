"""YuniKorn's placeholder handshakes, as a client without any extension goes through them."""

import pytest

from shim.core.machine import Core
from si_proto import si_pb2
from si_proto.si_pb2 import PLACEHOLDER_REPLACED, STOPPED_BY_RM, TIMEOUT
from tests.support.queues import document, queue


def cpus(count):
    return {"resources": {"vcore": {"value": count * 1000}}}


def ask(key, cpu=1, app="gang", **fields):
    group = "w" if app == "gang" else ""
    return {"allocationKey": key, "applicationID": app, "resourcePerAlloc": cpus(cpu), "taskGroupName": group, **fields}


class Client:
    """Its gang has three placeholders of one CPU."""

    def __init__(self, *node_cpus, style="Soft"):
        config = document(queue("a", max={"vcore": 5}))
        self.now, self.states = 0.0, []
        self.core = Core(si_pb2.RegisterResourceManagerRequest(rmID="rm", config=config), "registration", self.now)
        nodes = [
            {"nodeID": f"n{index}", "action": "CREATE", "schedulableResource": cpus(cpu)}
            for index, cpu in enumerate(node_cpus)
        ]
        gang = {"placeholderAsk": cpus(3), "gangSchedulingStyle": style, "executionTimeoutMilliSeconds": 10_000}
        apps = [{"applicationID": "gang", "queueName": "root.a", **gang}, {"applicationID": "other", "queueName": "a"}]
        self.send(si_pb2.NodeRequest(nodes=nodes), si_pb2.ApplicationRequest(new=apps))

    def send(self, *requests, wait=0):
        """What is placed where, and what is released how."""
        self.now += wait
        for request in requests:
            self.core.receive(request, self.now)
        self.core.run(self.now, 1000)
        answer = si_pb2.AllocationResponse()
        for response in self.core.take():
            if isinstance(response, si_pb2.AllocationResponse):
                answer.MergeFrom(response)
            elif isinstance(response, si_pb2.ApplicationResponse):
                self.states += [update.state for update in response.updated if update.applicationID == "gang"]
        placed = {allocation.allocationKey: allocation.nodeID for allocation in answer.new}
        return placed, {release.allocationKey: release.terminationType for release in answer.released}

    def ask(self, *asks):
        return self.send(si_pb2.AllocationRequest(allocations=asks))

    def reserve(self):
        return self.ask(*(ask(f"p{index}", placeholder=True) for index in range(3)))[0]

    def confirm(self, kind, *keys, app="gang"):
        releases = [{"applicationID": app, "allocationKey": key, "terminationType": kind} for key in keys]
        return self.send(si_pb2.AllocationRequest(releases={"allocationsToRelease": releases}))


def test_a_pod_takes_its_placeholders_node_once_the_release_is_confirmed():
    client = Client(1, 1, 1)
    nodes = client.reserve()
    assert client.ask(ask("real"), ask("rival", app="other", priority=9)) == ({}, {"p0": PLACEHOLDER_REPLACED})
    assert client.confirm(PLACEHOLDER_REPLACED, "p0") == ({"real": nodes["p0"]}, {})
    assert client.core.partition.asks["real"].replaced_placeholder
    assert client.send(wait=10) == ({}, {"p1": TIMEOUT, "p2": TIMEOUT})
    assert client.confirm(TIMEOUT, "p1") == ({"rival": nodes["p1"]}, {})
    assert client.states == ["Accepted", "Running"]


def test_a_pod_larger_than_its_placeholders_has_them_released():
    client = Client(3)
    client.reserve()
    assert client.ask(ask("big", cpu=2)) == ({}, {"p0": TIMEOUT, "p1": TIMEOUT, "p2": TIMEOUT})
    assert client.confirm(TIMEOUT, "p0", "p1") == ({"big": "n0"}, {})


def test_no_placeholder_is_placed_until_the_quota_has_capacity_for_all():
    client = Client(8)
    client.ask(ask("rival", cpu=3, app="other"))
    assert client.reserve() == {}
    assert client.send(wait=100) == ({}, {})
    assert len(client.confirm(STOPPED_BY_RM, "rival", app="other")[0]) == 3


@pytest.mark.parametrize(("style", "states"), [("Soft", ["Resuming", "Accepted"]), ("Hard", ["Failing", "Failed"])])
def test_an_incomplete_gang_times_out(style, states):
    client = Client(2, style=style)
    client.reserve()
    assert client.send(wait=10) == ({}, {"p0": TIMEOUT, "p1": TIMEOUT, "p2": TIMEOUT})
    assert client.states[2:] == states[:1]
    client.confirm(TIMEOUT, "p0", "p1", "p2")
    assert client.states[2:4] == states
    assert bool(client.ask(ask("real"))[0]) == (style == "Soft")
