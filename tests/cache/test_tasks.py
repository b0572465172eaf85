"""Which pods the core hears of, and as part of which application."""

import pytest

from shim.model.wire import COMPLETING_SECONDS
from shim.sandbox.manifests import node, pod
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig


def deleting(manifest):
    manifest["metadata"]["deletionTimestamp"] = "2027-01-15T08:00:00Z"
    return manifest


def steps_of(rig, kind):
    states = []
    rig.cache.shared.observers.append(lambda step: step.kind == kind and states.append(step.target))
    return states


@pytest.fixture
def rig():
    rig = Rig(document(queue("a"), queue("b"), queue("default")))
    rig.apply(node("n1", cpu=2))
    return rig


def test_a_pod_and_its_application_from_start_to_end(rig):
    task, app = steps_of(rig, "task"), steps_of(rig, "application")
    rig.apply(pod("job"))
    rig.bind()
    rig.delete("Pod", "job")
    rig.advance(COMPLETING_SECONDS - 1)
    assert task == ["Pending", "Scheduling", "Allocated", "Bound", "Completed"]
    assert app == ["Submitted", "Accepted", "Running", "Completing"]
    rig.advance(1)
    assert app[-1] == "Completed"
    assert rig.cache.tasks.by_uid == rig.cache.tasks.apps.by_id == rig.core.partition.apps.active == {}


@pytest.mark.parametrize(
    "manifest",
    [pod("p", scheduler="other"), pod("p", schedulingGates=[{"name": "wait"}]), deleting(pod("p"))],
    ids=["foreign", "gated", "being deleted"],
)
def test_some_unbound_pods_are_left_alone(rig, manifest):
    rig.apply(manifest)
    assert (rig.core.partition.asks, rig.events) == ({}, [])


@pytest.mark.parametrize("scheduler", ["yunikorn", "other"])
@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_terminating_pod_occupies_and_a_finished_one_does_not(rig, scheduler, phase):
    tenant = deleting(pod("tenant", cpu=2, scheduler=scheduler, nodeName="n1"))
    rig.apply(tenant, pod("job"))
    assert rig.reason("job") == "0/1 nodes are available: 1 insufficient cpu"
    rig.apply(tenant | {"status": {"phase": phase}})
    assert rig.node_of("job") == "n1"


def test_used_and_occupied_are_kept_apart(rig):
    rig.apply(pod("ours", cpu=1), pod("theirs", cpu="500m", scheduler="other", nodeName="n1"))
    load = rig.cache.tasks.loads.by_node["n1"]
    assert (load.used["vcore"], load.occupied["vcore"]) == (1000, 500)
    assert rig.core.partition.queues.root.account.allocated["vcore"] == 1000


def test_later_pods_cannot_change_the_queue_of_an_application(rig):
    rig.apply(queued("first", "a", app="shared"))
    rig.apply(queued("second", "b", app="shared"))
    assert rig.core.partition.queues.by_path["root.a"].account.allocated["pods"] == 2


def test_the_id_of_an_application_without_pods_is_free_for_another_queue(rig):
    rig.apply(queued("first", "a", app="shared"))
    rig.delete("Pod", "first")
    rig.apply(queued("second", "b", app="shared"))
    assert rig.core.partition.apps.active["shared"].queue.path == "root.b"


def test_a_rejected_application_fails_its_pods_and_may_then_be_tried_again():
    rig = Rig(document(queue("a")))
    rig.apply(node("n1"), queued("first", "b", app="shared"))
    assert (rig.task("first").state, rig.task("first").refusal.reason) == ("Rejected", "ApplicationRejected")
    assert "queue root.b does not exist" in rig.reason("first")
    rig.delete("Pod", "first")
    rig.configure(document(queue("b")))
    rig.apply(queued("second", "b", app="shared"))
    assert rig.node_of("second") == "n1"


def test_a_bound_pod_is_counted_even_if_no_queue_takes_it():
    rig = Rig(document(queue("a")))
    rig.apply(node("n1", cpu=2), queued("stray", "b", cpu=2, nodeName="n1"), queued("job", "a"))
    assert rig.core.partition.apps.active["stray"].queue.path == "root.@recovery@"
    assert rig.node_of("job") is None


def test_a_pod_waits_for_its_namespace_whose_annotations_may_hold_a_quota(rig):
    rig.apply(pod("first", namespace="team"))
    known = rig.get("Namespace", "team")
    rig.cache.watched("Namespace", "team", None)
    rig.apply(pod("second", namespace="team"))
    assert rig.node_of("second", "team") is None
    rig.apply(known)
    assert rig.node_of("second", "team") == "n1"
