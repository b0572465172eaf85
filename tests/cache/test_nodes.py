"""A node's way through its states, one answer of the core at a time."""

from unittest.mock import Mock

import msgspec
import pytest
from freezegun import freeze_time

from shim.cache import cache
from shim.cache.cache import KINDS, Cache
from shim.cache.nodes import ANSWER_SECONDS
from shim.sandbox import manifests
from si_proto import si_pb2, sync_pb2
from si_proto.extensions_pb2 import NodeFacts
from si_proto.si_pb2 import NodeInfo


class Shim:
    """A cache on the system's clock, with the test as its core."""

    def __init__(self):
        self.cache = Cache("yunikorn", Mock(), lambda: None)
        self.states = []
        self.cache.shared.observers.append(lambda step: step.kind == "node" and self.states.append(step.target))
        self.created_at = 0

    def see(self, manifest, uid="first"):
        manifest["metadata"]["uid"] = uid
        current = msgspec.convert(manifest, KINDS[manifest["kind"]])
        self.cache.watched(manifest["kind"], current.metadata.key, current)

    def sent(self):
        said = []
        for request in self.cache.differences():
            if isinstance(request, si_pb2.NodeRequest):
                said += [NodeInfo.ActionFromRM.Name(info.action) for info in request.nodes]
                self.created_at = request.order.sequence if "CREATE_DRAIN" in said else self.created_at
            elif isinstance(request, si_pb2.AllocationRequest):
                said += [allocation.allocationKey for allocation in request.allocations]
            elif isinstance(request, sync_pb2.SyncRequest) and request.synced:
                said.append("synced")
        return said

    def accept(self, sequence=None):
        self.cache.receive(si_pb2.NodeResponse(accepted=[{"nodeID": "n1", "sequence": sequence or self.created_at}]))

    def reject(self):
        self.cache.receive(si_pb2.NodeResponse(rejected=[{"nodeID": "n1", "sequence": self.created_at}]))


@pytest.fixture(scope="module")
def clock():
    with freeze_time("2027-01-15") as frozen:
        yield frozen


@pytest.fixture
def shim(clock):
    shim = Shim()
    shim.see(manifests.node("n1"))
    assert shim.sent() == ["CREATE_DRAIN"]
    return shim


def test_a_node_opens_only_after_its_pods_are_counted(shim):
    shim.see(manifests.pod("tenant", scheduler="other", nodeName="n1"), uid="tenant")
    assert shim.sent() == []
    shim.accept()
    assert shim.sent() == ["tenant", "DRAIN_TO_SCHEDULABLE", "synced"]
    assert shim.states == ["Recovering", "Accepted", "Healthy"]


def test_a_large_cluster_is_sent_in_parts_and_opens_after_the_last(shim, monkeypatch):
    monkeypatch.setattr(cache, "PODS_PER_BATCH", 2)
    for uid in "abcde":
        shim.see(manifests.pod(uid, scheduler="other", nodeName="n1"), uid=uid)
    shim.accept()
    assert [shim.sent() for _ in range(3)] == [["a", "b"], ["c", "d"], ["e", "DRAIN_TO_SCHEDULABLE", "synced"]]
    for uid in "fgh":
        shim.see(manifests.pod(uid, scheduler="other", nodeName="n1"), uid=uid)
    assert shim.sent() == ["f", "g", "h"]


def test_a_cordon_during_registration_is_sent_before_the_node_opens(shim):
    shim.see(manifests.node("n1", unschedulable=True))
    shim.accept()
    assert shim.sent() == ["UPDATE", "DRAIN_TO_SCHEDULABLE", "synced"]
    assert shim.states == ["Recovering", "Accepted", "Draining"]


def test_cordon_and_readiness_are_kept_apart(shim):
    shim.accept()
    shim.sent()
    for cordoned, ready in ((False, False), (True, False), (False, False), (True, True), (False, True)):
        shim.see(manifests.node("n1", unschedulable=cordoned, ready=ready))
        assert shim.sent() == ["UPDATE"]
    assert shim.states[3:] == ["NotReady", "Draining", "NotReady", "Draining", "Healthy"]


def test_a_change_that_means_nothing_is_not_sent(shim):
    shim.accept()
    shim.sent()
    shim.see(manifests.node("n1", cpu="8000m"))
    assert shim.sent() == []


def test_the_answer_for_a_replaced_node_does_not_count_for_its_successor(shim):
    earlier = shim.created_at
    shim.see(manifests.node("n1"), uid="second")
    assert shim.sent() == ["DECOMISSION", "CREATE_DRAIN"]
    shim.accept(earlier)
    assert shim.states == ["Recovering", "Removed", "Recovering"]
    shim.accept()
    assert shim.states[-1] == "Accepted"


def test_an_unanswered_node_is_given_up_at_its_deadline_and_tried_again(shim, clock):
    assert shim.cache.idle_time() == ANSWER_SECONDS
    clock.tick(ANSWER_SECONDS - 1)
    assert shim.sent() == []
    clock.tick(1)
    assert shim.sent() == ["synced"]
    shim.accept()
    assert shim.states == ["Recovering", "Rejected"]
    clock.tick(1)
    assert shim.sent() == ["DECOMISSION", "CREATE_DRAIN"]


def test_a_rejected_node_backs_off_up_to_a_minute(shim, clock):
    for ceiling in (1, 2, 4, 8, 16, 32, 60, 60):
        shim.reject()
        pause = shim.cache.idle_time()
        assert ceiling / 2 - 0.001 <= pause <= ceiling + 0.001
        clock.tick(pause - 0.1)
        assert "CREATE_DRAIN" not in shim.sent()
        clock.tick(0.2)
        assert "CREATE_DRAIN" in shim.sent()
    shim.accept()
    assert shim.cache.idle_time() is None


@pytest.mark.parametrize("answer", [Shim.accept, Shim.reject, Shim.sent])
def test_a_deleted_node_leaves_no_deadline_behind(shim, answer):
    answer(shim)
    shim.cache.watched("Node", "n1", None)
    assert shim.sent() == ["DECOMISSION", "synced"]
    assert (shim.states[-1], shim.cache.idle_time()) == ("Removed", None)


def test_a_lost_core_is_sent_everything_again(shim):
    shim.see(manifests.pod("tenant", scheduler="other", nodeName="n1"), uid="tenant")
    shim.accept()
    shim.sent()
    shim.cache.core_lost("it restarted")
    assert shim.sent() == ["CREATE_DRAIN"]
    shim.accept()
    assert shim.sent() == ["tenant", "DRAIN_TO_SCHEDULABLE", "synced"]


def test_an_accepted_node_starts_its_back_off_anew(shim, clock):
    for _ in range(6):
        shim.reject()
        clock.tick(60)
        shim.sent()
    shim.accept()
    shim.cache.core_lost("it restarted")
    shim.sent()
    shim.reject()
    assert shim.cache.idle_time() <= 1.001


def test_a_new_core_inherits_no_deadline_and_no_removal(shim):
    shim.see(manifests.node("n1"), uid="second")
    shim.cache.core_lost("it restarted")
    assert shim.sent() == ["CREATE_DRAIN"]
    shim.reject()
    shim.cache.core_lost("it restarted again")
    assert shim.cache.idle_time() is None


def test_the_pods_of_a_replaced_node_went_with_it_and_are_sent_again(shim):
    shim.see(manifests.pod("tenant", scheduler="other", nodeName="n1"), uid="tenant")
    shim.accept()
    shim.sent()
    shim.see(manifests.node("n1"), uid="second")
    assert shim.cache.tasks.by_uid["tenant"].sent is None
    assert shim.sent() == ["DECOMISSION", "CREATE_DRAIN"]
    shim.accept()
    assert shim.sent() == ["tenant", "DRAIN_TO_SCHEDULABLE"]


@pytest.mark.parametrize(
    ("conditions", "readiness"),
    [([{"type": "Ready", "status": "Unknown"}], NodeFacts.UNREACHABLE), ([], NodeFacts.NOT_READY)],
)
def test_a_node_that_does_not_say_it_is_ready_is_not(shim, conditions, readiness):
    shim.accept()
    shim.sent()
    node = manifests.node("n1", resources={"hugepages-1Gi": "0"})
    node["status"]["conditions"] = conditions
    shim.see(node)
    ((info,),) = [request.nodes for request in shim.cache.differences()]
    assert (shim.states[-1], info.facts.readiness) == ("NotReady", readiness)
    assert set(info.schedulableResource.resources) == {"vcore", "memory", "pods"}
