"""Volumes through the whole scheduler, with Kubernetes' volume controllers. The tests play the provisioner."""

import pytest

from shim.sandbox import manifests
from tests.support import volumes
from tests.support.volumes import DRIVER, SELECTED_NODE, ZONE

CLAIM = "PersistentVolumeClaim"


class Provisioner:
    def __init__(self, cluster):
        self._cluster = cluster

    def asked_for(self, claim):
        """The node that the scheduler selects for the claim."""

        def selected():
            found = self._cluster.find(CLAIM, claim)
            return found and found["metadata"].get("annotations", {}).get(SELECTED_NODE)

        return self._cluster.eventually(selected, describe=lambda: f"no node is selected for {claim}")

    def provide(self, claim):
        node = self.asked_for(claim)
        wanted = self._cluster.get(CLAIM, claim)
        reference = {"namespace": "default", "name": claim, "uid": wanted["metadata"]["uid"]}
        size = wanted["spec"]["resources"]["requests"]["storage"]
        self._cluster.create(volumes.volume(claim, "dynamic", size, on=node, claimRef=reference))
        return node

    def give_up(self, claim):
        self._cluster.patch(CLAIM, claim, {"metadata": {"annotations": {SELECTED_NODE: None}}})


@pytest.fixture
def provisioner(cluster):
    for index in range(3):
        cluster.create(manifests.node(f"n{index}", labels={ZONE: f"z{index}"}))
    zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ["z1", "z2"]}]}]
    cluster.create(volumes.storage_class("dynamic", DRIVER, allowedTopologies=zones))
    return Provisioner(cluster)


def test_pods_are_bound_only_after_their_volumes_are_provisioned(cluster, provisioner, ykshim):
    cluster.create(volumes.claim("shared", "dynamic"))
    cluster.create(volumes.pod("first", "shared"))
    cluster.create(volumes.pod("second", "shared"))
    cluster.create(volumes.pod("scratch", volumes.ephemeral("dynamic")))
    ykshim()

    assert {provisioner.asked_for("shared"), provisioner.asked_for("scratch-v0")} <= {"n1", "n2"}
    node = provisioner.provide("scratch-v0")
    assert cluster.wait_bound("scratch") == node
    assert (cluster.node_of("first"), cluster.node_of("second")) == (None, None)
    node = provisioner.provide("shared")
    assert (cluster.wait_bound("first"), cluster.wait_bound("second")) == (node, node)


def test_a_pod_follows_reported_capacity_and_moves_when_the_provisioner_gives_up(cluster, provisioner, ykshim):
    cluster.create(volumes.csi_driver(reports_capacity=True))
    cluster.create(volumes.capacity("n1", capacity="1Gi"))
    cluster.create(volumes.claim("data", "dynamic", "5Gi"))
    cluster.create(volumes.pod("writer", "data"))
    ykshim()
    cluster.wait_pending("writer", "2 ruled out by volume claim data: not enough storage capacity")

    cluster.create(volumes.capacity("n2", capacity="8Gi"))
    assert provisioner.asked_for("data") == "n2"
    cluster.eventually(lambda: cluster.pod("writer")["status"].get("nominatedNodeName") == "n2")
    cluster.patch("CSIStorageCapacity", "n2", {"capacity": "0"})
    provisioner.give_up("data")
    cluster.wait_pending("writer", "2 ruled out by volume claim data: not enough storage capacity")
    cluster.eventually(lambda: "nominatedNodeName" not in cluster.pod("writer")["status"])

    cluster.patch("CSIStorageCapacity", "n1", {"capacity": "8Gi"})
    assert provisioner.provide("data") == "n1"
    assert cluster.wait_bound("writer") == "n1"


def test_a_claim_that_is_never_provisioned_times_out_and_holds_up_no_other_pod(cluster, provisioner, ykshim):
    settings = {"service.volumeBindTimeout": "1s"}
    cluster.create(
        {"kind": "ConfigMap", "metadata": {"name": "yunikorn-configs", "namespace": "yunikorn"}, "data": settings}
    )
    cluster.create(volumes.claim("data", "dynamic"))
    cluster.create(volumes.pod("stuck", "data"))
    ykshim()

    provisioner.asked_for("data")
    assert cluster.wait_bound(cluster.create(manifests.pod("other")))
    cluster.wait_pending("stuck", "volume claim data: not bound within 1 s")

    cluster.delete("Pod", "stuck")
    cluster.eventually(lambda: SELECTED_NODE not in cluster.get(CLAIM, "data")["metadata"].get("annotations", {}))


def test_a_burst_takes_each_local_volume_once(cluster, provisioner, ykshim):
    cluster.create(volumes.storage_class("local"))
    for index in range(6):
        cluster.create(volumes.volume(f"disk-{index}", on=f"n{index % 3}"))
        cluster.create(volumes.claim(f"data-{index}"))
        cluster.create(volumes.pod(f"pod-{index}", f"data-{index}"))
    ykshim()

    for index in range(6):
        node = cluster.wait_bound(f"pod-{index}")
        disk = cluster.get(CLAIM, f"data-{index}")["spec"]["volumeName"]
        assert node == f"n{int(disk.removeprefix('disk-')) % 3}"
