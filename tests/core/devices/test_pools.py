"""Pools, as their slices come and go."""

import pytest

from shim.model.resources import DEVICES_SUFFIX
from shim.sandbox.manifests import node
from tests.support.devices import (
    DRIVER,
    allocated,
    allocations,
    claim,
    cluster,
    deallocate,
    device,
    device_class,
    gpus,
    granted,
    has,
    job,
    pool,
    results,
    selectors,
    sent,
    want,
)
from tests.support.rig import Rig

RACK = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}]}


@pytest.fixture
def rig():
    rig = Rig()
    rig.apply(device_class(), node("n1"))
    return rig


def devices_of(rig):
    return rig.core.partition.framework.devices


def states(rig):
    return {record.device: record.state for record in devices_of(rig).inventory()}


def taint_rule(**selector):
    spec = {"deviceSelector": selector, "taint": {"key": "repair", "effect": "NoSchedule"}}
    return {"kind": "DeviceTaintRule", "metadata": {"name": "rule"}, "spec": spec}


def test_an_older_generation_counts_again_when_the_newer_one_goes(rig):
    rig.apply(device_class("other"), pool("n1", gpus(1, "old")), allocated(claim("c"), "n1", "old0"))
    rig.apply(pool("n1", gpus(1, "new"), slice_name="next", generation=2))
    assert states(rig) == {"new0": "free"}
    deallocate(rig, "c")
    rig.delete("DeviceClass", "other")
    rig.delete("ResourceSlice", "next")
    assert states(rig) == {"old0": "free"}
    assert devices_of(rig).capacity() == {"gpu" + DEVICES_SUFFIX: 1}


@pytest.mark.parametrize("count", [2, "all"])
def test_an_incomplete_pool_serves_nothing(rig, count):
    rig.apply(pool("n1", gpus(2), slices=2), *job("p", want(count)))
    assert f"pool {DRIVER}/n1 is incomplete" in rig.reason("p")
    assert [record[3:] for record in devices_of(rig).pools()] == [
        (2, "incomplete", "generation 1 has 1 slices and should have 2")
    ]
    rig.apply(pool("n1", [], slice_name="rest", slices=2))
    assert granted(rig, "p") == ["g0", "g1"]


def test_no_partition_of_a_gpu_in_use_is_given_out_while_its_pool_is_rewritten(rig):
    def slices(generation):
        shared = {"generation": generation, "slices": 3}
        yield pool("n1", [], slice_name="counters", counters={"board": {"slots": 2}}, **shared)
        yield pool("n1", gpus(2, "half", draws={"board": {"slots": 1}}), slice_name="halves", **shared)
        yield pool("n1", gpus(1, "whole", draws={"board": {"slots": 2}}), slice_name="whole", **shared)

    rig.apply(*slices(1), allocated(claim("c"), "n1", "whole0"), *job("p"))
    for rewritten in slices(2):
        rig.apply(rewritten)
        assert rig.node_of("p") is None
    deallocate(rig, "c")
    assert granted(rig, "p") == ["half0"]


def test_an_incomplete_pool_of_other_devices_does_not_block_all(rig):
    rig.apply(device_class("gpu", f"device.driver == '{DRIVER}'"), pool("n1", gpus(1)))
    rig.apply(pool("n1", gpus(1, "nic"), slice_name="nics", slices=2, driver="nic.example.com"), *job("p", want("all")))
    assert granted(rig, "p") == ["g0"]


@pytest.mark.parametrize(
    ("listed", "reason"),
    [
        (gpus(1) * 2, "the device name g0 is used twice"),
        (gpus(1, draws={"board": {"memory": 1}}), "draws on the unknown counter set board"),
        (gpus(1, draws={"board": {}}), "draws on the unknown counter set board"),
        (gpus(1, fields={"future": 1}), "uses spec.devices[0].future, which this version of ykshim does not implement"),
        (gpus(1, memory="lots"), "'lots' is not a quantity"),
        ([{"name": "g0", "attributes": {"v": {"version": "one"}}}], "'one' is not a semantic version"),
    ],
)
def test_an_invalid_pool_is_named_and_leaves_other_pools_usable(rig, listed, reason):
    rig.apply(pool("n1", listed), *job("p"))
    assert reason in rig.reason("p")
    rig.apply(pool("second", gpus(1, "good"), nodeName="n1"))
    assert granted(rig, "p") == ["good0"]


def test_counters_may_live_in_a_slice_of_their_own_and_span_nodes(rig):
    drawing = {"draws": {"cube": {"chips": 1}}}
    listed = [device(name, fields={"nodeName": name}, **drawing) for name in ("n1", "n2")]
    rig.apply(node("n2"), pool("cube", listed, slices=2, perDeviceNodeSelection=True), *job("a"), *job("b"))
    rig.apply(pool("cube", [], slice_name="counters", slices=2, counters={"cube": {"chips": 1}}, allNodes=True))
    assert rig.node_of("a")
    assert "too little is left of the shared counter chips" in rig.reason("b")
    assert sorted(states(rig).values()) == ["allocated", "overlapped"]
    rig.delete("Pod", "a")
    assert rig.node_of("b")


def test_a_pool_that_defines_a_counter_set_twice_is_invalid(rig):
    for name in "ab":
        listed = gpus(2, name, draws={"board": {"slots": 1}})
        rig.apply(pool("n1", listed, slice_name=name, slices=2, counters={"board": {"slots": 1}}))
    rig.apply(*job("p"))
    assert "the counter set board is defined twice" in rig.reason("p")


def test_partitions_of_one_gpu_must_have_a_compatibility_group_in_common(rig):
    listed = [device(kind, kind=kind, draws={"board": {"slots": 1}}) for kind in ("mig", "vgpu")]
    for each in listed:
        each["consumesCounters"][0]["compatibilityGroups"] = [each["name"]]
    rig.apply(pool("n1", listed, counters={"board": {"slots": 2}}), *job("both", want(2)))
    assert "too few free devices share a compatibility group" in rig.reason("both")
    rig.apply(*job("mig", want(1, has("kind", "mig"))), *job("vgpu", want(1, has("kind", "vgpu"))))
    assert "share no compatibility group with the partitions in use" in rig.reason("vgpu")
    rig.delete("Pod", "mig")
    assert granted(rig, "vgpu") == ["vgpu"]


def test_devices_follow_a_relabelled_node(rig):
    rig.apply(pool("rack", gpus(2), nodeSelector=RACK), *job("first"))
    assert "no device matches class gpu" in rig.reason("first")
    rig.apply(node("n1", labels={"rack": "a"}))
    assert allocations(rig, "first")[0]["nodeSelector"] == RACK
    rig.apply(node("n1"), *job("second"))
    assert rig.node_of("second") is None


def test_a_device_that_binds_to_its_node_pins_the_claim_and_carries_its_conditions(rig):
    fields = {"bindsToNode": True, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
    rig.apply(pool("fabric", [device("g0", fields=fields)], allNodes=True), *job("p"))
    assert allocations(rig, "p")[0]["nodeSelector"]["nodeSelectorTerms"][0]["matchFields"][0]["values"] == ["n1"]
    assert results(rig, "p")[0]["bindingConditions"] == ["Attached"]


def test_a_slice_with_an_unknown_way_to_select_nodes_is_skipped_with_one_warning(rig):
    rig.apply(pool("future", gpus(1), nodeGroup="a"), *job("p"))
    rig.apply(pool("future", gpus(2), nodeGroup="a"))
    assert rig.node_of("p") is None
    assert ["unknown way" in message for message in sent(rig, "refused")] == [True]


def test_a_held_device_stays_held_when_it_leaves_and_returns(rig):
    rig.apply(pool("n1", gpus(1)), allocated(claim("a"), "n1", "g0"), allocated(claim("b"), "n1", "g0"))
    rig.delete("ResourceSlice", "n1")
    deallocate(rig, "a")
    rig.apply(pool("n1", gpus(1)), *job("p"))
    assert "held by other claims" in rig.reason("p")
    rig.delete("ResourceClaim", "b")
    assert granted(rig, "p") == ["g0"]


@pytest.mark.parametrize(
    "selector", [{}, {"pool": "n1", "device": "g0"}, {"deviceClassName": "gpu", "selectors": selectors(has("bad", 1))}]
)
def test_a_taint_rule_bars_its_devices_until_it_goes(rig, selector):
    rig.apply(pool("n1", gpus(1, bad=1)), taint_rule(**selector), *job("p"))
    assert "untolerated taint repair:NoSchedule" in rig.reason("p")
    rig.delete("DeviceTaintRule", "rule")
    assert granted(rig, "p") == ["g0"]


def test_tolerations_open_a_tainted_device_and_are_copied_to_the_result(rig):
    tolerations = [{"key": "repair", "operator": "Exists"}]
    rig.apply(taint_rule(driver=DRIVER), pool("n1", gpus(1)), *job("p", want(tolerations=tolerations)))
    assert results(rig, "p")[0]["tolerations"] == tolerations


def test_a_selector_that_fails_affects_only_the_devices_that_it_fails_on():
    rig = Rig()
    rig.apply(*cluster(bare=gpus(2), mixed=gpus(1) + gpus(2, "new", model="x")))
    rig.apply(*job("all", want("all", has("model", "x"))), *job("one", want(1, has("model", "x"))))
    rig.apply(*job("typo", [want(1, has("modle", "x")), want()]))
    assert granted(rig, "one") == ["new0"]
    assert "a selector fails" in rig.reason("all")
    assert "request r0/a0: a selector fails" in rig.reason("typo")


def test_the_inventory_shows_who_holds_what(rig):
    rig.apply(pool("rack", gpus(1), nodeSelector=RACK), node("n2", labels={"rack": "a"}), *job("p"))
    [record] = devices_of(rig).inventory()
    holders = (("default/p", ("default/p",), True, (), {}),)
    assert record == (DRIVER, "rack", "g0", "allocated", False, ("n2",), ("gpu",), (), "", holders)
