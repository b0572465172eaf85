"""Nodes share an answer only if nothing that the demand looks at tells their devices apart."""

import pytest

from shim.sandbox.manifests import node
from tests.support.devices import DRIVER, Bench, claim, cluster, device, gpus, has, pool, want


def suitable(bench, name):
    mask = bench.filter(bench.ask(name, name)).mask
    return [each.name for each in bench.nodes.by_name.values() if mask[each.index]]


@pytest.mark.parametrize("selector", [has("model", "b"), f"device.attributes['{DRIVER}'].exists(k, k == 'rare')"])
def test_a_selector_tells_nodes_apart_whether_or_not_it_names_what_it_reads(selector):
    stock = cluster(n1=gpus(1, model="a"), n2=gpus(1, model="b", rare=True))
    assert suitable(Bench(*stock, claim("c", want(1, selector))), "c") == ["n2"]


def test_selectors_of_one_attribute_get_answers_of_their_own():
    claims = [claim(model, want(1, has("model", model))) for model in "ab"]
    bench = Bench(*cluster(n1=gpus(1, model="a"), n2=gpus(1, model="b")), *claims)
    assert [suitable(bench, model) for model in "ab"] == [["n1"], ["n2"]]


def test_a_constraint_tells_nodes_apart_whose_devices_are_otherwise_alike():
    stock = cluster(n1=gpus(2), n2=gpus(2, numa=0), n3=[device("g0", numa=0), device("g1")])
    assert suitable(Bench(*stock, claim("c", want(2), same="numa")), "c") == ["n2"]


def test_answers_do_not_outlive_the_numbering_that_they_were_filed_under():
    bench = Bench(*cluster(n1=gpus(1, model="a"), n2=gpus(1, model="b")), claim("c", want(1, has("model", "a"))))
    assert suitable(bench, "c") == ["n1"]
    more_than_the_table_holds = [node(f"bare{index}") for index in range(len(bench.nodes.slots))]
    bench.apply(pool("n1", gpus(1, model="b")), *more_than_the_table_holds)
    assert suitable(bench, "c") == []
