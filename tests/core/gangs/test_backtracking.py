"""Gangs that fit, though not with each member on its own best node."""

import itertools
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from shim.sandbox.manifests import node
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


def test_a_shared_claim_goes_to_the_node_that_holds_all_of_its_users():
    rig = Rig()
    rig.apply(
        device_class(), node("small", cpu=2), node("large", cpu=3), pool("small", gpus(1)), pool("large", gpus(2))
    )
    rig.apply(claim("shared"), *Gang("g").pods(3, claims=["shared"]))
    assert placed(rig, "g-") == {"large": 3}


def test_members_that_need_each_other_start_in_a_zone_that_holds_them_all():
    rig, gang = Rig(), Gang("g", group(size=12))
    term = {"labelSelector": {"matchLabels": {"applicationId": "g"}}, "topologyKey": "zone"}
    together = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    rig.apply(*(node(f"a{index}", cpu=1, labels={"zone": "a"}) for index in range(11)))
    rig.apply(node("b", cpu=12, labels={"zone": "b"}), *gang.pods(12, affinity=together))
    assert placed(rig, "g-") == {"b": 12}
