"""Gangs as trees: a topology at each level, children beyond a minimum, and definitions that change."""

import msgspec
import pytest

from shim.model.gangs import GangSpec, TaskGroup, Topology
from shim.sandbox.manifests import node, pod
from si_proto import si_pb2
from si_proto.extensions_pb2 import GangProgress
from tests.support.gangs import Gang, group, placed
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig

RACK, BLOCK = Topology("rack"), Topology("block")


def nodes(**cpus):
    """A node's first letter is its block, and the first two are its rack."""
    return [node(name, cpu=cpu, labels={"block": name[0], "rack": name[:2]}) for name, cpu in cpus.items()]


def send(rig, **fields):
    rig.core.receive(si_pb2.ApplicationRequest(progress=[GangProgress(application_id="g", **fields)]), rig.now)
    rig.settle()


def define(rig, root):
    send(rig, definition=msgspec.json.encode(GangSpec(root, must_be_whole=True)))


def submit(rig, least=None, inner=None, outer=None, cpus=None, **sizes):
    """While no node is free, a gang whose children are leaves of those sizes."""
    gang = Gang("g", *(group(name, size) for name, size in sizes.items()), queue="root.a")
    cpus = cpus or {}
    rig.apply(
        *(gang.pod(f"{name}{n}", name, cpu=cpus.get(name, 1)) for name, size in sizes.items() for n in range(size))
    )
    leaves = tuple(TaskGroup(name, size, topology=inner) for name, size in sizes.items())
    define(rig, TaskGroup("/", len(sizes) if least is None else least, topology=outer, groups=leaves))


def racks_of(rig, name):
    return {each[:2] for each in placed(rig, f"g-{name}")}


def test_each_replica_is_within_a_rack_and_all_are_within_a_block():
    rig = Rig()
    submit(rig, inner=RACK, outer=BLOCK, x=2, y=2)
    rig.apply(*nodes(aa=3, ab=1, ba=2))
    assert not placed(rig, "g-")
    rig.apply(*nodes(bb1=1, bb2=1))
    assert sorted([*racks_of(rig, "x"), *racks_of(rig, "y")]) == ["ba", "bb"]


def test_a_replica_leaves_the_rack_that_two_others_fill():
    rig = Rig()
    submit(rig, inner=RACK, outer=BLOCK, x=3, y=2, z=2, w=2)
    rig.apply(*nodes(aa=4, ab=5))
    assert (racks_of(rig, "x"), placed(rig, "g-").total()) == ({"ab"}, 9)


def test_capacity_is_reserved_in_a_block_whose_racks_hold_the_replicas():
    rig = Rig(document(queue("a")))
    cluster = nodes(aa=3, ab=1, ba=2, bb=2)
    short = {"a": 100, "b": 1000}
    rig.apply(*cluster)
    for each in cluster:
        name, cpu = each["metadata"]["name"], each["status"]["allocatable"]["cpu"]
        rig.apply(pod(f"on-{name}", cpu=cpu, nodeName=name, activeDeadlineSeconds=short[name[0]]))
    submit(rig, inner=RACK, outer=BLOCK, x=2, y=2)
    rig.advance(40)
    rig.apply(node("other", cpu=1), queued("younger", "a"))
    (reservation,) = rig.core.partition.reservations.lendable
    places = {(ask.task_group, ask.node.name) for ask in reservation.placeholders.values()}
    assert places in ({("x", "ba"), ("y", "bb")}, {("x", "bb"), ("y", "ba")})


def test_victims_are_taken_in_one_block():
    rig = Rig(document(queue("a", guaranteed={"vcore": 4}), queue("b")))
    rig.apply(*nodes(aa=3, ab=1, ba=2, bb=2))
    for name, count in {"aa": 3, "ab": 1, "ba": 2, "bb": 2}.items():
        rig.apply(*(queued(f"{name}-{n}", "b", nodeName=name) for n in range(count)))
    submit(rig, inner=RACK, outer=BLOCK, x=2, y=2)
    rig.advance(31)
    assert sorted(rig.evicted) == ["ba-0", "ba-1", "bb-0", "bb-1"]


def test_children_beyond_the_minimum_each_start_whole():
    rig = Rig()
    submit(rig, least=2, x=2, y=2, z=2)
    counts = []
    for index in range(6):
        rig.apply(node(f"n{index}", cpu=1))
        counts.append(placed(rig, "g-").total())
    assert counts == [0, 0, 0, 4, 4, 6]


def test_a_gang_that_needs_no_child_starts_each_whole():
    rig = Rig()
    submit(rig, least=0, x=2, y=2)
    rig.apply(node("n1", cpu=3))
    assert placed(rig, "g-").total() == 2


def test_the_minimum_is_met_by_the_children_that_fit():
    rig = Rig()
    submit(rig, least=1, cpus={"x": 8}, x=1, y=3)
    rig.apply(node("n1", cpu=3))
    rig.advance(30)
    assert (placed(rig, "g-x"), placed(rig, "g-y")) == ({}, {"n1": 3})


def test_a_broken_child_is_released_alone_while_enough_others_are_whole():
    rig = Rig()
    submit(rig, least=1, inner=RACK, x=2, y=2)
    rig.apply(*nodes(aa1=1, aa2=1, bb1=1, bb2=1))
    rig.bind()
    rig.delete("Node", rig.node_of("g-x0"))
    rig.delete("Pod", "g-x0")
    rig.apply(Gang("g", group("x", 2), group("y", 2), queue="root.a").pod("x2", "x"))
    rig.advance(900)
    assert rig.evicted == ["g-x1"]


def test_a_lower_minimum_lets_the_gang_start_and_removal_frees_its_pods():
    rig = Rig()
    submit(rig, x=4)
    rig.apply(node("n1", cpu=2))
    define(rig, TaskGroup("x", 3))
    assert not placed(rig, "g-")
    rig.apply(node("n2", cpu=1))
    assert placed(rig, "g-").total() == 3

    rig = Rig()
    submit(rig, x=4)
    rig.apply(node("n1", cpu=2))
    send(rig, removed=True)
    assert placed(rig, "g-") == {"n1": 2}


def nested(depth):
    return TaskGroup("/", 1, groups=(nested(depth - 1),)) if depth else TaskGroup("x", 1)


@pytest.mark.parametrize(
    ("root", "saying"),
    [
        (nested(9), "8 deep"),
        (TaskGroup("x", 10_001), "10000 pods"),
        (TaskGroup("x", -1), "out of range"),
        (TaskGroup("/", 2, groups=(TaskGroup("x", 1),)), "out of range"),
        (TaskGroup("/", 1, groups=(TaskGroup("x", 1),) * 2), "same name"),
        (TaskGroup("x", 1, {"vcore": 0}), "positive resources"),
        ("x", "cannot be read"),
    ],
)
def test_a_bad_definition_is_refused_and_the_last_one_stays(root, saying):
    rig = Rig()
    submit(rig, x=4)
    rig.apply(node("n1", cpu=2))
    define(rig, root)
    assert saying in [text for each in rig.sync_responses for text in each.refused][-1]
    assert not placed(rig, "g-")
