"""A guarantee comes back, at the least cost, and preemption comes to rest."""

import itertools
import random

import pytest

from shim.sandbox.manifests import node
from tests.support.gangs import Gang, group
from tests.support.preemption import DELAY, Arena, budget, member, pod, queue

GPU, HOUR = "nvidia.com/gpu", 3600
OWNER, GUEST = queue("owner", guaranteed={"vcore": 16}), queue("guest")


def gpu_pod(name, leaf, cpu=1, gpus=1, **more):
    return pod(name, leaf, cpu, resources={GPU: str(gpus)}, **more)


def gpu_node(name, cpu, gpus, **more):
    return node(name, cpu=cpu, resources={GPU: str(gpus)}, **more)


@pytest.mark.parametrize(("size", "taken"), [(6, 6), (3, 0)])
def test_a_gang_goes_whole_only_if_a_part_of_it_is_borrowed(size, taken):
    arena = Arena(queue("east", guaranteed={"vcore": 3}), queue("west", guaranteed={"vcore": 3}), nodes=[size])
    arena.run(*(member(f"m{n}", "east", "gang", size) for n in range(size)))
    assert len(arena.contend(pod("a", "west"))) == taken


def test_a_gang_is_the_last_resort_whatever_its_priority():
    arena = Arena(OWNER, GUEST, nodes=[1] * 40 + [3])
    arena.run(*(pod(f"s{n}", "guest", "300m", nodeName="n41") for n in range(10)))
    arena.run(*(member(f"m{n}", "guest", f"gang{n // 2}", 2, priority=-1) for n in range(40)))
    assert [name[0] for name in arena.contend(pod("a", "owner"))] == ["s"] * 4


@pytest.mark.parametrize("cores", [2, 4, 16])
def test_gpus_come_back_from_a_queue_within_its_guarantee_of_cpu_and_stay_back(cores):
    arena = Arena(queue("cpu", guaranteed={"vcore": cores}), queue("vision", guaranteed={GPU: 4}))
    arena.run(gpu_node("n1", 4, 4), *(gpu_pod(f"c{n}", "cpu", app="c") for n in range(4)))
    victims = arena.contend(gpu_pod("a", "vision", 2, 2))
    assert len(victims) == 2
    arena.finish(*victims)
    assert arena.contend(gpu_pod("again", "cpu", app="c")) == []


@pytest.mark.parametrize(("gpus", "taken"), [(0, 1), (1, 0)])
def test_a_guarantee_of_cpu_takes_no_gpu_that_is_guaranteed_and_wanted(gpus, taken):
    arena = Arena(queue("cpu", guaranteed={"vcore": 2}), queue("vision", guaranteed={GPU: 4}))
    arena.run(gpu_node("n1", 2, 2), *(gpu_pod(f"v{n}", "vision") for n in range(2)))
    assert len(arena.contend(gpu_pod("a", "cpu", 1, gpus))) == taken


def test_executors_go_before_their_driver_on_any_node():
    arena = Arena(OWNER, GUEST, nodes=[2, 2])
    arena.run(pod("driver", "guest", 2, app="spark"))
    arena.run(*(pod(f"executor{n}", "guest", app="spark") for n in range(2)))
    assert arena.contend(pod("a", "owner", 2)) == ["executor0", "executor1"]


def test_a_gang_clears_the_rack_that_needs_the_fewest_victims():
    arena = Arena(OWNER, GUEST)
    arena.run(*(node(f"{rack}{n}", cpu=8, labels={"rack": rack}) for rack in "abc" for n in range(2)))
    arena.run(*(pod(f"a{n}", "guest", nodeName="a0") for n in range(8)))
    arena.run(*(pod(f"b{n}", "guest", nodeName=f"b{n % 2}") for n in range(4)))
    arena.run(*(pod(f"c{n}", "guest", 7, nodeName=f"c{n}") for n in range(2)))
    gang = Gang("m", group(size=2, cpu=8, topology={"key": "rack"}), queue="root.owner")
    assert arena.contend(*gang.pods(2, cpu=8)) == ["c0", "c1"]


@pytest.mark.parametrize("nodes", [5, 60])
def test_two_young_pods_are_cheaper_than_one_that_has_run_for_hours(nodes):
    arena = Arena(OWNER, GUEST, nodes=[2] * nodes)
    arena.run(*(pod(f"old{n}", "guest", 2) for n in range(nodes - 1)))
    arena.advance(5 * HOUR)
    arena.run(pod("young0", "guest"), pod("young1", "guest"))
    assert arena.contend(pod("a", "owner", 2)) == ["young0", "young1"]


@pytest.mark.parametrize(
    ("phase", "ready", "spec", "status", "taken"),
    [
        ("Running", "True", {"unhealthyPodEvictionPolicy": "AlwaysAllow"}, {}, False),
        ("Running", "False", {"unhealthyPodEvictionPolicy": "AlwaysAllow"}, {}, True),
        ("Running", "False", {}, {"currentHealthy": 0, "desiredHealthy": 1}, False),
        ("Running", "False", {}, {"currentHealthy": 1, "desiredHealthy": 1}, True),
        ("Pending", "False", {}, {"currentHealthy": 0, "desiredHealthy": 1}, True),
    ],
)
def test_a_budget_protects_only_what_the_eviction_api_would(phase, ready, spec, status, taken):
    arena, guard = Arena(OWNER, GUEST, nodes=[1]), budget("all", 0)
    arena.run(pod("g", "guest"), guard | {"spec": guard["spec"] | spec, "status": guard["status"] | status})
    arena.apply(
        arena.get("Pod", "g") | {"status": {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}}
    )
    assert arena.contend(pod("a", "owner")) == ["g"] * taken


@pytest.mark.parametrize(("cores", "most"), [(2, None), (8, {"vcore": 2})])
def test_a_higher_priority_preempts_within_its_queue_for_a_node_or_for_the_max(cores, most):
    arena = Arena(queue("team", queue("ml", most=most), preemption_within="enabled"), nodes=[cores])
    arena.run(pod("low", "team.ml"), pod("equal", "team.ml", priority=1))
    assert arena.contend(pod("a", "team.ml", priority=1), pod("b", "team.ml", priority=1)) == ["low"]
    assert arena.events[-1][2].endswith(": it has a higher priority in queue root.team.ml")
    arena.finish("low")
    assert arena.node_of("a") == "n1"


def test_a_borrower_goes_before_a_pod_of_the_preemptors_own_queue():
    arena = Arena(queue("owner", guaranteed={"vcore": 2}, preemption_within="enabled"), GUEST, nodes=[2])
    arena.run(pod("guest", "guest"), pod("own", "owner", priority=-1))
    assert arena.contend(pod("a", "owner")) == ["guest"]


def test_work_that_has_just_started_is_protected_for_its_minimum_runtime():
    arena = Arena(OWNER, queue("team", GUEST, preemption_minruntime="10m"), nodes=[1])
    arena.run(pod("g", "team.guest"))
    assert arena.contend(pod("a", "owner")) == []
    arena.advance(600 - DELAY - 1)
    assert arena.evicted == []
    arena.advance(4)
    assert arena.evicted == ["g"]


@pytest.mark.parametrize("seeds", [range(10), range(10, 20)], ids=str)
def test_preemption_comes_to_rest_with_gangs_and_unlike_guarantees(seeds):
    evictions = 0
    for seed in seeds:
        dice, numbers, jobs = random.Random(seed), itertools.count(), {}
        choices = [{"vcore": 4}, {GPU: 2}, {"vcore": 6, GPU: 1}, {"memory": "256Mi"}, {"vcore": 2, GPU: 3}]
        within = dice.choice(["enabled", "disabled"])
        arena = Arena(*(queue(name, guaranteed=dice.choice(choices), preemption_within=within) for name in "xyz"))
        arena.run(gpu_node("n1", 4, 2), gpu_node("n2", 6, 2))
        fresh = [
            (
                dice.choice("xyz"),
                dice.choice([1, 1, 2, 3]),
                dice.choice([1, 2]),
                dice.choice([0, 1]),
                dice.choice([0, 0, 1]),
            )
            for _ in range(10)
        ]
        for _ in range(40):
            for job in fresh[:2]:
                (leaf, size, cpu, gpus, priority), app = job, f"j{next(numbers)}"
                jobs[app], more = job, {"resources": {GPU: str(gpus)}, "priority": priority}
                arena.run(*(member(f"{app}-{n}", leaf, app, size, cpu, **more) for n in range(size)))
            victims, fresh = arena.contend(), fresh[2:]
            victims = [name for name in arena.evicted if f"default/{name}" in arena.cache.tasks.by_key]
            if not (victims or fresh):
                break
            arena.finish(*victims)
            fresh += [jobs[app] for app in dict.fromkeys(name.partition("-")[0] for name in victims)]
        else:
            pytest.fail(f"with seed {seed}, preemption goes round in circles")
        evictions += len(arena.evicted)
        assert arena.leftovers() == []
    assert evictions
