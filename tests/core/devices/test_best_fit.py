"""Which node and devices are preferred."""

import pytest

from shim.sandbox.manifests import node
from tests.support.devices import (
    allocated,
    claim,
    cluster,
    device,
    device_class,
    gpus,
    granted,
    has,
    job,
    pool,
    shareable,
    want,
)
from tests.support.rig import Rig

AWAITED = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"], "bindsToNode": True}


def singles(count):
    return [manifest for index in range(count) for manifest in job(f"p{index}")]


@pytest.mark.parametrize(("spread", "nodes"), [(False, 1), (True, 2)])
def test_small_pods_pack_unless_told_to_spread(spread, nodes):
    rig = Rig(spread_devices=spread)
    rig.apply(*cluster(n1=gpus(8), n2=gpus(8)), *singles(4))
    assert len({rig.node_of(f"p{index}") for index in range(4)}) == nodes


def test_the_smallest_adequate_device_wins_across_nodes():
    rig = Rig()
    rig.apply(*cluster(large=gpus(1, memory="80Gi"), small=gpus(8, memory="16Gi"), tiny=gpus(1, memory="2Gi")))
    rig.apply(*job("p", want(memory="4Gi")))
    assert rig.node_of("p") == "small"


def test_an_unconstrained_request_goes_to_the_island_that_is_broken_already():
    rig = Rig()
    rig.apply(*cluster(n1=[device(f"g{index}", numa=index % 2) for index in range(8)]))
    rig.apply(allocated(claim("held"), "n1", "g7", users=["other"]), *singles(3))
    rig.apply(*job("four", want(4), same="numa"))
    assert granted(rig, "four") == ["g0", "g2", "g4", "g6"]


def test_a_constrained_request_takes_the_tightest_island_of_any_node():
    rig = Rig()
    rig.apply(*cluster(n1=gpus(4, numa=0), n2=gpus(4, "a", numa=0) + gpus(2, "b", numa=1)))
    rig.apply(*job("p", want(2), same="numa"))
    assert (rig.node_of("p"), granted(rig, "p")) == ("n2", ["b0", "b1"])


def test_shares_fill_one_device_before_opening_another():
    rig = Rig()
    rig.apply(*cluster(n1=[shareable("g0", "40Gi")], n2=[shareable("g0", "40Gi"), shareable("g1", "40Gi")]))
    rig.apply(allocated(claim("held"), "n2", "g1", users=["x"], shareID="s", consumedCapacity={"memory": "8Gi"}))
    rig.apply(*job("p", want(memory="8Gi")))
    assert (rig.node_of("p"), granted(rig, "p")) == ("n2", ["g1"])


def test_partitions_fill_one_board_before_breaking_another():
    listed = [
        device(f"{board}-{name}", profile=name[:4], draws={board: {"memory": amount}})
        for name, amount in {"full": 2, "half0": 1, "half1": 1}.items()
        for board in "ab"
    ]
    rig = Rig()
    rig.apply(device_class(), node("n1"), pool("n1", listed, counters={board: {"memory": 2} for board in "ab"}))
    rig.apply(allocated(claim("held"), "n1", "b-half0", users=["other"]), *job("p"))
    rig.apply(*job("whole", want(1, has("profile", "full"))))
    assert (granted(rig, "p"), granted(rig, "whole")) == (["b-half1"], ["a-full"])


def test_an_earlier_alternative_outranks_a_tighter_node():
    rig = Rig()
    rig.apply(*cluster(tight=gpus(1, model="old"), roomy=gpus(8, model="new", memory="80Gi")))
    rig.apply(*job("p", [want(1, has("model", "new")), want()]))
    assert rig.node_of("p") == "roomy"


def test_devices_with_binding_conditions_come_last():
    rig = Rig()
    rig.apply(*cluster(n1=[device("far", fields=AWAITED)], n2=[device("far", fields=AWAITED), *gpus(1, memory="80Gi")]))
    rig.apply(*job("p"))
    assert (rig.node_of("p"), granted(rig, "p")) == ("n2", ["g0"])
