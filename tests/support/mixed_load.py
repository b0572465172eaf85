"""Days of random load on a small cluster, with the features in random combinations, and what must hold throughout."""

import json
import random
from collections import Counter
from dataclasses import dataclass

from shim.cache.run_times import TIME_LIMIT
from shim.core.actions.allocate import Placed, place
from shim.core.state.pod_groups import pod_group_of
from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice, node
from tests.support.insight import explain, fingerprint, plan
from tests.support.preemption import GPUS, Arena, budget, document, pod, queue
from tests.support.views import view

PREFIX = "yunikorn.apache.org/"
LEAVES = ["x.a", "x.b", "y.a", "c"]
FEATURES = [
    "claims",
    "guarantees",
    "maxima",
    "limits",
    "priorities",
    "restarts",
    "racks",
    "within",
    "reloads",
    "slow-exits",
    "services",
    "moves",
]
VIEWS = ["yunikorn.nodes", "yunikorn.health", "fragmentation", "queues", "apps", "devices", "metrics"]
NODE_CPUS, NODE_GPUS = 6, 4
JOBS = 30
# A job that is evicted this often goes round in circles.
MOST_EVICTIONS = JOBS


@dataclass(eq=False)
class Job:
    name: str
    leaf: str
    size: int
    cpu: int
    gpus: int
    seconds: int
    gang: bool
    owner: dict
    fields: dict  # of its pods
    made: int = 0
    evictions: int = 0
    started: bool = False


class MixedLoad:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.features = {name for name in FEATURES if dice.random() < 0.5}
        self.gpu = GPUS if "claims" in self.features else "nvidia.com/gpu"
        self.maxima, self.nodes, self.nodes_made = {}, [], 0
        self.jobs, self.pods, self.ends, self.exits = [], {}, {}, {}
        self.arena = Arena(*self._queues())
        self.arena.apply(gpu_class(), budget("guard", 1, guarded="yes"))
        for _ in range(dice.randint(2, 4)):
            self._add_node()

    def play(self):
        dice, arena = self.dice, self.arena
        for _ in range(JOBS):
            self._submit()
            self._follow()
            if (roll := dice.random()) < 0.08:
                self._replace_node()
            elif roll < 0.2:
                self._remove(dice.choice(list(self.pods)), again=True)
            elif roll < 0.3 and "restarts" in self.features:
                arena.restart_core()
            elif 0.3 <= roll < 0.4 and "reloads" in self.features:
                arena.configure(document(*self._queues()))
            elif roll > 0.9:
                self._ask_questions()
            self._run_for(dice.choice([0, 1, 6, 40, 300, 1500]))
        idle = 0
        while idle < 3:
            self._run_for(1000)
            idle = 0 if self.ends else idle + 1

    def _ask_questions(self):
        arena, waiting = self.arena, [name for name in self.pods if not self.arena.node_of(name)]
        for each in VIEWS:
            view(arena, each)
        before = fingerprint(arena)
        for name in waiting[-1:]:
            explain(arena, f"pod/default/{name}")
        plan(arena, pod("planned", self.dice.choice(LEAVES), 4), drain=self.nodes[:1])
        assert fingerprint(arena) == before, "a question changed the state"

    def _queues(self):
        return [self._queue("x", "x.a", "x.b"), self._queue("y", "y.a"), self._queue("c")]

    def _queue(self, path, *children):
        dice, resource = self.dice, self.dice.choice(["vcore", self.gpu])
        limit = dice.choice([{"maxresources": {resource: 4}}, {"maxapplications": 2}])
        choices = {"maxima": {"most": {resource: dice.choice([8, 10] if children else [4, 6, 8])}}}
        if not children:
            choices |= {
                "guarantees": {"guaranteed": {resource: dice.choice([2, 4])}},
                "limits": {"limits": {"limits": [{"limit": "each", "users": ["*"], **limit}]}},
                "within": {"preemption_within": "enabled"},
                "moves": {"consolidation": "enabled"},
            }
        settings = {"application_sort_policy": dice.choice(["fifo", "fifo", "fair"])}
        for feature, chosen in choices.items():
            if feature in self.features and dice.random() < 0.6:
                settings |= chosen
        self.maxima[path] = settings.get("most", {})
        return queue(path[-1], *map(self._queue, children), **settings)

    def _add_node(self):
        self.nodes_made += 1
        self.nodes.append(name := f"n{self.nodes_made}")
        listed = {} if self.gpu == GPUS else {self.gpu: str(NODE_GPUS)}
        made = node(name, cpu=NODE_CPUS, labels={"rack": "pq"[self.nodes_made % 2]}, resources=listed)
        self.arena.run(made, *([] if listed else [gpu_slice(name, NODE_GPUS)]))

    def _replace_node(self):
        """Its pods outlast it for a while, as they do in Kubernetes."""
        arena, name = self.arena, self.nodes.pop(self.dice.randrange(len(self.nodes)))
        stranded = [each for each in self.pods if arena.node_of(each) == name]
        arena.delete("Node", name)
        self._run_for(0)
        self._ask_questions()
        if self.gpu == GPUS:
            arena.delete("ResourceSlice", f"{name}-gpu.example.com")
        self._remove(*stranded, again=True)
        self._follow()
        self._add_node()

    def _submit(self):
        dice, name = self.dice, f"j{len(self.jobs)}"
        size, cpu, gpus = dice.choice([1, 1, 1, 2, 3]), dice.choice([1, 1, 2, 4]), dice.choice([0, 1, 1, 2, 4])
        seconds, limit = dice.choice([60, 600, 3600, 7200]), dice.choice([None, "field", "field", "annotation"])
        resources = {self.gpu: str(gpus)} if gpus and self.gpu != GPUS else {}
        annotations = {PREFIX + "user.info": json.dumps({"user": dice.choice(["ann", "bob"])})}
        if limit == "annotation":
            annotations[TIME_LIMIT] = f"{2 * seconds}s"
        if gang := size > 1 and dice.random() < 0.8:
            group = {"name": "all", "minMember": size, "minResource": {"cpu": str(cpu), **resources}}
            if "racks" in self.features and dice.random() < 0.5:
                group["topology"] = {"key": "rack"}
            annotations |= {PREFIX + "task-group-name": "all", PREFIX + "task-groups": json.dumps([group])}
            annotations[PREFIX + "schedulingPolicyParameters"] = f"gangSchedulingStyle={dice.choice(['Soft', 'Hard'])}"
        fields = {"annotations": annotations, "resources": resources, "labels": {"guarded": dice.choice(["yes", "no"])}}
        fields["priority"] = dice.choice([0, 0, 1, 2]) if "priorities" in self.features else 0
        if limit == "field":
            fields["activeDeadlineSeconds"] = 2 * seconds
        service = "services" in self.features and not limit and dice.random() < 0.3
        version, kind = ("apps/v1", "ReplicaSet") if service else ("batch/v1", "Job")
        owner = {"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": True}
        self.jobs.append(job := Job(name, dice.choice(LEAVES), size, cpu, gpus, seconds, gang, owner, fields))
        for _ in range(size):
            self._make_pod(job)

    def _make_pod(self, job):
        job.made += 1
        self.pods[name := f"{job.name}-{job.made}"] = job
        claims = [name] * bool(job.gpus and self.gpu == GPUS)
        # A first pod of another size is taken for a driver.
        driver = {"memory": "128Mi"} if job.made == 1 and self.dice.random() < 0.3 else {}
        manifest = pod(name, job.leaf, job.cpu, app=job.name, claims=claims, **job.fields, **driver)
        manifest["metadata"]["ownerReferences"] = [job.owner]
        self.arena.run(*(gpu_claim(each, job.gpus) for each in claims), manifest)

    def _remove(self, *names, again=False):
        jobs = [self.pods.pop(name) for name in names]
        self.arena.finish(*names)
        for name, job in zip(names, jobs, strict=True):
            self.ends.pop(name, None)
            self.exits.pop(name, None)
            if job.gpus and self.gpu == GPUS:
                self.arena.delete("ResourceClaim", name)
        for job in jobs if again else ():
            self._make_pod(job)

    def _run_for(self, seconds):
        arena, until = self.arena, self.arena.now + seconds
        changed = arena.now
        self._follow()
        while arena.now < until:
            # The core's own timers are followed only so closely, or fruitless searches would take all the time.
            look = max(arena.core.next_deadline or until, arena.now + (40 if arena.now - changed < 40 else 1500))
            due = {**self.ends, **self.exits}
            arena.advance(max(0, min(until, look, *due.values()) - arena.now))
            self._follow()
            for name in [name for name, time in due.items() if time <= arena.now]:
                if name in self.pods and self.exits.get(name, 0) <= arena.now:
                    job, changed = self.pods[name], arena.now
                    whole = job.gang and name not in self.exits
                    names = [each for each in self.pods if self.pods[each] is job] if whole else [name]
                    self._remove(*names, again=name in self.exits)
                    self._follow()

    def _follow(self):
        """Plays the kubelet, and then checks."""
        arena = self.arena
        arena.run()
        while arena.evicted:
            if (name := arena.evicted.pop(0)) in self.pods and name not in self.exits:
                job = self.pods[name]
                job.evictions += 1
                assert job.evictions <= MOST_EVICTIONS * job.size, f"{job.name} is evicted again and again"
                self.exits[name] = arena.now + self.dice.choice([1, 30, 400] if "slow-exits" in self.features else [1])
                arena.terminate(name)
                arena.run()
        running = {name: job for name, job in self.pods.items() if arena.node_of(name)}
        for name, job in running.items():
            self.ends.setdefault(name, arena.now + job.seconds)
        self._check_limits(running)
        for job, count in Counter(running.values()).items():
            assert job.started or not job.gang or count == job.size, f"gang {job.name} started in part"
            job.started = True
        self._check_that_nothing_waits_needlessly()

    def _check_limits(self, running):
        used = Counter()
        for name, job in running.items():
            for holder in {self.arena.node_of(name), job.leaf, job.leaf[0]}:
                used[holder, "vcore"] += job.cpu
                used[holder, self.gpu] += job.gpus
        limits = {key: {"vcore": NODE_CPUS, self.gpu: NODE_GPUS} for key in self.nodes}
        # A reload may lower a max below what runs.
        for holder, most in (limits if "reloads" in self.features else limits | self.maxima).items():
            assert all(used[holder, name] <= amount for name, amount in most.items()), f"{holder} is above {most}"

    def _check_that_nothing_waits_needlessly(self):
        partition = self.arena.partition
        partition.backlog.settle()
        for eclass in [each for each in partition.backlog.classes.values() if each.rests_until <= self.arena.now]:
            ask = eclass.head()[1]
            if partition.reservations.awaits_replacement(ask.app):
                continue  # it would fit where a moved sibling's replacement is to go
            with partition.transaction.checkpoint():
                fits = isinstance(place(partition, pod_group_of(ask), ask), Placed)
            assert not fits, f"{ask} fits, but waits: {eclass.diagnosis.describe(ask)}"
