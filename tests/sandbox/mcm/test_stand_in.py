"""The MCM stand-in."""

import pytest

from shim.sandbox import manifests
from shim.sandbox.mcm.deployments import DELETION_LIST, SCALER_TIME
from tests.support.mcm import names, roll

TIME = "2030-01-01T00:00:00Z"


def phases(cluster):
    return sorted(machine["status"]["currentStatus"]["phase"] for machine in cluster.list("Machine"))


def test_replicas_become_nodes_and_their_slices_come_late(mcm, cluster):
    mcm.add_group("gpu", replicas=2, cpu=16, gpus=4, slice_seconds=3600, labels={"pool": "gpu"})
    mcm.settle()
    assert [node["status"]["allocatable"]["cpu"] for node in cluster.list("Node", labels="pool=gpu")] == ["16", "16"]
    assert names(cluster, "ResourceSlice") == []

    cluster.patch("MachineClass", "gpu", {"providerSpec": {"sliceSeconds": 0}})
    mcm.settle()
    assert [len(one["spec"]["devices"]) for one in cluster.list("ResourceSlice")] == [4, 4]


@pytest.mark.parametrize(("suffix", "replicas"), [("", 1), (f"~{TIME}", 2)])
def test_a_listed_machine_is_drained_and_removed_even_if_the_group_grew_again(mcm, cluster, suffix, replicas):
    mcm.add_group("pool", replicas=2, gpus=1)
    mcm.settle()
    survivor, victim = names(cluster, "Machine")
    cluster.create(manifests.pod("tenant", nodeName=victim))
    annotations = {DELETION_LIST: victim + suffix, SCALER_TIME: TIME}
    cluster.patch(
        "MachineDeployment", "pool", {"metadata": {"annotations": annotations}, "spec": {"replicas": replicas}}
    )
    with mcm:
        cluster.wait_gone("Machine", victim)
    mcm.settle()

    nodes = names(cluster, "Node")
    assert (len(nodes), len(names(cluster, "ResourceSlice"))) == (replicas, replicas)
    assert survivor in nodes
    assert cluster.find("Pod", "tenant") is None
    assert DELETION_LIST not in cluster.get("MachineDeployment", "pool")["metadata"]["annotations"]


def test_machines_beyond_the_stock_fail_until_there_is_more(mcm, cluster):
    mcm.add_group("pool", replicas=2, stock=1)
    mcm.settle()
    assert phases(cluster) == ["CrashLoopBackOff", "Running"]
    cluster.patch("MachineClass", "pool", {"providerSpec": {"stock": None}})
    mcm.settle()
    assert phases(cluster) == ["Running", "Running"]


def test_a_rollout_protects_the_nodes_and_replaces_them(mcm, cluster):
    mcm.add_group("pool", replicas=2)
    mcm.settle()
    roll(cluster, "pool", "larger", cpu=32, join_seconds=3600)
    mcm.settle()
    assert phases(cluster) == ["Pending", "Running", "Running"]
    for node in cluster.list("Node"):
        assert node["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
        assert [taint["effect"] for taint in node["spec"]["taints"]] == ["PreferNoSchedule"]

    cluster.patch("MachineClass", "larger", {"providerSpec": {"joinSeconds": 0}})
    mcm.settle()
    nodes = cluster.list("Node")
    assert [(node["status"]["capacity"]["cpu"], node["metadata"].get("annotations")) for node in nodes] == [
        ("32", None)
    ] * 2


def test_a_malformed_group_holds_up_no_other(mcm, cluster):
    cluster.create({"kind": "MachineDeployment", "metadata": {"name": "broken"}, "spec": {"replicas": 1}})
    mcm.add_group("pool", replicas=1)
    mcm.settle()
    assert phases(cluster) == ["Running"]
