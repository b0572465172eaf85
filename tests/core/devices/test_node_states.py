"""Nodes share an answer only if nothing that the demand looks at tells their devices apart."""

import pytest

from shim.core.plugins.devices.allocator import PREPARATION_STEPS
from shim.sandbox.manifests import node
from tests.support.devices import DRIVER, Bench, claim, cluster, device, gpus, has, pool, want


def suitable(bench, name):
    mask = bench.filter(bench.ask(name, name)).mask
    return [each.name for each in bench.nodes.by_name.values() if mask[each.index]]


@pytest.mark.parametrize("selector", [has("model", "b"), f"device.attributes['{DRIVER}'].exists(k, k == 'rare')"])
def test_a_selector_tells_nodes_apart_whether_or_not_it_names_what_it_reads(selector):
    inventory = cluster(n1=gpus(1, model="a"), n2=gpus(1, model="b", rare=True))
    assert suitable(Bench(*inventory, claim("c", want(1, selector))), "c") == ["n2"]


def test_selectors_of_one_attribute_get_answers_of_their_own():
    claims = [claim(model, want(1, has("model", model))) for model in "ab"]
    bench = Bench(*cluster(n1=gpus(1, model="a"), n2=gpus(1, model="b")), *claims)
    assert [suitable(bench, model) for model in "ab"] == [["n1"], ["n2"]]


def test_a_constraint_tells_nodes_apart_whose_devices_are_otherwise_alike():
    inventory = cluster(n1=gpus(2), n2=gpus(2, numa=0), n3=[device("g0", numa=0), device("g1")])
    assert suitable(Bench(*inventory, claim("c", want(2), same="numa")), "c") == ["n2"]


def test_answers_do_not_outlive_the_numbering_that_they_were_filed_under():
    bench = Bench(*cluster(n1=gpus(1, model="a"), n2=gpus(1, model="b")), claim("c", want(1, has("model", "a"))))
    assert suitable(bench, "c") == ["n1"]
    more_than_the_table_holds = [node(f"bare{index}") for index in range(len(bench.nodes.slots))]
    bench.apply(pool("n1", gpus(1, model="b")), *more_than_the_table_holds)
    assert suitable(bench, "c") == []


def fleet(size):
    return cluster(**{f"n{at}": [device(f"g{gpu}", uuid=f"GPU-{at}-{gpu}") for gpu in range(8)] for at in range(size)})


def test_a_selector_that_names_a_uuid_costs_the_same_however_many_devices_there_are():
    costs = []
    for size in (10, 100):
        bench = Bench(*fleet(size), claim("c", want(1, has("uuid", "GPU-7-3"))))
        assert suitable(bench, "c") == ["n7"]
        costs.append(bench.plugin.evaluator.steps)
    assert costs[0] == costs[1]


def test_costly_selectors_are_prepared_in_bounded_steps_while_devices_change():
    bench = Bench(*fleet(100), claim("c", want(8, f"device.attributes['{DRIVER}'].uuid.matches('^GPU-.?7-')")))
    ask, evaluator = bench.ask("p", "c"), bench.plugin.evaluator
    spent = [0]
    while not bench.plugin.prepare(ask):
        assert evaluator.steps - spent[-1] < 1.1 * PREPARATION_STEPS
        spent.append(evaluator.steps)
        if len(spent) == 3:
            bench.apply(pool("n17", gpus(8, uuid="other")), pool("n98", gpus(8, uuid="GPU-7-new")))
    assert len(spent) > 3
    while not bench.plugin.prepare(ask):
        pass
    prepared = evaluator.steps
    assert suitable(bench, "c") == ["n7", *(f"n{tens}7" for tens in range(2, 10)), "n98"]
    assert evaluator.steps == prepared
