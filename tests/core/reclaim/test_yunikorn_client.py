"""Preemption for a client that speaks plain si.v1."""

from shim.core.machine import Core
from si_proto import si_pb2
from tests.support.preemption import DELAY, document, queue

ONE_CPU = {"resources": {"vcore": {"value": 1000}}}


def ask(name):
    policy = {"allowPreemptSelf": True, "allowPreemptOther": True}
    message = {"allocationKey": name, "applicationID": name, "resourcePerAlloc": ONE_CPU, "preemptionPolicy": policy}
    return si_pb2.AllocationRequest(allocations=[message])


def test_the_capacity_is_free_only_once_the_client_confirms_the_release():
    config = document(queue("owner", guaranteed={"vcore": 1}), queue("guest"))
    core = Core(si_pb2.RegisterResourceManagerRequest(rmID="rm", config=config), "r", 0)

    def exchange(now, *requests):
        """The keys of the new allocations, and the releases."""
        for request in requests:
            core.receive(request, now)
        core.run(now, 100)
        answers = [answer for answer in core.take() if isinstance(answer, si_pb2.AllocationResponse)]
        new = [allocation.allocationKey for answer in answers for allocation in answer.new]
        return new, [release for answer in answers for release in answer.released]

    node = si_pb2.NodeRequest(nodes=[{"nodeID": "n1", "action": "CREATE", "schedulableResource": ONE_CPU}])
    apps = [{"applicationID": name, "queueName": f"root.{name}"} for name in ("owner", "guest")]
    assert exchange(0, node, si_pb2.ApplicationRequest(new=apps), ask("guest")) == (["guest"], [])
    assert exchange(0, ask("owner")) == ([], [])
    new, (release,) = exchange(DELAY)
    assert (new, release.allocationKey, release.terminationType) == ([], "guest", si_pb2.PREEMPTED_BY_SCHEDULER)
    assert exchange(60) == ([], [])
    assert exchange(60, si_pb2.AllocationRequest(releases={"allocationsToRelease": [release]})) == (["owner"], [])
