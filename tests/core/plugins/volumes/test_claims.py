"""Claims that no node can serve, and claims that are bound."""

import pytest

from shim.sandbox import manifests
from tests.support.volumes import ZONE, claim, csi_node, ephemeral, pod, seen_pair, seen_volume, storage_class

LEGACY_ZONE = "failure-domain.beta.kubernetes.io/zone"


def with_metadata(manifest, **metadata):
    return manifest | {"metadata": manifest["metadata"] | metadata}


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([], "does not exist"),
        ([with_metadata(claim("data"), deletionTimestamp="2025-01-01T00:00:00Z")], "being deleted"),
        ([seen_pair("data")[1] | {"status": {"phase": "Lost"}}], "has lost its volume data"),
        ([seen_pair("data")[1]], "its volume data does not exist"),
        ([claim("data", "")], "not bound yet"),
        ([claim("data", "eager"), storage_class("eager", mode="Immediate")], "not bound yet"),
        ([claim("data", volumeName="data"), seen_volume("data")], "not bound yet"),
        ([claim("data", "absent")], "not bound, and storage class absent does not exist"),
    ],
)
def test_a_pod_waits_until_its_claim_is_usable(rig, objects, reason):
    rig.apply(*objects, pod("reader", "data"))
    assert rig.reason("reader") == f"volume claim data: {reason}"
    rig.apply(*seen_pair("data", on="n2"))
    assert (rig.node_of("reader"), rig.grants("reader")) == ("n2", {})


def test_a_class_that_comes_late_requeues_the_pod(rig):
    rig.apply(claim("data", "late"), pod("reader", "data"))
    rig.apply(storage_class("late", "some.driver"))
    assert rig.node_of("reader")


def test_an_ephemeral_claim_serves_only_the_pod_that_owns_it(rig):
    rig.apply(*(with_metadata(pod(name, ephemeral("dynamic")), uid=f"{name}-uid") for name in "ab"))
    assert rig.reason("b") == "volume claim b-v0: not created yet"
    owner = {"kind": "Pod", "name": "b", "uid": "b-uid", "controller": True}
    rig.apply(*(with_metadata(claim(f"{name}-v0", "dynamic"), ownerReferences=[owner]) for name in "ab"))
    assert rig.reason("a") == "volume claim a-v0: was not created for this pod"
    assert rig.node_of("b")


def test_a_node_that_gains_the_volumes_label_requeues_the_pod(rig):
    rig.apply(*seen_pair("data", on={"rack": "r1"}), pod("reader", "data"))
    assert (
        rig.reason("reader")
        == "0/3 nodes are available: 3 ruled out by volume claim data: volume data cannot be reached"
    )
    rig.apply(manifests.node("n1", labels={"rack": "r1"}))
    assert rig.node_of("reader") == "n1"


@pytest.mark.parametrize(
    ("volume_labels", "node_labels", "fits"),
    [
        ({ZONE: "a"}, {ZONE: "a"}, True),
        ({ZONE: "a__b"}, {ZONE: "b"}, True),
        ({ZONE: "a"}, {ZONE: "b"}, False),
        ({ZONE: "a"}, {}, True),
        ({ZONE: "a"}, {LEGACY_ZONE: "a"}, False),
        ({ZONE: "a__"}, {ZONE: "b"}, True),
        ({LEGACY_ZONE: "a"}, {ZONE: "a"}, True),
        ({LEGACY_ZONE: "a"}, {ZONE: "a", LEGACY_ZONE: "b"}, False),
        ({ZONE: "a", "topology.kubernetes.io/region": "r"}, {ZONE: "a"}, False),
    ],
)
def test_zone_labels(rig, volume_labels, node_labels, fits):
    rig.apply(manifests.node("n0", labels=node_labels), *seen_pair("data", on="n0", labels=volume_labels))
    rig.apply(pod("reader", "data"))
    assert rig.node_of("reader") == ("n0" if fits else None)
    assert fits or "1 ruled out by volume claim data: volume data is in another zone" in rig.reason("reader")


def test_a_migrated_node_is_judged_by_the_drivers_zone_label(rig):
    rig.apply(manifests.node("n1", labels={"topology.ebs.csi.aws.com/zone": "a"}))
    rig.apply(*seen_pair("data", on={LEGACY_ZONE: "a"}, csi=None, awsElasticBlockStore={"volumeID": "vol-1"}))
    rig.apply(pod("reader", "data"))
    assert rig.node_of("reader") is None
    rig.apply(csi_node("n1", 1, annotations={"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}))
    assert rig.node_of("reader") == "n1"


def test_a_read_write_once_pod_claim_passes_from_pod_to_pod(rig):
    rig.apply(pod("foreign", "data", scheduler="other", nodeName="n0"), *seen_pair("data", modes=["ReadWriteOncePod"]))
    rig.apply(pod("first", "data"), pod("second", "data"))
    assert rig.reason("first") == "volume claim data: ReadWriteOncePod, and in use by another pod"
    rig.delete("Pod", "foreign")
    assert (bool(rig.node_of("first")), rig.node_of("second")) == (True, None)
    rig.delete("Pod", "first")
    assert rig.node_of("second")
