"""Moves that let a job start which fits only in sum."""

import pytest

from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice
from tests.support.insight import fingerprint, plan
from tests.support.preemption import Arena, budget, member, pod, queue

WAIT = 30


def of_a_job(manifest):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "job", "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest


def movable(name, node, cpu=1, **more):
    return of_a_job(pod(name, "a", cpu, nodeName=node, **more))


def scattered(*pods, **properties):
    arena = Arena(queue("a", **properties), nodes=[4, 4, 4])
    arena.run(*pods)
    return arena


def moves(answer):
    return [(each["name"].removeprefix("default/"), each["from"], each["to"]) for each in answer["moves"]]


FRAGMENTS = [movable("p", "n1"), movable("q", "n1"), movable("r", "n2", 2), movable("s", "n3", 3)]


def test_the_plan_lists_the_fewest_moves_and_changes_nothing():
    arena = scattered(*FRAGMENTS, pod("large", "a", 4))
    before = fingerprint(arena)
    answer = plan(arena, consolidate=True)
    assert fingerprint(arena) == before
    assert (answer["yes"], moves(answer)) == (True, [("r", "n2", "n1")])
    assert answer["summary"] == "Yes: 1 move would let pod default/large start."
    arena.advance(10 * WAIT)
    assert arena.evicted == []


def test_the_plan_finds_moves_for_new_work_too():
    answer = plan(scattered(*FRAGMENTS), pod("new", "a", 4), consolidate=True)
    assert (answer["yes"], moves(answer)) == (True, [("r", "n2", "n1")])


def test_smaller_pods_move_where_the_large_one_has_no_place():
    pods = [movable("p", "n1"), movable("q", "n1"), movable("r", "n2", 3), movable("s", "n3", 3)]
    answer = plan(scattered(*pods, pod("large", "a", 4)), consolidate=True)
    assert sorted(name for name, _, _ in moves(answer)) == ["p", "q"]


@pytest.mark.parametrize(
    "pinned",
    [
        [pod("r", "a", 2, nodeName="n2")],
        [of_a_job(member("r", "a", "gang", 1, 2, nodeName="n2"))],
        [movable("r", "n2", 2, labels={"kind": "db"}), budget("db", 0, kind="db")],
        [movable("r", "n2", 2, nodeSelector={"kubernetes.io/hostname": "n2"})],
        [movable("r", "n2", 2, annotations={"yunikorn.apache.org/allow-preemption": "false"})],
    ],
)
def test_what_may_not_move_stays(pinned):
    arena = scattered(*FRAGMENTS[:2], FRAGMENTS[3], *pinned, pod("large", "a", 4), consolidation="enabled")
    arena.advance(WAIT)
    assert sorted(arena.evicted) == ["p", "q"]


def test_nothing_moves_if_the_job_would_still_not_fit():
    arena = scattered(*FRAGMENTS, *(member(f"m{n}", "a", "gang", 2, 4) for n in range(2)), consolidation="enabled")
    arena.advance(WAIT)
    assert (plan(arena, consolidate=True)["yes"], arena.evicted) == (False, [])


def test_a_queue_that_allows_it_has_its_pod_moved_to_a_place_that_waits_for_it():
    arena = scattered(*FRAGMENTS, pod("large", "a", 4), consolidation="enabled")
    arena.advance(WAIT - 1)
    assert arena.evicted == []
    arena.advance(1)
    arena.run(pod("thief", "a", 2))
    arena.finish("r")
    arena.run(of_a_job(pod("replacement", "a", 2, app="r")))
    assert [arena.node_of(name) for name in ("large", "replacement", "thief")] == ["n2", "n1", None]
    assert (arena.evicted, arena.leftovers()) == (["r"], [])


def test_a_pod_moves_with_its_devices():
    arena = Arena(queue("a", consolidation="enabled"), nodes=[4, 4])
    arena.apply(gpu_class(), gpu_slice("n1", 2), gpu_slice("n2", 2))
    for name, count in (("p", 1), ("filler", 1), ("q", 1), ("large", 2)):
        arena.run(gpu_claim(name, count), of_a_job(pod(name, "a", claims=[name])))
    arena.finish("filler")
    arena.advance(WAIT)
    (victim,) = arena.evicted
    arena.finish(victim)
    arena.run(pod("replacement", "a", claims=[victim], app=victim))
    assert {arena.node_of("large"), arena.node_of("replacement")} == {"n1", "n2"}
