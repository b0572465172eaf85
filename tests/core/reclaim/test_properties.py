"""Random clusters, checked against a model that knows only the manifests and what the core announced."""

import random
import re
from dataclasses import dataclass, replace

import pytest

from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice, node
from tests.support.preemption import DELAY, GPUS, Arena, budget, pod, queue

LEAVES = ("x.a", "x.b", "y.a", "y.b")
CAPACITY = {"vcore": 4, GPUS: 2}
NODES = ("n1", "n2", "n3")
MAX_ROUNDS = 12


@dataclass(frozen=True)
class Pod:
    name: str
    leaf: str
    size: dict
    priority: int
    guarded: bool
    polite: bool

    def manifests(self):
        claims = [self.name] * bool(self.size[GPUS])
        policy = "Never" if self.polite else "PreemptLowerPriority"
        spec = {"claims": claims, "priority": self.priority, "preemptionPolicy": policy}
        yield from (gpu_claim(name, self.size[GPUS]) for name in claims)
        yield pod(self.name, self.leaf, self.size["vcore"], labels={"guarded": str(self.guarded)}, **spec)


def path_of(leaf):
    return [leaf, leaf[0]]


class World:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.resource = dice.choice(list(CAPACITY))
        self.greedy = dice.sample(LEAVES, 2)
        self.guarantee = {leaf: dice.choice([0, 0, 1, 2] if leaf in self.greedy else [2, 3, 5]) for leaf in LEAVES}
        self.guarantee |= {top: dice.choice([0, 0, self._sum_below(top) + 1]) for top in "xy"}
        self.most = {top: dice.choice([0, self._sum_below(top) + 2]) for top in "xy"}
        self.offset = {name: dice.choice([0, 0, 0, 0, 1]) for name in self.guarantee}
        self.policy = {name: dice.choice(["default"] * 16 + ["fence", "disabled"]) for name in self.guarantee}
        self.allowed = dice.randrange(3)
        self.pods, self.placed, self.leaving = {}, {}, []
        self.arena = Arena(*(self._queue(top, *(self._queue(f"{top}.{end}") for end in "ab")) for top in "xy"))
        self.arena.apply(gpu_class(), budget("guard", self.allowed, guarded="True"))
        for name in NODES:
            self.arena.apply(node(name, cpu=CAPACITY["vcore"]), gpu_slice(name, CAPACITY[GPUS]))

    def submit(self, leaf):
        dice = self.dice
        size = {"vcore": dice.choice([1, 1, 2, 3]), GPUS: dice.choice([0, 1, 1, 2])}
        self.add(Pod("", leaf, size, dice.choice([0, 0, 0, 1]), dice.random() < 0.3, dice.random() < 0.1))

    def add(self, like):
        new = replace(like, name=f"p{len(self.pods)}")
        self.pods[new.name] = new
        self._checking(lambda: self.arena.run(*new.manifests()))

    def play_round(self):
        """Time passes, victims exit and are made again. False if there were none."""
        self._checking(lambda: self.arena.advance(DELAY))
        victims = list(self.leaving)
        for name in victims:
            self._checking(lambda name=name: self._finish(name))
            self._check_that_no_pod_slept_through_it()
        for name in victims:
            self.add(self.pods[name])
        return bool(victims)

    def _finish(self, name):
        self.leaving.remove(name)
        self.arena.finish(name)

    def _check_that_no_pod_slept_through_it(self):
        backlog = self.arena.partition.backlog
        for eclass in backlog.waitlist:
            backlog.requeue(eclass)
        before = len(self.arena.decided)
        self._checking(lambda: self.arena.advance(0))
        assert self.arena.decided[before:] == []

    def _checking(self, action):
        arena, seen = self.arena, len(self.arena.events)
        action()
        plans = {}
        for name, reason, message in arena.events[seen:]:
            if reason == "Preempted":
                plans.setdefault(re.search(r"for pod default/(\w+)", message)[1], []).append(name)
        tasks = {task.pod.metadata.name: task for task in arena.cache.tasks.by_key.values()}
        nodes = {name: task.node or task.nominated for name, task in tasks.items() if name not in self.leaving}
        self.placed = {name: on for name, on in nodes.items() if on and name not in plans}
        for asker, victims in plans.items():
            self._check_plan(self.pods[asker], nodes[asker], victims, exact=len(plans) == 1 and self._alone(asker))
            self.placed[asker] = nodes[asker]
            self.leaving += victims
            for name in victims:
                del self.placed[name]
        assert sum(self.pods[name].guarded for name in self.leaving) <= self.allowed

    def _alone(self, asker):
        """With no other preemption under way, the model knows all that the search saw."""
        return not self.leaving and all(self.arena.node_of(name) for name in self.placed if name != asker)

    def _check_plan(self, asker, on, victims, exact):
        assert not asker.polite
        for victim in map(self.pods.get, victims):
            ours = [name for name in path_of(asker.leaf) if name not in path_of(victim.leaf)]
            theirs = [name for name in path_of(victim.leaf) if name not in path_of(asker.leaf)]
            assert ours, "it preempted its own queue"
            assert "disabled" not in map(self.policy.get, path_of(victim.leaf))
            assert "fence" not in map(self.policy.get, ours)
            assert victim.priority + sum(map(self.offset.get, theirs)) <= asker.priority + sum(
                map(self.offset.get, ours)
            )
            nearest = next(name for name in ours if self.guarantee[name])
            assert asker.size[self.resource]
            assert not exact or self._usage(nearest) + asker.size[self.resource] <= self.guarantee[nearest]
            for name in theirs:
                assert self._usage(name, victims) >= self.guarantee[name]
                assert not self.guarantee[name] or self._usage(name) > self.guarantee[name]
            if exact:
                assert len(ours) == 1 or self._within_max(asker, []), "it reached past a full ancestor"
                assert not self._fits(asker, on, [name for name in victims if name != victim.name]), "needless"
        assert not exact or self._fits(asker, on, victims)

    def _fits(self, asker, on, without):
        there = [asker, *(self.pods[name] for name, at in self.placed.items() if at == on and name not in without)]
        has_capacity = all(sum(each.size[name] for each in there) <= most for name, most in CAPACITY.items())
        return has_capacity and self._within_max(asker, without)

    def _within_max(self, asker, without):
        top = asker.leaf[0]
        return not self.most[top] or self._usage(top, without) + asker.size[self.resource] <= self.most[top]

    def _usage(self, name, without=()):
        pods = (self.pods[each] for each in self.placed if each not in without)
        return sum(each.size[self.resource] for each in pods if name in path_of(each.leaf))

    def _sum_below(self, top):
        return self.guarantee[f"{top}.a"] + self.guarantee[f"{top}.b"]

    def _queue(self, name, *children):
        guaranteed, most = ({self.resource: n} if n else None for n in (self.guarantee[name], self.most.get(name)))
        properties = {"priority_offset": self.offset[name]}
        if self.policy[name] != "default":
            properties["preemption_policy"] = self.policy[name]
        if self.policy[name[0]] == "disabled":
            self.policy[name] = properties["preemption_policy"] = "disabled"
        return queue(name[-1], *children, guaranteed=guaranteed, most=most, **properties)


def play(seed):
    world = World(seed)
    for _ in range(8):
        world.submit(world.dice.choice(world.greedy))
    for _ in range(6):
        for _ in range(world.dice.choice([1, 1, 3])):
            world.submit(world.dice.choice([leaf for leaf in LEAVES * 3 if leaf not in world.greedy] + world.greedy))
        assert not all(world.play_round() for _ in range(MAX_ROUNDS)), "preemption goes round in circles"
    return world.arena


@pytest.mark.parametrize("seeds", [range(start, start + 10) for start in range(0, 30, 10)], ids=str)
def test_preemption_is_lawful_and_frugal_and_ends_and_leaves_nothing_behind(seeds):
    evictions = 0
    for seed in seeds:
        print("seed", seed)
        arena = play(seed)
        evictions += len(arena.evicted)
        assert arena.leftovers() == []
    assert evictions
