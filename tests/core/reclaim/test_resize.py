"""Preemption for a running pod whose growth the kubelet has deferred."""

import pytest

from shim.sandbox.manifests import node
from tests.support.preemption import Arena, budget, pod, queue

OWNER, GUEST = queue("owner", guaranteed={"vcore": 5}), queue("guest")


def growing(name, queue, cpu, reason="Deferred", **more):
    """It runs on n1 with one CPU."""
    status = {
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        "containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "1"}}],
    }
    return pod(name, queue, cpu, nodeName="n1", **more) | {"status": status}


@pytest.fixture
def arena():
    arena = Arena(OWNER, GUEST, nodes=[6])
    arena.run(pod("p", "owner"), pod("large", "guest", 3, priority=-1), pod("a", "guest"), pod("b", "guest"))
    return arena


@pytest.mark.parametrize(("cpu", "victims"), [(4, ["large"]), (5, ["b", "large"]), (6, [])])
def test_it_takes_what_it_lacks_within_its_guarantee_and_only_once(arena, cpu, victims):
    assert arena.contend(growing("p", "owner", cpu)) == victims
    arena.advance(30)
    arena.terminate(*victims)
    arena.restart_core()
    arena.advance(30)
    arena.apply(pod("next", "guest"))
    arena.finish(*victims)
    assert (sorted(arena.evicted), arena.node_of("next")) == (victims, None)


def test_another_pods_deferred_growth_costs_no_victim(arena):
    assert arena.contend(growing("a", "guest", 4), growing("p", "owner", 4)) == ["large"]


@pytest.mark.parametrize(
    "objects",
    [
        [growing("p", "owner", 4, "Infeasible")],
        [growing("p", "owner", 4, preemptionPolicy="Never")],
        [growing("p", "owner", 4), node("n1", cpu=6, podPreemptionPolicy={"disableResizePreemption": ["autoscaler"]})],
        [growing("p", "owner", 5), budget("all", 1)],
    ],
)
def test_nobody_goes_where_that_is_forbidden_or_would_not_do(arena, objects):
    assert arena.contend(*objects) == []
