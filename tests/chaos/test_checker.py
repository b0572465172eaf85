"""The checker can fail: here the test plays a scheduler that breaks each promise."""

import pytest

from shim.sandbox import manifests
from tests.chaos.checker import RECOVERY_QUEUE, unsettled, violations
from tests.chaos.gangs import by_kueue, members
from tests.chaos.recorder import Recorder, present
from tests.chaos.state import CPU, State
from tests.chaos.workload import queues
from tests.support.queues import PREFIX, config_map, queued


@pytest.fixture
def recorder(sandbox, cluster):
    cluster.create(config_map(queues({CPU: 1})))
    cluster.create(manifests.node("n1", cpu=2))
    cluster.create(manifests.gpu_slice("n1", 1))
    with Recorder(sandbox.kubeconfig) as recorder:
        yield recorder


def broken(recorder):
    return [problem.partition(" (revision")[0] for problem in violations(recorder.history())]


def waiting(cluster):
    return [problem.partition(":")[0] for problem in unsettled(State(present(cluster)))]


def bind(cluster, pod):
    name = cluster.create(pod)["metadata"]["name"]
    binding = {"metadata": {"name": name}, "target": {"name": "n1"}}
    cluster.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding", binding)


def allocate(cluster, name):
    result = {"request": "gpu", "driver": manifests.GPU_DRIVER, "pool": "n1", "device": "gpu-0"}
    cluster.create(manifests.gpu_claim(name) | {"status": {"allocation": {"devices": {"results": [result]}}}})


def test_an_overcommitment_is_seen_though_it_is_over_at_once(cluster, recorder):
    bind(cluster, queued("first", "open", cpu=2))
    bind(cluster, queued("second", "open"))
    cluster.delete("Pod", "second", grace_seconds=0)
    assert broken(recorder) == ["second overcommits n1: 3 of 2 CPUs"]


def test_a_pod_in_the_place_of_a_nominated_one_or_in_the_recovery_queue(cluster, recorder):
    cluster.create(manifests.pod("theirs", cpu=2, scheduler="other") | {"status": {"nominatedNodeName": "n1"}})
    bind(cluster, manifests.pod("p", cpu=1, annotations={PREFIX + "queue": RECOVERY_QUEUE}))
    assert broken(recorder) == ["p takes what a nominated pod needs on n1", "p starts in root.@recovery@"]


def test_an_exceeded_quota_though_the_node_is_gone_and_the_configuration_empty(cluster, recorder):
    bind(cluster, queued("first", "capped"))
    cluster.delete("Node", "n1")
    cluster.patch("ConfigMap", "yunikorn-configs", {"data": {"queues.yaml": ""}}, "yunikorn")
    bind(cluster, queued("second", "capped"))
    assert broken(recorder) == ["second exceeds the quota of root.capped: 2 of 1 vcore"]


def test_a_device_given_twice_and_held_for_nobody(cluster, recorder):
    allocate(cluster, "a")
    allocate(cluster, "b")
    assert broken(recorder) == ["gpu-0 of n1 is given to a and b"]
    assert waiting(cluster) == [*(f"claim {name} holds devices for no running pod" for name in "ab"), *broken(recorder)]


def test_a_pod_bound_without_its_claim(cluster, recorder):
    cluster.create(manifests.gpu_claim("gpu"))
    bind(cluster, queued("p", "open", claims=["gpu"]))
    assert broken(recorder) == ["p is bound without its claim gpu"]


def test_a_gang_that_starts_before_all_its_pods_exist(cluster, recorder):
    bind(cluster, by_kueue("pair", members("pair", "open", 2))[0])
    assert broken(recorder) == ["pair-0 starts before its gang has all its pods"]


def test_only_what_fits_must_run(cluster, recorder):
    pods = [queued("small", "capped"), queued("over-quota", "capped", cpu=2), queued("huge", "open", cpu=3)]
    for pod in (*pods, *members("pair", "open", 2), *members("trio", "open", 3), members("half", "open", 2)[0]):
        cluster.create(pod)
    assert waiting(cluster) == ["pair fits but waits", "small fits but waits"]
