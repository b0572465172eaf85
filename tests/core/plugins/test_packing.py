"""Where the packing score puts a pod, and what it learns from."""

import random

import pytest

from shim.core.plugins.packing import workload
from shim.core.plugins.packing.scorer import Scorer
from shim.sandbox.manifests import node, pod
from tests.support.devices import (
    allocated,
    claim,
    device,
    device_class,
    gpus,
    has,
    job,
    pool,
    shareable,
    want,
)
from tests.support.insight import plan
from tests.support.rig import Rig
from tests.support.views import view

GPU = "nvidia.com/gpu"
BINPACKING = """
partitions:
- {name: default, nodesortpolicy: {type: binpacking}, queues: [{name: root, submitacl: '*', queues: [name: default]}]}
"""
KINDS = pytest.mark.parametrize("kind", ["plugin", "claims", "extended"])


def machine(kind, name, count, **fields):
    if kind == "plugin":
        return [node(name, resources={GPU: str(count)}, **fields)]
    return [device_class(extendedResourceName=GPU), node(name, **fields), pool(name, gpus(count))]


def work(kind, name, count, **fields):
    return job(name, want(count), **fields) if kind == "claims" else [pod(name, resources={GPU: str(count)}, **fields)]


def teach(rig, make, times=12):
    """Pods that came and went."""
    for number in range(times):
        manifests = make(f"seen-{len(rig.decided)}-{number}")
        rig.apply(*manifests)
        for manifest in reversed(manifests):
            rig.delete(manifest["kind"], manifest["metadata"]["name"])


def learned(rig):
    return rig.core.partition.framework.packing.workload


@KINDS
def test_whole_gpus_are_placed_by_best_fit(kind):
    rig, chance = Rig(), random.Random(1)
    free, running = {f"n{number}": 8 for number in range(6)}, {}
    rig.apply(*(each for name in free for each in machine(kind, name, 8, cpu=64, memory="512Gi")))
    for number in range(150):
        size = chance.choice([1, 1, 1, 2, 3, 4, 4, 8])
        while max(free.values()) < size or (running and chance.random() < 0.3):
            name = chance.choice(list(running))
            free[rig.node_of(name)] += running.pop(name)
            rig.delete("Pod", name)
        rig.apply(*work(kind, f"p{number}", size, cpu=4 * size, memory=f"{32 * size}Gi"))
        chosen = rig.node_of(f"p{number}")
        assert free[chosen] == min(left for left in free.values() if left >= size)
        free[chosen] -= size
        running[f"p{number}"] = size


@KINDS
@pytest.mark.parametrize("hungry", [{"cpu": 7}, {"memory": "31Gi"}])
def test_a_hungry_pod_does_not_starve_the_gpus_beside_it(kind, hungry):
    rig = Rig()
    rig.apply(*machine(kind, "lean", 4), *machine(kind, "rich", 8, cpu=64, memory="256Gi"))
    teach(rig, lambda name: work(kind, name, 1, cpu=2, memory="8Gi"))
    rig.apply(*work(kind, "hungry", 1, **hungry))
    assert rig.node_of("hungry") == "rich"


@KINDS
def test_a_pod_without_gpus_takes_the_cpus_that_no_gpu_needs(kind):
    rig = Rig(BINPACKING)
    rig.apply(*machine(kind, "lean", 4), *machine(kind, "rich", 8, cpu=24))
    teach(rig, lambda name: work(kind, name, 1, cpu=2))
    rig.apply(pod("etl", cpu=7))
    assert rig.node_of("etl") == "rich"


@KINDS
def test_a_node_without_gpus_comes_first_before_anything_is_learned(kind):
    rig = Rig()
    rig.apply(*machine(kind, "gpu", 1, cpu=64), node("cpu"), pod("first", cpu=4), pod("second", cpu=2))
    assert (rig.node_of("first"), rig.node_of("second")) == ("cpu", "cpu")


@KINDS
def test_spread_wins(kind):
    rig = Rig(BINPACKING, spread_devices=True)
    rig.apply(*machine(kind, "a", 8), *machine(kind, "b", 8), *work(kind, "p", 1), *work(kind, "q", 1))
    assert {rig.node_of("p"), rig.node_of("q")} == {"a", "b"}


@KINDS
def test_a_preference_wins(kind):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["large"]}]}
    prefers = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}}
    rig = Rig()
    rig.apply(*machine(kind, "small", 1), *machine(kind, "large", 8))
    teach(rig, lambda name: work(kind, name, 8))
    rig.apply(*work(kind, "p", 1, affinity=prefers))
    assert rig.node_of("p") == "large"


@pytest.mark.parametrize(("queues", "nodes_used"), [("", 2), (BINPACKING, 1)])
def test_a_cluster_without_accelerators_keeps_its_node_sort_policy(queues, nodes_used):
    rig, interface = Rig(queues), "vpc.amazonaws.com/pod-eni"
    rig.apply(node("a", resources={interface: "9"}), node("b", resources={interface: "30"}))
    rig.apply(pool("a", gpus(2), driver="nic.example.com"), pool("b", gpus(8), driver="nic.example.com"))
    rig.apply(*(pod(name, cpu=1, resources={interface: "1"}) for name in "pq"))
    assert len({rig.node_of("p"), rig.node_of("q")}) == nodes_used


def test_the_model_that_others_select_is_left_to_them():
    rig = Rig()
    rig.apply(device_class(), node("a"), node("b"), pool("a", gpus(2, model="new")), pool("b", gpus(8, model="old")))
    teach(rig, lambda name: job(name, want(1, has("model", "new"))))
    rig.apply(*job("any"))
    assert rig.node_of("any") == "b"


def test_the_nodes_that_others_select_are_left_to_them():
    rig = Rig()
    rig.apply(*machine("plugin", "a", 2, labels={"model": "new"}), *machine("plugin", "b", 8))
    teach(rig, lambda name: work("plugin", name, 1, nodeSelector={"model": "new"}))
    rig.apply(*work("plugin", "any", 1))
    assert rig.node_of("any") == "b"


def test_a_share_leaves_no_sliver_that_nobody_can_use():
    rig = Rig()
    rig.apply(device_class())
    for name, used in {"a": "20Gi", "b": "10Gi"}.items():
        held = allocated(claim(name), name, "g", users=["x"], shareID="s", consumedCapacity={"memory": used})
        rig.apply(node(name), pool(name, [shareable("g", "40Gi")]), held)
    teach(rig, lambda name: job(name, want(memory="20Gi")))
    rig.apply(*job("small", want(memory="8Gi")))
    assert rig.node_of("small") == "b"


def test_a_partition_leaves_capacity_for_the_usual_one():
    parts = {"half0": 2, "half1": 2, **{f"slim{number}": 1 for number in range(4)}}
    listed = [device(name, profile=name[:4], draws={"board": {"memory": size}}) for name, size in parts.items()]
    rig = Rig()
    rig.apply(device_class())
    for name, held in {"a": "half0", "b": "slim0"}.items():
        rig.apply(node(name), pool(name, listed, counters={"board": {"memory": 4}}))
        rig.apply(allocated(claim(name), name, held, users=["x"]))
    teach(rig, lambda name: job(name, want(1, has("profile", "half"))))
    rig.apply(*job("small", want(1, has("profile", "slim"))))
    assert rig.node_of("small") == "b"


def test_an_island_is_kept_for_those_that_need_it_whole():
    rig = Rig()
    rig.apply(device_class(), node("a"), pool("a", gpus(2, numa=0)))
    rig.apply(node("b"), pool("b", [device(f"g{number}", numa=number) for number in range(4)]))
    teach(rig, lambda name: job(name, want(2), same="numa"))
    rig.apply(*job("one"))
    assert rig.node_of("one") == "b"


def test_a_pod_counts_once_however_often_it_is_tried():
    rig = Rig()
    rig.apply(*machine("plugin", "a", 2), *work("plugin", "large", 4))
    for number in range(5):
        rig.apply(*work("plugin", f"p{number}", 1))
        rig.apply(rig.get("Pod", "large") | {"metadata": {"name": "large", "labels": {"round": str(number)}}})
        rig.delete("Pod", f"p{number}")
    weights = {shape.requests[0].count: shape.weight for shape in learned(rig).shapes}
    assert weights == {1: 5 / 6, 4: 1 / 6}


def test_old_work_is_forgotten(monkeypatch):
    monkeypatch.setattr(workload, "WINDOW", 8)
    rig = Rig()
    rig.apply(*machine("plugin", "a", 8))
    teach(rig, lambda name: work("plugin", name, 1))
    teach(rig, lambda name: work("plugin", name, 2))
    assert [shape.requests[0].count for shape in learned(rig).shapes] == [2]


def test_a_restarted_core_learns_from_what_runs():
    rig = Rig()
    rig.apply(*machine("plugin", "a", 8), *work("plugin", "p", 2, nodeName="a"))
    rig.restart_core()
    assert [shape.requests[0].count for shape in learned(rig).shapes] == [2]


def random_machine(chance, name):
    size = {"cpu": chance.choice([8, 16, 32]), "labels": {"zone": chance.choice("ab")}}
    listed = chance.choice(
        [
            None,
            [device(f"g{number}", model="new", numa=number // 2) for number in range(chance.choice([2, 4, 12]))],
            [shareable(f"g{number}", "40Gi", model="old", numa=0) for number in range(3)],
        ]
    )
    return [node(name, **size), pool(name, listed)] if listed else machine("plugin", name, 4, **size)


def random_work(chance, name):
    size = {"cpu": chance.choice([1, 2, 5]), "nodeSelector": chance.choice([{}, {}, {"zone": "a"}])}
    return chance.choice(
        [
            [pod(name, **size)],
            work("extended", name, chance.choice([1, 2]), **size),
            job(name, want(memory=chance.choice(["7Gi", "15Gi"])), **size),
            job(name, want(2), same="numa", **size),
            job(name, [want(2, has("model", "new")), want()], **size),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_neither_questions_nor_remembered_scores_change_a_decision(seed, monkeypatch):
    def decisions(curious):
        rig, chance, doubts = Rig(), random.Random(seed), random.Random(seed + 100)
        rig.apply(device_class(extendedResourceName=GPU))
        chosen = []
        for number in range(60):
            if number < 6 or chance.random() < 0.15:
                rig.apply(*random_machine(chance, f"n{chance.randrange(number + 1)}-{number}"))
            if curious:
                plan(rig, *random_work(doubts, "supposed"))
                view(rig, "fragmentation")
            rig.apply(*random_work(chance, f"p{number}"))
            chosen.append(rig.node_of(f"p{number}"))
            if chance.random() < 0.4:
                rig.delete("Pod", f"p{chance.randrange(number + 1)}")
        return chosen

    asked = decisions(curious=True)
    monkeypatch.setattr(Scorer, "outdated", lambda self: True)
    assert asked == decisions(curious=False)
    assert len(set(asked)) > 6


@KINDS
def test_a_pod_on_a_node_that_was_never_seen_stops_nothing(kind):
    rig = Rig()
    rig.apply(*machine(kind, "n1", 2), pod("orphan", nodeName="gone"), *work(kind, "p", 1))
    assert rig.node_of("p") == "n1"
    assert view(rig, "fragmentation")
