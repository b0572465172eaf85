"""The cluster changes between any two steps of a search."""

import random

import pytest

from shim.core.simulation.explain.pods import preemption
from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice, node
from tests.support.preemption import DELAY, GPUS, Arena, member, pod, queue


def job(dice, name, leaf):
    """A pod or a gang, perhaps with members yet to come, and with no claim, claims of their own or a shared one."""
    size, claim = dice.choice([1, 2, 3]), dice.choice(["", "{name}", "{name}-{number}"])
    for number in range(size + dice.choice([-1, 0, 0, 1])):
        claims = [claim.format(name=name, number=number)] * bool(claim)
        yield from map(gpu_claim, claims)
        own = f"{name}-{number}"
        yield member(own, leaf, name, size, claims=claims) if size > 1 else pod(own, leaf, 2, claims=claims)


def disturb(arena, dice):
    name = dice.choice(list(arena.cache.tasks.by_key) or [None])
    kind = dice.choice(["terminate", "delete", "relabel", "refuse", "node", "forecast"])
    if kind == "node":
        arena.delete("Node", name := f"n{dice.randint(1, 3)}")
        arena.apply(node(name, cpu=3))
    elif kind == "forecast":
        for eclass in [
            eclass for eclass in arena.partition.backlog.classes.values() if eclass.size and eclass.obstacle
        ]:
            preemption(arena.partition, eclass.head()[1], eclass.obstacle)
    elif name and kind == "relabel":
        manifest = arena.get("Pod", name)
        manifest["metadata"]["labels"]["touched"] = str(dice.random())
        arena.apply(manifest)
    elif name:
        {"terminate": arena.terminate, "delete": arena.finish, "refuse": arena.refuse}[kind](name)


@pytest.mark.parametrize("seed", range(12))
def test_no_node_is_overfilled_and_nothing_is_left_behind(seed):
    dice = random.Random(seed)
    owner = queue("owner", guaranteed={"vcore": 6, GPUS: 4})
    arena = Arena(queue("team", owner, queue("guest"), most={"vcore": dice.choice([7, 99])}), nodes=[3, 3, 3])
    arena.apply(gpu_class(), *(gpu_slice(f"n{number}", 2) for number in (1, 2, 3)))
    for number in range(12):
        arena.run(*job(dice, f"j{number}", "team.guest" if number < 5 or dice.random() < 0.3 else "team.owner"))
        arena.now += dice.choice([DELAY, 40])
        arena.core.run(arena.now, dice.randint(1, 5))
        if number >= 5:
            disturb(arena, dice)
        arena.finish(*(name for name in arena.evicted if dice.random() < 0.5))
        for each in arena.partition.nodes.by_name.values():
            assert sum(ask.resources["vcore"] for ask in each.asks.values() if not ask.reservation) <= 3000
    assert arena.leftovers() == []
