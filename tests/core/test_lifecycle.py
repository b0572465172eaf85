"""The life cycle of an application, for a client that numbers nothing."""

import pytest

from shim.core.machine import Core
from shim.core.state.lifecycle import EXPIRY_SECONDS
from shim.model.wire import COMPLETING_SECONDS
from si_proto import si_pb2
from tests.support.queues import document, queue

ONE_CPU = {"resources": {"vcore": {"value": 1000}}}


class Client:
    def __init__(self):
        self.now = 1000.0
        self.core = Core(si_pb2.RegisterResourceManagerRequest(rmID="rm", config=document(queue("a"))), "r", self.now)
        self.send(si_pb2.NodeRequest(nodes=[{"nodeID": "n1", "action": "CREATE", "schedulableResource": ONE_CPU}]))

    def send(self, request):
        self.core.receive(request, self.now)
        return self.wait(0)

    def wait(self, seconds):
        """The states that the application was said to enter."""
        self.now += seconds
        self.core.run(self.now, 100)
        answers = [answer for answer in self.core.take() if isinstance(answer, si_pb2.ApplicationResponse)]
        states = [state for answer in answers for state in ["New"] * len(answer.accepted)]
        states += [state for answer in answers for state in ["Rejected"] * len(answer.rejected)]
        return states + [update.state for answer in answers for update in answer.updated]

    def add(self, path="root.a"):
        return self.send(si_pb2.ApplicationRequest(new=[{"applicationID": "app", "queueName": path}]))

    def ask(self, key):
        ask = {"allocationKey": key, "applicationID": "app", "resourcePerAlloc": ONE_CPU}
        return self.send(si_pb2.AllocationRequest(allocations=[ask]))

    def release(self, key):
        release = {"allocationKey": key, "applicationID": "app", "terminationType": "STOPPED_BY_RM"}
        return self.send(si_pb2.AllocationRequest(releases={"allocationsToRelease": [release]}))


@pytest.fixture
def client():
    client = Client()
    assert client.add() == ["New"]
    assert client.ask("first") == ["Accepted", "Running"]
    return client


def test_an_application_completes_a_while_after_its_last_ask_and_frees_its_id(client):
    client.ask("second")
    assert client.release("first") == []
    assert client.release("second") == ["Completing"]
    assert client.core.next_deadline == client.now + COMPLETING_SECONDS
    assert client.wait(COMPLETING_SECONDS - 1) == []
    assert client.add() == ["Rejected"]
    assert client.wait(1) == ["Completed"]
    assert client.add() == ["New"]


def test_a_new_ask_revives_a_completing_application(client):
    client.release("first")
    assert client.ask("second") == ["Running"]
    assert client.wait(COMPLETING_SECONDS) == []


def test_ended_applications_are_remembered_for_three_days(client):
    client.release("first")
    client.wait(COMPLETING_SECONDS)
    client.wait(10)
    assert client.add("root.missing") == ["Rejected"]
    ended = client.core.partition.apps.ended
    assert [(app.state_log[-1][1], app.peak) for app in ended] == [("Completed", {"vcore": 1000}), ("Rejected", {})]
    client.wait(EXPIRY_SECONDS - 10)
    assert len(ended) == 1
    client.wait(10)
    assert (len(ended), client.core.next_deadline) == (0, None)
