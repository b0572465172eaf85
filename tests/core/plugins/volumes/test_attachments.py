"""Attach limits, and conflicts between in-line disks."""

import pytest

from tests.support.volumes import DRIVER, ZONE, attachment, claim, csi_driver, csi_node, pod, seen_pair

ON_N0 = {"nodeSelector": {ZONE: "z0"}}
FOREIGN = {"scheduler": "other", "nodeName": "n0"}


def test_a_volume_counts_once_until_its_last_pod_goes(rig):
    rig.apply(csi_node("n0", 1), *seen_pair("a"), *seen_pair("b"), pod("foreign", "a", **FOREIGN))
    rig.apply(pod("sharer", "a", "a", **ON_N0), pod("other", "b", **ON_N0))
    assert rig.node_of("sharer") == "n0"
    assert f"1 ruled out by volume claim b: at the attach limit of driver {DRIVER}" in rig.reason("other")
    rig.delete("Pod", "foreign")
    assert rig.node_of("other") is None
    rig.delete("Pod", "sharer")
    assert rig.node_of("other") == "n0"


def test_a_driver_can_keep_pods_off_the_nodes_that_lack_it(rig):
    rig.apply(csi_driver(reports_capacity=False, preventPodSchedulingIfMissing=True), csi_node("n0", 9, "other"))
    rig.apply(*seen_pair("a"), claim("b", "dynamic"), pod("bound", "a"), pod("unbound", "b"))
    rig.apply(*seen_pair("c"), pod("pinned", "c", **ON_N0))
    assert f"3 ruled out by volume claim a: driver {DRIVER} is not installed" in rig.reason("bound")
    rig.apply(csi_node("n2", None))
    assert [rig.node_of(name) for name in ("bound", "unbound", "pinned")] == ["n2", "n2", None]
    rig.apply(csi_driver(reports_capacity=False))
    assert rig.node_of("pinned") == "n0"


def test_objects_that_come_after_their_pod_are_counted(rig):
    rig.apply(pod("foreign", "a", **FOREIGN))
    for manifest in (*reversed(seen_pair("a")), csi_node("n0", 1), *seen_pair("b"), pod("other", "b", **ON_N0)):
        rig.apply(manifest)
    assert rig.node_of("other") is None
    rig.apply(csi_node("n0", 2))
    assert rig.node_of("other") == "n0"


def test_a_claim_keeps_one_slot_while_it_is_provisioned_and_bound(rig):
    rig.apply(csi_node("n0", 2), *(claim(name, "dynamic") for name in "abc"), pod("first", "a", **ON_N0))
    rig.apply(*seen_pair("a"))
    rig.apply(pod("second", "b", **ON_N0), pod("third", "c", **ON_N0))
    assert (rig.node_of("second"), rig.node_of("third")) == ("n0", None)
    rig.delete("CSINode", "n0")
    assert rig.node_of("third") == "n0"


def test_a_volume_attachment_holds_a_slot_after_its_pod(rig):
    rig.apply(csi_node("n0", 2), attachment("a", "n0"), pod("foreign", "a", **FOREIGN))
    rig.apply(
        *seen_pair("a"), *seen_pair("b"), *seen_pair("c"), pod("second", "b", **ON_N0), pod("third", "c", **ON_N0)
    )
    rig.delete("Pod", "foreign")
    assert (rig.node_of("second"), rig.node_of("third")) == ("n0", None)
    rig.delete("VolumeAttachment", "a")
    assert rig.node_of("third") == "n0"


def test_built_in_disks_count_against_the_driver_that_replaced_them(rig):
    def ebs(volume_id):
        return {"awsElasticBlockStore": {"volumeID": volume_id}}

    rig.apply(csi_node("n0", 1, "ebs.csi.aws.com"), pod("foreign", ebs("aws://z0/vol-1"), **FOREIGN))
    rig.apply(*seen_pair("same", csi=None, **ebs("vol-1")), *seen_pair("new", csi=None, **ebs("vol-2")))
    rig.apply(pod("same", "same", **ON_N0), pod("new", "new", **ON_N0), pod("inline", ebs("vol-3"), **ON_N0))
    assert (rig.node_of("same"), rig.node_of("new")) == ("n0", None)
    assert "1 at the attach limit of driver ebs.csi.aws.com" in rig.reason("inline")


def gce(name, read_only):
    return {"gcePersistentDisk": {"pdName": name, "readOnly": read_only}}


def rbd(image, *monitors):
    return {"rbd": {"pool": "rbd", "image": image, "monitors": monitors}}


@pytest.mark.parametrize(
    ("held", "wanted", "conflict"),
    [
        (gce("a", True), gce("a", True), False),
        (gce("a", True), gce("a", False), True),
        (gce("a", False), gce("a", True), True),
        (gce("a", False), gce("b", False), False),
        (*[{"awsElasticBlockStore": {"volumeID": "a", "readOnly": True}}] * 2, True),
        (*[{"iscsi": {"iqn": "a"}}] * 2, True),
        (rbd("a", "m1", "m2"), rbd("a", "m2", "m3"), True),
        (rbd("a", "m1"), rbd("a", "m2"), False),
        (rbd("a", "m1"), rbd("b", "m1"), False),
    ],
)
def test_in_line_disks_conflict_unless_both_pods_only_read(rig, held, wanted, conflict):
    rig.apply(pod("foreign", held, **FOREIGN), pod("ours", wanted, **ON_N0))
    assert rig.node_of("ours") == (None if conflict else "n0")
    rig.delete("Pod", "foreign")
    assert rig.node_of("ours") == "n0"


def test_a_dry_run_of_eviction_assumes_the_victims_volumes_detached(rig):
    rig.apply(csi_node("n0", 1), *seen_pair("a"), *seen_pair("b"), attachment("a", "n0"), pod("victim", "a", **FOREIGN))
    rig.apply(pod("waiting", "b", **ON_N0))
    partition = rig.core.partition
    asks = {ask.name: ask for ask in partition.asks.values()}
    with partition.transaction.checkpoint():
        partition.transaction.evict(asks["victim"])
        assert partition.framework.filter(asks["waiting"], {}).mask.any()
    rig.delete("Pod", "victim")
    assert rig.node_of("waiting") is None
