"""Claims that wait for their first pod."""

import pytest

from shim.sandbox import manifests
from tests.support.volumes import (
    DRIVER,
    SELECTED_NODE,
    ZONE,
    capacity,
    claim,
    csi_driver,
    pod,
    seen_pair,
    seen_volume,
    storage_class,
)


def chosen(rig, name):
    """The volume for each of the pod's unbound claims, or None for one that is to be provisioned."""
    choices = rig.grants(name)["volumes"]["choices"]
    return {choice["claim"].removeprefix("default/"): choice.get("volume") for choice in choices}


def test_each_claim_takes_the_smallest_adequate_volume_on_a_node_that_has_enough(rig):
    rig.apply(*(seen_volume(f"disk-{size}", size=f"{size}Gi", on="n1") for size in (9, 1, 5, 3)))
    rig.apply(seen_volume("lone", size="9Gi", on="n0"), claim("large", size="3Gi"), claim("small", size="2Gi"))
    rig.apply(pod("writer", "large", "small", "large"))
    assert (rig.node_of("writer"), chosen(rig, "writer")) == ("n1", {"small": "disk-3", "large": "disk-5"})


@pytest.mark.parametrize(
    "flaw",
    [
        {"class_name": "dynamic"},
        {"size": "1023Mi"},
        {"labels": {"speed": "slow"}},
        {"accessModes": ["ReadOnlyMany"]},
        {"volumeMode": "Block"},
        {"volumeAttributesClassName": "gold"},
        {"phase": "Released"},
        {"claimRef": {"namespace": "default", "name": "other"}},
        {"claimRef": {"namespace": "default", "name": "data", "uid": "an-earlier-claim"}},
        {"on": "absent"},
    ],
)
def test_a_volume_must_suit_the_claim_in_every_way(rig, flaw):
    suitable = {"on": "n2", "labels": {"speed": "fast"}}
    rig.apply(seen_volume("disk", **suitable | flaw), claim("data", selector={"matchLabels": {"speed": "fast"}}))
    rig.apply(pod("writer", "data"))
    assert rig.reason("writer") == "0/3 nodes are available: 3 ruled out by volume claim data: no free volume fits"
    rig.apply(seen_volume("disk", **suitable))
    assert rig.node_of("writer") == "n2"


def test_claims_of_different_kinds_cannot_share_a_nodes_only_volume(rig):
    rig.apply(seen_volume("disk", on="n1", accessModes=["ReadWriteOnce", "ReadOnlyMany"]))
    rig.apply(claim("a"), claim("b", accessModes=["ReadOnlyMany"]), pod("writer", "a", "b"))
    assert "1 ruled out by volume claim b: no volume is left after the pod's other claims" in rig.reason("writer")


def test_a_volume_that_names_the_claim_comes_before_any_other(rig):
    meant = seen_volume("meant", size="9Gi", on="n2", claimRef={"namespace": "default", "name": "data"})
    rig.apply(meant, seen_volume("anywhere"), claim("data"), pod("writer", "data"))
    assert (rig.node_of("writer"), chosen(rig, "writer")) == ("n2", {"data": "meant"})


def test_a_volume_is_held_from_the_decision_until_its_pod_goes(rig):
    rig.apply(seen_volume("disk", on="n1"), claim("a"), claim("b"), pod("first", "a"), pod("second", "b"))
    assert (rig.node_of("first"), rig.node_of("second")) == ("n1", None)
    rig.delete("Pod", "first")
    assert chosen(rig, "second") == {"b": "disk"}


def test_a_volume_is_let_go_when_its_claim_is_bound_to_another(rig):
    rig.apply(seen_volume("disk", on="n1"), claim("a"), claim("b"), pod("first", "a"), pod("second", "b"))
    rig.apply(*seen_pair("a", volume_name="other"))
    assert chosen(rig, "second") == {"b": "disk"}


def test_pods_that_share_a_claim_agree_on_its_volume(rig):
    rig.apply(*(seen_volume(f"disk-{index}", on=f"n{index}") for index in range(3)), claim("data"))
    rig.apply(pod("first", "data"), pod("second", "data"))
    assert (rig.node_of("first"), chosen(rig, "first")) == (rig.node_of("second"), chosen(rig, "second"))


def test_pods_that_share_a_claim_agree_on_where_it_is_provisioned(rig):
    rig.apply(claim("data", "dynamic"), pod("first", "data", nodeSelector={ZONE: "z1"}), pod("second", "data"))
    rig.apply(pod("elsewhere", "data", nodeSelector={ZONE: "z2"}))
    assert (rig.node_of("second"), chosen(rig, "second")) == ("n1", {"data": None})
    assert "1 ruled out by volume claim data: being provisioned for node n1" in rig.reason("elsewhere")
    rig.delete("Pod", "first")
    assert rig.node_of("elsewhere") is None
    rig.delete("Pod", "second")
    assert rig.node_of("elsewhere") == "n2"


def test_a_selected_node_overrides_free_volumes(rig):
    rig.apply(seen_volume("disk", "dynamic"), claim("data", "dynamic", annotations={SELECTED_NODE: "n2"}))
    rig.apply(pod("writer", "data"))
    assert (rig.node_of("writer"), chosen(rig, "writer")) == ("n2", {"data": None})


def test_allowed_topologies_bind_only_what_is_provisioned(rig):
    zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ["far"]}]}]
    rig.apply(storage_class("dynamic", DRIVER, allowedTopologies=zones), seen_volume("disk", "dynamic", on="n0"))
    rig.apply(claim("a", "dynamic"), claim("b", "dynamic"), pod("first", "a"), pod("second", "b"))
    assert chosen(rig, "first") == {"a": "disk"}
    assert "3 ruled out by volume claim b: outside the allowed topologies of storage class dynamic" in rig.reason(
        "second"
    )
    rig.apply(manifests.node("n2", labels={ZONE: "far"}))
    assert (rig.node_of("second"), chosen(rig, "second")) == ("n2", {"b": None})


@pytest.mark.parametrize(
    ("report", "fits"),
    [
        (capacity("n1", capacity="5Gi"), True),
        (capacity("n1", capacity="4Gi"), False),
        (capacity("n1", capacity="9Gi", maximumVolumeSize="4Gi"), False),
        (capacity("n1", capacity="1Gi", maximumVolumeSize="5Gi"), True),
        (capacity("n1"), False),
        (capacity("n1", "local", capacity="5Gi"), False),
        (capacity("n1", capacity="5Gi") | {"nodeTopology": None}, False),
    ],
)
def test_capacity_counts_only_while_the_driver_reports_it(rig, report, fits):
    rig.apply(csi_driver(reports_capacity=True), claim("data", "dynamic", "5Gi"), pod("writer", "data"))
    assert "3 ruled out by volume claim data: not enough storage capacity" in rig.reason("writer")
    rig.apply(report)
    assert rig.node_of("writer") == ("n1" if fits else None)
    rig.apply(csi_driver(reports_capacity=False))
    assert rig.node_of("writer")


@pytest.mark.parametrize(("size", "node"), [("9Gi", "n2"), ("2Gi", "n1"), ("1Gi", "n0")])
def test_a_new_volume_goes_where_it_has_space_to_grow(rig, size, node):
    reports = [capacity(f"n{index}", capacity=free) for index, free in enumerate(("10Gi", "20Gi", "100Gi"))]
    rig.apply(csi_driver(reports_capacity=True), *reports, claim("data", "dynamic", size), pod("writer", "data"))
    assert rig.node_of("writer") == node


def test_capacity_is_spent_once_per_claim_until_it_is_bound(rig):
    rig.apply(csi_driver(reports_capacity=True), capacity("n1", capacity="8Gi"))
    rig.apply(claim("a", "dynamic", "5Gi"), claim("b", "dynamic", "5Gi"), claim("c", "dynamic", "3Gi"))
    rig.apply(pod("first", "a"), pod("sharer", "a"), pod("second", "b"), pod("third", "c"))
    assert [rig.node_of(name) for name in ("first", "sharer", "second", "third")] == ["n1", "n1", None, "n1"]
    rig.apply(*seen_pair("a"))
    assert rig.node_of("second") == "n1"
