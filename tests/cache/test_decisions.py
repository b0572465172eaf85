"""A decision between its arrival and its outcome, while the cluster moves on."""

import pytest

from shim.cache.decisions import WINDOW
from shim.cache.tasks import FREE_RETRIES
from shim.sandbox.manifests import node, pod
from si_proto import si_pb2
from tests.support.lagging import LaggingRig
from tests.support.rig import Rig

SHUNS_WEB = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}
        ]
    }
}


def foreign(name, **fields):
    return pod(name, scheduler="other", nodeName="n1", **fields)


def reborn(manifest):
    manifest["metadata"]["uid"] = "reborn"
    return manifest


def objection(rig):
    return rig.cache.decisions.objection(rig.task("job"))


@pytest.fixture
def rig():
    rig = Rig()
    rig.apply(node("n1", cpu=4), pod("job", cpu=2))
    return rig


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (foreign("small", cpu=2), ""),
        (node("n2"), ""),
        (foreign("large", cpu=3), "another pod has taken the cpu on n1"),
        (foreign("hostile", affinity=SHUNS_WEB), "another pod has arrived on n1"),
        (node("n1", cpu=4, unschedulable=True), "node n1 has changed"),
        (reborn(node("n1", cpu=4)), "node n1 is gone"),
        (pod("job", cpu=3), "the pod has changed"),
        (pod("job", cpu=2, nodeName="n2"), "the pod was deleted, or bound by someone else"),
    ],
)
def test_a_decision_is_checked_against_the_newest_cache(rig, change, expected):
    rig.watch(change)
    assert objection(rig) == expected


def test_a_decision_of_a_lost_core_is_dropped_but_holds_its_resources_until_then(rig):
    rig.restart_core()
    rig.apply(pod("rival", cpu=3))
    assert objection(rig) == "the core that decided it is gone"
    assert rig.node_of("rival") is None


def test_a_new_core_has_seen_the_pods_that_arrived_under_the_old_one():
    rig = Rig()
    for size in range(1, 20):
        rig.apply(node("n1", cpu=size))
    rig.apply(foreign("hostile", affinity=SHUNS_WEB))
    rig.restart_core()
    rig.apply(pod("job"))
    assert objection(rig) == ""


def test_a_failed_binding_frees_the_resources_and_backs_off(rig):
    for ceiling in (0.5, 1, 2, 4, 8, 16, 30, 30):
        rig.cache.decisions.not_bound(rig.task("job"), "a webhook said no", stale=False)
        rig.settle()
        assert (rig.node_of("job"), rig.reason("job")) == (None, "a webhook said no")
        assert rig.core.partition.nodes.by_name["n1"].used == rig.cache.tasks.loads.by_node == {}
        rig.advance(ceiling / 2 - 0.01)
        assert rig.node_of("job") is None
        rig.advance(ceiling / 2 + 0.02)
        assert rig.node_of("job") == "n1"
    assert rig.events[-1] == ("job", "PodBindFailure", "a webhook said no")


def test_only_a_few_stale_decisions_are_retried_at_once(rig):
    for _ in range(FREE_RETRIES + 1):
        assert rig.node_of("job") == "n1"
        rig.cache.decisions.not_bound(rig.task("job"), "things changed", stale=True)
        rig.settle()
    assert rig.node_of("job") is None


def test_the_core_runs_only_a_window_ahead_of_the_writes():
    rig = Rig()
    settle, rig.cache.decisions.settle = rig.cache.decisions.settle, lambda task: None
    rig.apply(node("n1", pods=1000), *(pod(f"p{number}", cpu="1m") for number in range(WINDOW + 10)))
    assert len(rig.decided) == WINDOW
    for task in rig.in_flight():
        settle(task)
    rig.settle()
    assert len(rig.decided) == WINDOW + 10


def test_a_pod_found_on_the_successor_of_its_chosen_node_is_counted():
    rig = LaggingRig("")
    rig.create(node("n1"))
    rig.catch_up()
    rig.create(job := pod("job", cpu=2))
    rig.show("Pod")
    rig.send()
    rig.run_core(100, 100)
    late = rig.answers.pop(si_pb2.AllocationResponse)
    rig.create(node("n1"))
    rig.catch_up()
    rig.cache.receive(late[0])
    job["spec"]["nodeName"] = "n1"
    rig.store(job)
    rig.catch_up()
    assert rig.core.partition.nodes.by_name["n1"].used.get("vcore") == 2000
