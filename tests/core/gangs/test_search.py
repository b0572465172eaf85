"""Gangs that fit, though not with each member on its own best node."""

import itertools
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shim.core.gangs import fitting
from shim.sandbox.manifests import node, pod
from tests.support import volumes
from tests.support.devices import claim, device_class, gpus, pool
from tests.support.fuzzing import fuzz
from tests.support.gangs import Gang, group, placed
from tests.support.rig import Rig


def has_arrangement(capacities, sizes):
    for choice in itertools.product(range(len(capacities)), repeat=len(sizes)):
        used = Counter()
        for index, size in zip(choice, sizes, strict=True):
            used[index] += size
        if all(used[index] <= capacities[index] for index in used):
            return True
    return False


def admitted(capacities, sizes):
    rig, gang = Rig(), Gang("g", group(size=len(sizes)))
    nodes = [node(f"n{index}", cpu=cpu) for index, cpu in enumerate(capacities)]
    rig.apply(*nodes, *(gang.pod(index, cpu=cpu) for index, cpu in enumerate(sizes)))
    return placed(rig, "g-").total()


def test_the_largest_member_leaves_the_node_that_the_others_fill():
    assert admitted([6, 5], [4, 3, 3]) == 3
    assert admitted([4, 5], [3, 2, 2, 2]) == 4


@fuzz(40)
@given(st.lists(st.integers(4, 9), min_size=2, max_size=3), st.lists(st.integers(2, 5), min_size=3, max_size=5))
def test_a_small_gang_is_admitted_exactly_if_it_has_an_arrangement(capacities, sizes):
    assert admitted(capacities, sizes) == (len(sizes) if has_arrangement(capacities, sizes) else 0)


def test_two_sizes_fill_their_nodes_exactly_at_any_scale():
    assert admitted([6, 5, 4] * 30, [4, 3, 3, 3, 2] * 30) == 150


def test_a_search_that_runs_out_of_budget_says_so_and_goes_on(monkeypatch):
    monkeypatch.setattr(fitting, "STEPS", 10)
    rig, gang = Rig(), Gang("g", group(size=30))
    rig.apply(*(node(f"n{index}", cpu=6 - index % 2) for index in range(20)))
    rig.apply(*(gang.pod(index, cpu=3 if index % 3 else 4) for index in range(30)))
    assert "the search for another arrangement is not finished" in rig.reason("g-0")
    for index in range(40):
        rig.apply(node(f"tiny{index}", cpu=0.1) if index < 2 else pod(f"p{index}", cpu=0.001, nodeName="tiny0"))
        rig.advance(2)
    assert placed(rig, "g-").total() == 30


def test_members_that_keep_apart_are_arranged_around_the_others():
    term = {"labelSelector": {"matchLabels": {"role": "w"}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    rig, gang = Rig(), Gang("g", group("w", 20), group("big", 10))
    rig.apply(*(node(f"n{index}", cpu=4 - index % 2) for index in range(20)))
    workers = gang.pods(20, labels={"role": "w"}, affinity=apart)
    rig.apply(*(gang.pod(f"big{index}", "big", cpu=3) for index in range(10)), *workers)
    assert placed(rig, "g-").total() == 30


@pytest.mark.parametrize("at_first", [3, 1])
def test_a_shared_volume_goes_to_the_node_that_holds_all_of_its_users(at_first):
    rig, shared = Rig(), {"accessModes": ["ReadWriteMany"]}
    rig.apply(node("small", cpu=2), node("large", cpu=4), pod("resident", cpu=1, nodeName="large"))
    rig.apply(volumes.storage_class("local"), volumes.claim("data", **shared))
    rig.apply(*(volumes.seen_volume(f"on-{name}", on=name, **shared) for name in ("small", "large")))
    members = Gang("g").pods(3, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    rig.apply(*members[:at_first])
    rig.advance(60)
    rig.apply(*members[at_first:])
    assert placed(rig, "g-") == {"large": 3}


@pytest.mark.parametrize(("devices", "wait"), [(4, 0), (1, 30)])
def test_a_first_member_that_comes_alone_takes_its_claim_where_all_would_fit(devices, wait):
    rig, gang = Rig(), Gang("g")
    rig.apply(device_class(), node("small", cpu=2), node("large"), pool("small", gpus(1)), pool("large", gpus(devices)))
    rig.apply(claim("shared"), gang.pod(0, claims=["shared"]))
    rig.advance(wait)
    assert placed(rig, "g-") == {"large": 1}
    rig.apply(gang.pod(1, claims=["shared"]), gang.pod(2, claims=["shared"]))
    assert placed(rig, "g-") == {"large": 3}


def test_a_shared_claim_goes_to_the_node_that_holds_all_of_its_users():
    rig = Rig()
    rig.apply(
        device_class(), node("small", cpu=2), node("large", cpu=3), pool("small", gpus(1)), pool("large", gpus(2))
    )
    rig.apply(claim("shared"), *Gang("g").pods(3, claims=["shared"]))
    assert placed(rig, "g-") == {"large": 3}


def test_members_that_need_each_other_start_in_a_zone_that_holds_them_all():
    rig, gang = Rig(), Gang("g", group(size=80))
    term = {"labelSelector": {"matchLabels": {"applicationId": "g"}}, "topologyKey": "zone"}
    together = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    rig.apply(*(node(f"a{index}", cpu=1, labels={"zone": "a"}) for index in range(79)))
    rig.apply(node("b", cpu=80, labels={"zone": "b"}), *gang.pods(80, affinity=together))
    assert placed(rig, "g-") == {"b": 80}


def spread_over(*keys, skew=1):
    selector = {"matchLabels": {"applicationId": "g"}}
    constraint = {"maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}
    return {"topologySpreadConstraints": [constraint | {"topologyKey": key} for key in keys]}


def apart_over(key):
    term = {"labelSelector": {"matchLabels": {"applicationId": "g"}}, "topologyKey": key}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def zones_of(nodes, sizes, rules, residents=()):
    """`nodes` are a zone and cores each, and `residents` the numbers of those with a pod that the rules select."""
    rig, gang = Rig(), Gang("g", group(size=len(sizes)))
    rig.apply(*(node(f"n{index}", cpu=cpu, labels={"zone": zone}) for index, (zone, cpu) in enumerate(nodes)))
    resident = {"cpu": 0, "labels": {"applicationId": "g"}, "scheduler": "default-scheduler"}
    rig.apply(*(pod(f"r{number}", nodeName=f"n{index}", **resident) for number, index in enumerate(residents)))
    rig.apply(*(gang.pod(index, cpu=cpu, **rules) for index, cpu in enumerate(sizes)))
    for _ in range(20):
        rig.advance(10 if "not finished" in rig.reason("g-0") else 0)
    assert "not finished" not in rig.reason("g-0")
    return Counter(nodes[int(name[1:])][0] for name in placed(rig, "g-").elements())


def can_spread(nodes, sizes, residents, skew):
    zones = [zone for zone, _ in nodes]
    for choice in itertools.product(range(len(nodes)), repeat=len(sizes)):
        used = Counter(index for index, size in zip(choice, sizes, strict=True) for _ in range(size))
        pods = Counter(zones[index] for index in (*choice, *residents))
        fewest = min(pods[zone] for zone in zones)
        if all(used[index] <= nodes[index][1] and pods[zones[index]] - fewest <= skew for index in choice):
            return True
    return False


@pytest.mark.parametrize("seed", range(3))
def test_a_gang_with_a_topology_spread_is_admitted_exactly_if_it_has_an_arrangement(seed):
    dice, outcomes = random.Random(seed), set()
    for _ in range(25):
        nodes = [(dice.choice("abc"), dice.randint(2, 8)) for _ in range(4)]
        sizes, skew = [dice.randint(1, 4) for _ in range(dice.randint(3, 5))], dice.choice([1, 1, 2])
        residents = dice.choices(range(4), k=dice.randint(0, 3))
        outcomes.add(fits := can_spread(nodes, sizes, residents, skew))
        assert zones_of(nodes, sizes, spread_over("zone", skew=skew), residents).total() == fits * len(sizes)
    assert outcomes == {True, False}


@pytest.mark.parametrize("keys", [["zone"], ["kubernetes.io/hostname"], ["kubernetes.io/hostname", "zone"]])
def test_a_large_gang_that_fills_its_nodes_exactly_is_spread_over_them(keys):
    dice = random.Random(0)
    pairs = [dice.choices([2, 3, 5], k=2) for _ in range(30)]
    nodes = [("abc"[index % 3], sum(pair)) for index, pair in enumerate(pairs)]
    sizes = [size for pair in pairs for size in pair]
    assert zones_of(nodes, sizes, spread_over(*keys)) == {"a": 20, "b": 20, "c": 20}


def test_members_that_keep_to_zones_of_their_own_leave_each_the_zone_that_it_needs():
    rig, gang, apart = Rig(), Gang("g", group(size=2)), apart_over("zone")
    rig.apply(*(node(zone, labels={"zone": zone}) for zone in "ab"), node("fast", labels={"zone": "a", "fast": "yes"}))
    rig.apply(gang.pod(0, cpu=3, **apart), gang.pod(1, cpu=2, nodeSelector={"fast": "yes"}, **apart))
    assert (rig.node_of("g-0"), rig.node_of("g-1")) == ("b", "fast")


def test_a_gang_that_cannot_be_spread_ends_its_search():
    nodes = [("a", 9)] * 20 + [("b", 3)] * 20 + [("c", 2)] * 18
    assert not zones_of(nodes, [3] * 30 + [2] * 30, spread_over("zone"))


def test_alike_members_with_two_spread_constraints_are_arranged_when_the_best_nodes_lead_nowhere():
    rules = spread_over("zone", "kubernetes.io/hostname")
    rules["topologySpreadConstraints"][1]["maxSkew"] = 2
    rig = Rig()
    rig.apply(*(node(name, cpu=8, labels={"zone": name[0]}) for name in ("a1", "a2", "a3", "b1")))
    rig.apply(pod("on-a2", cpu=6, nodeName="a2"), pod("on-a3", cpu=6, nodeName="a3"))
    rig.apply(*Gang("g", group(size=6)).pods(6, **rules))
    assert placed(rig, "g-").total() == 6
