"""What `plan` says is what a real submission then gets."""

import random

import pytest

from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice
from tests.support.insight import fingerprint, plan
from tests.support.preemption import DELAY, Arena, member, pod, queue

QUEUES = (
    queue("owner", guaranteed={"vcore": 6}),
    queue("favoured", guaranteed={"vcore": 2}, priority_offset=5),
    queue("capped", most={"vcore": 4}),
    queue("guest"),
)


def submit(arena, work):
    """Lets the delay pass and every victim exit. Gives each pod's first node, and the victims."""
    before, nodes = len(arena.evicted), {}
    names = [each["metadata"]["name"] for each in work if each["kind"] == "Pod"]
    arena.run(*work)
    for seconds in (0, DELAY, 0, 0, 0):
        arena.advance(seconds)
        arena.run()
        alive = [name for name in names if f"default/{name}" in arena.cache.tasks.by_key]
        nodes |= {name: arena.node_of(name) for name in alive if name not in arena.evicted}
        arena.finish(*(name for name in arena.evicted[before:] if f"default/{name}" in arena.cache.tasks.by_key))
    return {name: None if name in arena.evicted else nodes[name] for name in names}, sorted(arena.evicted[before:])


def planned(arena, work):
    before = fingerprint(arena)
    answer = plan(arena, *work)
    assert fingerprint(arena) == before
    nodes = {each["name"].removeprefix("default/"): each.get("node") for each in answer["pods"]}
    return nodes, sorted(each["name"].removeprefix("default/") for each in answer["victims"])


@pytest.mark.parametrize("waits_already", [False, True])
def test_of_two_preemptors_the_higher_priority_is_served(waits_already):
    arena = Arena(queue("owner", guaranteed={"vcore": 1}), queue("guest"), nodes=[1])
    arena.run(pod("guest", "guest"))
    low, high = pod("low", "owner", priority=1), pod("high", "owner", priority=100)
    if waits_already:
        arena.apply(high)
    work = [low] if waits_already else [low, high]
    said = planned(arena, work)
    assert said == submit(arena, work)
    assert (said[0]["low"], arena.node_of("high")) == (None, "n1")


def job(dice, name):
    leaf, size, cpu = dice.choice(QUEUES)["name"], dice.choice([1, 1, 2, 3]), dice.choice([1, 1, 2, 4])
    more = {"priority": dice.choice([0, 0, 1]), "activeDeadlineSeconds": dice.choice([600, 7200])}
    has_gpus = dice.random() < 0.3
    for number in range(size):
        claims = [f"{name}-{number}"] * has_gpus
        yield from map(gpu_claim, claims)
        if size > 1:
            yield member(f"{name}-{number}", leaf, name, size, cpu, claims=claims, **more)
        else:
            yield pod(f"{name}-0", leaf, cpu, claims=claims, **more)


@pytest.mark.parametrize("seed", range(10))
def test_whatever_runs_waits_and_is_reserved(seed):
    dice, arena = random.Random(seed), Arena(*QUEUES, nodes=[4, 4, 6])
    arena.apply(gpu_class(), gpu_slice("n1", 2), gpu_slice("n3", 4))
    for number in range(16):
        work = list(job(dice, f"j{number}"))
        assert planned(arena, work) == submit(arena, work), number
        arena.finish(*(task.name for task in list(arena.cache.tasks.by_key.values()) if dice.random() < 0.15))
        for _ in range(3):
            submit(arena, [])
            arena.advance(dice.choice([0, 20]))
        submit(arena, [])
