"""Costly selectors in the scheduling cycle."""

import pytest

from shim.admin.plan.planning import Planning, PlanRequest
from shim.admin.plan.policies import Policies
from shim.core.actions import prepare
from shim.core.plugins.devices.allocator import PREPARATION_STEPS
from shim.core.views.registry import query
from shim.sandbox.manifests import pod
from tests.support.devices import DRIVER, cluster, device, job, want
from tests.support.rig import Rig

MOST_STEPS = 2.2 * PREPARATION_STEPS  # in one run of the core


@pytest.fixture
def rig():
    rig = Rig()
    rig.apply(*cluster(**{f"n{at}": [device(f"g{n}", uuid=f"GPU-{at}-{n}") for n in range(8)] for at in range(80)}))
    return rig


def picky(name, node):
    return job(name, want(8, f"device.attributes['{DRIVER}'].uuid.startsWith('GPU-{node}-')"))


def order_of_placement(rig, *manifests):
    """Also checks that the core never works long without returning."""
    rig.watch(*manifests)
    for request in rig.cache.differences():
        rig.core.receive(request, rig.now)
    partition, placed, busy = rig.core.partition, {}, True
    while busy:
        before = partition.framework.devices.evaluator.steps
        busy = rig.core.run(rig.now, 1)
        assert partition.framework.devices.evaluator.steps - before < MOST_STEPS
        placed |= {ask.name: ask.node.name for ask in partition.asks.values() if ask.node}
    return placed


def test_a_pod_keeps_its_turn_while_its_selectors_are_evaluated(rig):
    placed = order_of_placement(rig, *picky("first", 0), *job("second"))
    assert list(placed) == ["first", "second"]
    assert placed["first"] == "n0"


def test_other_pods_go_first_once_costly_ones_have_had_their_time(rig, monkeypatch):
    monkeypatch.setattr(prepare, "MOST_IN_TURN", 200)
    placed = order_of_placement(rig, *picky("a", 1), *picky("b", 2), pod("plain"))
    assert list(placed) == ["plain", "a", "b"]
    assert (placed["a"], placed["b"]) == ("n1", "n2")


def test_a_plan_pauses_while_it_evaluates_selectors(rig):
    evaluator = rig.core.partition.framework.devices.evaluator
    planning = Planning(rig.cache, PlanRequest([*picky("a", 1), *picky("b", 2)]), Policies())
    before = evaluator.steps
    for record in query(rig.core, *planning.query):  # noqa: B007
        assert evaluator.steps - before < MOST_STEPS
        before = evaluator.steps
    assert [each["node"] for each in record["pods"]] == ["n1", "n2"]
