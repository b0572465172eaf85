"""The order of queues, applications, asks and nodes."""

import pytest

from shim.sandbox.manifests import node, pod
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig

BY_AGE_FIRST = {"application.sort.priority": "disabled"}
FAIR = {"application.sort.policy": "fair"}


def order(queues, *pods, cpu=100):
    """The pods are created a second apart, and then a node comes."""
    rig = Rig(queues)
    for manifest in pods:
        rig.apply(manifest)
        rig.advance(1)
    rig.apply(node("n1", cpu=cpu, memory="1Ti"))
    return rig.decided


def several(path, count, **fields):
    return [queued(f"{path[-1]}{number}", path, app=path, **fields) for number in range(count)]


def shares(decided):
    return "".join(sorted(name[0] for name in decided))


def test_asks_go_by_priority_and_then_by_age():
    pods = [queued(name, "a", app="one", priority=level) for name, level in (("z", 0), ("y", 5), ("x", 0), ("w", -1))]
    assert order(document(queue("a")), *pods) == ["y", "z", "x", "w"]


def test_fifo_finishes_the_older_application_first_whatever_the_shapes_of_its_pods():
    pods = [queued("x0", "a", app="x"), queued("y0", "a", app="y"), queued("x1", "a", app="x", cpu=2)]
    assert order(document(queue("a")), *pods) == ["x0", "x1", "y0"]


def test_an_application_has_the_priority_of_its_highest_pending_ask():
    pods = [queued("x0", "a", app="x"), queued("x9", "a", app="x", priority=9), queued("y5", "a", priority=5)]
    assert order(document(queue("a")), *pods) == ["x9", "y5", "x0"]


def test_what_does_not_fit_does_not_block_the_queue():
    assert order(document(queue("a")), queued("large", "a", cpu=9), queued("small", "a"), cpu=2) == ["small"]


@pytest.mark.parametrize(("properties", "expected"), [({}, ["new", "old"]), (BY_AGE_FIRST, ["old", "new"])])
def test_priority_can_be_put_second_for_a_whole_subtree(properties, expected):
    queues = document(queue("p", queue("a"), properties=properties))
    assert order(queues, queued("old", "p.a"), queued("new", "p.a", priority=9)) == expected


@pytest.mark.parametrize("guaranteed", [None, {"vcore": 10}])
def test_fair_applications_take_turns(guaranteed):
    pods = [queued(f"{app}{number}", "a", app=app) for app in "xy" for number in range(2)]
    assert order(document(queue("a", guaranteed=guaranteed, properties=FAIR)), *pods) == ["x0", "y0", "x1", "y1"]


def test_fair_applications_are_compared_by_their_dominant_share():
    queues = document(queue("a", guaranteed={"vcore": 10, "memory": "100Gi"}, properties=FAIR))
    hungry = [queued(f"x{number}", "a", app="x", cpu=1, memory="30Gi") for number in range(2)]
    modest = [queued(f"y{number}", "a", app="y", cpu=2) for number in range(3)]
    assert order(queues, *hungry, *modest) == ["x0", "y0", "y1", "x1", "y2"]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ({}, {}, "aaaabbbb"),
        ({"guaranteed": {"vcore": 2}}, {"guaranteed": {"vcore": 6}}, "aabbbbbb"),
        ({"max": {"vcore": 30}}, {"max": {"vcore": 10}}, "aaaaaabb"),
    ],
)
def test_queues_share_by_their_guarantees_or_else_their_maximums(a, b, expected):
    queues = document(queue("a", **a), queue("b", **b))
    assert shares(order(queues, *several("a", 8), *several("b", 8), cpu=8)) == expected


def test_shares_are_compared_level_by_level():
    queues = document(queue("p", queue("a"), queue("b")), queue("c"))
    assert shares(order(queues, *several("p.a", 8), *several("p.b", 8), *several("c", 8), cpu=8)) == "aabbcccc"


def test_of_equal_queues_the_one_with_more_pending_goes_first():
    assert order(document(queue("a"), queue("b")), *several("a", 1), *several("b", 2))[0] == "b0"


@pytest.mark.parametrize(
    ("properties", "priority", "first"),
    [
        ({}, 11, "a"),
        ({}, 9, "b"),
        ({"priority.offset": "2"}, 9, "a"),
        ({"priority.offset": "-2"}, 11, "b"),
        ({"priority.policy": "fence"}, 99, "b"),
        ({"priority.policy": "fence", "priority.offset": "11"}, -99, "a"),
        ({"priority.offset": str(2**31 - 1)}, 2**31 - 1, "a"),
    ],
)
@pytest.mark.parametrize("level", ["leaf", "parent"])
def test_offsets_and_fences_set_the_priority_that_a_queue_shows(properties, priority, first, level):
    leaf = queue("a", properties=properties if level == "leaf" else {})
    queues = document(queue("p", leaf, properties=properties if level == "parent" else {}), queue("b"))
    assert order(queues, queued("b", "b", priority=10), queued("a", "p.a", priority=priority))[0] == first


def test_priority_still_counts_behind_a_fence():
    queues = document(queue("p", queue("a"), queue("b"), properties={"priority.policy": "fence"}))
    assert order(queues, *several("p.a", 2), queued("urgent", "p.b", priority=1))[0] == "urgent"


def test_an_offset_is_not_inherited():
    queues = document(queue("p", queue("a"), properties={"priority.offset": "6"}), queue("b"))
    assert order(queues, queued("a", "p.a"), queued("b", "b", priority=10)) == ["b", "a"]


def test_a_reload_reorders_what_waits():
    rig = Rig(document(queue("a"), queue("b")))
    rig.apply(queued("a", "a", priority=1), queued("b", "b"))
    rig.configure(document(queue("a"), queue("b", properties={"priority.offset": "2"})))
    rig.apply(node("n1"))
    assert rig.decided == ["b", "a"]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({}, "much-cpu"),
        ({"type": "binpacking"}, "much-memory"),
        ({"resourceweights": {"vcore": 4, "memory": 1}}, "much-memory"),
        ({"type": "binpacking", "resourceweights": {"vcore": 1}}, "much-cpu"),
    ],
)
def test_nodes_go_by_the_weighted_mean_of_their_used_fractions(policy, expected):
    rig = Rig(document(queue("a")))
    for name, cpu, memory in (("much-cpu", 5, "1Gi"), ("much-memory", 1, "8Gi")):
        rig.apply(node(name, cpu=10, memory="10Gi"), pod(name, cpu=cpu, memory=memory, scheduler="x", nodeName=name))
    rig.configure(document(queue("a"), nodesortpolicy=policy))
    rig.apply(queued("job", "a"))
    assert rig.node_of("job") == expected
