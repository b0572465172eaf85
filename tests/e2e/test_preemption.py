"""Preemption through the real Eviction API."""

import pytest

from shim.sandbox import manifests
from tests.support.cluster import has_ended
from tests.support.preemption import GPUS, document, pod, queue
from tests.support.proxy import Proxy
from tests.support.queues import config_map


@pytest.fixture(autouse=True)
def queues(cluster):
    owner = queue("owner", guaranteed={"vcore": 2, GPUS: 1}, preemption_delay="1s")
    cluster.create(config_map(document(owner, queue("guest"))))


def start(cluster, *pods):
    for each in pods:
        cluster.create(each)
        cluster.wait_phase(each, "Running")


def is_leaving(cluster, name):
    return "deletionTimestamp" in cluster.pod(name)["metadata"]


def event(cluster, name, reason):
    fields = f"involvedObject.name={name},reason={reason}"
    return cluster.eventually(lambda: cluster.list("Event", fields=fields))[0]["message"]


def guard(cluster, name):
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"applicationId": name}}}
    cluster.create({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec})


def test_a_budget_that_refuses_the_eviction_leads_to_another_victim(sandbox, cluster, ykshim, tmp_path):
    cluster.create(manifests.node("n1", cpu=2))
    with Proxy(sandbox.kubeconfig, tmp_path) as proxy:
        ykshim(kubeconfig=proxy.kubeconfig)
        start(cluster, pod("old", "guest"), pod("young", "guest"))
        eviction = proxy.stall("POST .*/young/eviction")
        cluster.create(pod("asker", "owner"))
        cluster.eventually(lambda: eviction.hits)
        guard(cluster, "young")
        proxy.heal()
        cluster.wait_bound("asker")
        assert has_ended(cluster.find("Pod", "old"))
        assert not is_leaving(cluster, "young")
        assert "for pod default/asker of queue root.owner" in event(cluster, "old", "Preempted")


def test_a_plain_delete_passes_a_budget(cluster, ykshim):
    cluster.create(manifests.node("n1", cpu=1))
    guard(cluster, "victim")
    ykshim("--preempt-by", "delete")
    start(cluster, pod("victim", "guest", annotations={manifests.SLOW_EXIT: "true"}))
    cluster.create(pod("asker", "owner"))
    event(cluster, "victim", "Preempted")
    assert is_leaving(cluster, "victim")
    cluster.wait_pending("asker", "room is being made for it on n1")

    cluster.patch_status("Pod", "victim", {"phase": "Failed"})
    assert cluster.wait_bound("asker") == "n1"


def test_a_gpu_is_kept_through_a_slow_exit_and_a_restart(cluster, ykshim):
    for each in (manifests.gpu_class(), manifests.node("n1"), manifests.gpu_slice("n1", 2)):
        cluster.create(each)
    for name in ("old", "young", "asker", "thief"):
        cluster.create(manifests.gpu_claim(name))
    first = ykshim()
    slow = {manifests.SLOW_EXIT: "true"}
    start(cluster, *(pod(name, "guest", claims=[name], annotations=slow) for name in ("old", "young")))
    cluster.create(pod("asker", "owner", claims=["asker"]))
    cluster.eventually(lambda: is_leaving(cluster, "young"))
    assert cluster.pod("asker")["status"]["nominatedNodeName"] == "n1"
    assert "default/young" in event(cluster, "asker", "Preempting")
    cluster.wait_pending("asker", "room is being made for it on n1")

    first.kill()
    cluster.create(pod("thief", "guest", claims=["thief"]))
    ykshim()
    cluster.wait_pending("thief")
    cluster.delete("Pod", "young", "default", grace_seconds=0)
    assert cluster.wait_bound("asker") == "n1"
    assert not is_leaving(cluster, "old")
    assert not cluster.node_of("thief")
    assert not cluster.list("Event", fields="reason=DeviceClash")
