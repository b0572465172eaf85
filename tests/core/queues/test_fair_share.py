"""Who gets how much over time."""

import heapq
import itertools
import random
from collections import Counter

import pytest

from shim.core.queueing.backlog import Backlog
from shim.sandbox.manifests import node
from tests.support.gangs import Gang, group
from tests.support.insight import explain, fingerprint
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig

HOUR = 3600
HALFLIFE = {"properties": {"fairshare.halflife": "24h"}}
FAIR = {"application.sort.policy": "fair"}


def whole(name, path, **_):
    return [queued(name, path, cpu=8)], 1


def gang(name, path, **_):
    return Gang(name, group(size=4, cpu=2), queue=f"root.{path}").pods(4, cpu=2), 1


def long(name, path, **_):
    return [queued(name, path, cpu=8)], 4


def small(name, path, dice):
    return [queued(name, path, cpu=2)], dice.uniform(1, 3)


def mixed(name, path, dice):
    """Small jobs pass the large ones, which then get reservations."""
    cpu, hours = dice.choice([(1, 1), (8, 1), (8, 2)])
    return [queued(name, path, cpu=cpu, activeDeadlineSeconds=hours * HOUR)], hours


def shares(queues, backlogs, hours=96, seed=0):
    """Of the CPU-hours on one node. `backlogs` has each submitter's kind of job, and how many it keeps waiting."""
    rig, dice, numbers = Rig(queues), random.Random(seed), itertools.count()
    waiting, ends, used, end_of_run = {who: [] for who in backlogs}, [], Counter(), rig.now + hours * HOUR
    rig.watch(node("n1", cpu=8))
    while rig.now < end_of_run:
        for who, (job, depth) in backlogs.items():
            while len(waiting[who]) < depth:
                pods, length = job(f"{who}-{next(numbers)}", who, dice=dice)
                waiting[who].append(([pod["metadata"]["name"] for pod in pods], length * HOUR))
                rig.watch(*pods)
        rig.settle()
        rig.bind()
        for who, jobs in waiting.items():
            for names, length in [job for job in jobs if rig.node_of(job[0][0])]:
                jobs.remove((names, length))
                heapq.heappush(ends, (rig.now + length, names))
                cpu = sum(rig.task(name).facts.size["vcore"] for name in names)
                used[who] += cpu * min(length, end_of_run - rig.now)
        if all(len(waiting[who]) == depth for who, (_, depth) in backlogs.items()):
            rig.advance(60)  # for reservations
            rig.now = max(rig.now, ends[0][0])
            while ends and ends[0][0] <= rig.now:
                for name in heapq.heappop(ends)[1]:
                    rig.delete("Pod", name, settle=False)
    return {who: used[who] / used.total() for who in backlogs}


def pair(a, b, **root):
    calm = {"properties": {"preemption.policy": "disabled"}}
    return document(queue("a", guaranteed={"vcore": a}, **calm), queue("b", guaranteed={"vcore": b}, **calm), root=root)


@pytest.mark.parametrize(("deep", "shallow"), [(whole, whole), (gang, gang), (long, whole), (mixed, whole)])
def test_equal_queues_get_equally_much_although_one_backlog_is_deeper(deep, shallow):
    assert 0.45 <= shares(pair(4, 4), {"a": (deep, 6), "b": (shallow, 2)})["a"] <= 0.55


@pytest.mark.parametrize(("large", "little"), [(whole, whole), (gang, whole), (mixed, mixed)])
def test_with_a_halflife_usage_follows_the_guarantees(large, little):
    assert 0.70 <= shares(pair(6, 2, **HALFLIFE), {"a": (large, 2), "b": (little, 6)})["a"] <= 0.80


@pytest.mark.parametrize("large", [whole, mixed])
@pytest.mark.parametrize("queues", [document(queue("a"), queue("b")), pair(4, 4)], ids=["plain", "guaranteed"])
def test_a_stream_of_small_jobs_does_not_starve_another_queue(queues, large):
    assert 0.45 <= shares(queues, {"a": (large, 6), "b": (small, 2)})["a"] <= 0.55


def test_a_halflife_that_every_sibling_sets_holds_among_them():
    queues = document(queue("a", guaranteed={"vcore": 6}, **HALFLIFE), queue("b", guaranteed={"vcore": 2}, **HALFLIFE))
    rig = used_by_a_for_an_hour(queues)
    assert taken(rig, a=8, b=8) == {"b": 8}


def used_by_a_for_an_hour(queues):
    rig = Rig(queues)
    rig.apply(node("n1", cpu=8), queued("old", "a", user="a", cpu=8))
    rig.bind()
    rig.advance(HOUR)
    return rig


def taken(rig, leaf="", **counts):
    """Who gets the node when the old pod ends."""
    rig.apply(*(queued(f"{who}-{n}", leaf or who, user=who) for who, count in counts.items() for n in range(count)))
    rig.delete("Pod", "old")
    return Counter(task.pod.metadata.name[0] for task in rig.in_flight())


def test_without_a_halflife_present_shares_come_first():
    rig = used_by_a_for_an_hour(pair(4, 4))
    assert taken(rig, a=12, b=8) == {"a": 4, "b": 4}
    assert rig.decided[1:3] == ["b-0", "a-0"]


@pytest.mark.parametrize(("own", "expected"), [({}, {"b": 8}), ({"fairshare.halflife": "0"}, {"a": 4, "b": 4})])
def test_users_of_a_fair_leaf_inherit_the_halflife(own, expected):
    rig = used_by_a_for_an_hour(document(queue("a", properties=FAIR | own), root=HALFLIFE))
    pods = [queued(f"{who}-{n}", "a", app=who, user=who) for who in "ab" for n in range(8)]
    rig.apply(*pods)
    assert taken(rig) == expected


def test_priority_comes_before_a_user_s_usage():
    rig = used_by_a_for_an_hour(document(queue("a", properties=FAIR), root=HALFLIFE))
    rig.apply(queued("a-first", "a", user="a", priority=5))
    assert taken(rig, "a", a=8, b=8) == {"a": 1, "b": 7}


def test_users_take_turns_from_when_the_halflife_is_set_until_it_is_removed():
    plain, by_user = (document(queue("a", properties=FAIR), root=root) for root in ({}, HALFLIFE))
    rig = used_by_a_for_an_hour(plain)
    rig.apply(*(queued(f"{who}-{n}", "a", user=who, cpu=8) for who in "ab" for n in range(2)))
    rig.configure(by_user)
    rig.advance(HOUR)
    assert taken(rig) == {"b": 1}
    rig.configure(plain)
    rig.delete("Pod", "b-0")
    assert rig.decided[-1] == "a-0"


def test_usage_that_is_still_growing_counts():
    rig = Rig(pair(4, 4, **HALFLIFE))
    rig.apply(node("n1", cpu=8), queued("steady", "a", cpu=4), queued("brief", "b", cpu=4))
    rig.apply(queued("a-next", "a", cpu=4), queued("b-next", "b", cpu=4))
    rig.bind()
    rig.advance(HOUR)
    rig.watch(queued("foreign", cpu=4, scheduler="other", nodeName="n1"))
    rig.delete("Pod", "brief")
    rig.advance(HOUR)
    rig.delete("Pod", "foreign")
    assert rig.decided[-1] == "b-next"


def test_a_fair_leaf_compares_dominant_shares():
    rig = Rig(document(queue("a", properties=FAIR)))
    sizes = {"lean": "1Gi", "stout": "8Gi"}
    rig.apply(*(queued(f"{app}-{n}", "a", app=app, memory=size) for app, size in sizes.items() for n in range(8)))
    rig.apply(node("n1", cpu=8, memory="512Gi"))
    assert Counter(name.split("-")[0] for name in rig.decided) == {"lean": 4, "stout": 4}


def test_an_expected_start_follows_fair_share_and_leaves_usage_alone():
    rig = Rig(pair(4, 4))
    jobs = [queued(f"{who}-{n}", who, cpu=8, activeDeadlineSeconds=HOUR) for who in "ab" for n in range(3)]
    rig.apply(node("n1", cpu=8), *jobs)
    rig.bind()
    rig.advance(60)
    before = fingerprint(rig)
    starts = sorted((explain(rig, f"pod/{name}")["start"]["seconds"], name) for name in ("a-1", "b-1", "a-2", "b-2"))
    assert {name[-1] for _, name in starts[:2]} == {"1"}
    assert fingerprint(rig) == before


def test_the_end_of_a_pod_ranks_only_its_user(monkeypatch):
    rig = used_by_a_for_an_hour(document(queue("a", properties=FAIR), root=HALFLIFE))
    rig.apply(*(queued(f"a-{n}", "a", user="a", cpu=8) for n in range(200)))
    ranked, rank_app = [], Backlog._rank_app
    monkeypatch.setattr(Backlog, "_rank_app", lambda self, app: ranked.append(app) or rank_app(self, app))
    rig.advance(HOUR)
    rig.delete("Pod", "old")
    assert rig.decided[-1] == "a-0"
    assert len(ranked) < 5
