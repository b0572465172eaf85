"""When waiting jobs are expected to start, and what that rests on."""

import pytest

from shim.core.simulation.dry_run import dry_run
from shim.core.state.reservations import Reason
from shim.sandbox.manifests import gpu_claim, gpu_class
from tests.support.gangs import Gang, group
from tests.support.insight import explain, fingerprint
from tests.support.preemption import Arena, pod, queue
from tests.support.views import view

HOUR = 3600
GANG = Gang("gang", group(size=2, cpu=2), parameters=f"placeholderTimeoutInSeconds={99 * HOUR}", queue="root.a").pods(
    2, cpu=2
)


@pytest.fixture
def arena():
    arena = Arena(queue("a"), nodes=[2, 2])
    arena.run(pod("r1", "a", 2, activeDeadlineSeconds=HOUR), pod("r2", "a", 2, activeDeadlineSeconds=3 * HOUR))
    return arena


def start(arena, subject):
    before = fingerprint(arena)
    found = explain(arena, subject)["start"]
    assert fingerprint(arena) == before
    return found


def test_each_job_starts_when_those_in_its_way_and_those_ahead_of_it_have_ended(arena):
    arena.run(pod("first", "a", 2, activeDeadlineSeconds=HOUR), pod("second", "a", 2, activeDeadlineSeconds=4 * HOUR))
    arena.run(*GANG)
    arena.advance(60)
    assert start(arena, "pod/first")["text"].endswith(", after the end of default/r1, going by time limits")
    assert [start(arena, each)["seconds"] + 60 for each in ("pod/first", "app/second", "pod/gang-1")] == [
        HOUR,
        2 * HOUR,
        6 * HOUR,
    ]
    listed = {
        app["id"]: (app["position"], app["start"] and app["start"]["seconds"] + 60) for app in view(arena, "apps")
    }
    assert (listed["r1"], listed["first"], listed["gang"]) == ((None, None), (1, HOUR), (3, 6 * HOUR))


def test_no_time_is_given_behind_a_pod_of_which_nothing_is_known(arena):
    arena.run(pod("open-ended", "a", 2), *GANG)
    assert start(arena, "app/gang") == {"text": "has no expected start, as no pod's expected end would let it start"}


def test_a_time_that_rests_on_earlier_pods_says_so():
    arena = Arena(queue("a"), nodes=[1])
    for number in range(4):
        arena.run(pod(f"step-{number}", "a"))
        if number < 3:
            arena.advance(600)
            arena.finish(f"step-{number}")
    arena.run(pod("next", "a"))
    found = start(arena, "pod/next")
    assert found["estimated"]
    assert 600 <= found["seconds"] <= 750


def test_what_is_reserved_is_shown_apart_from_what_is_used():
    arena = Arena(queue("a"), nodes=[4])
    arena.run(pod("small", "a"), pod("large", "a", 4), pod("passer", "a"))
    arena.advance(30)
    node, (_, leaf) = explain(arena, "node/n1"), view(arena, "queues")
    assert (node["used"]["vcore"], node["reserved"]["vcore"]) == (2000, 4000)
    assert (leaf["used"]["vcore"], leaf["reserved"]["vcore"]) == (2000, 4000)
    assert explain(arena, "pod/large")["reservation"]["nodes"] == ["n1"]


def test_a_dry_run_may_drop_a_placeholder_and_make_it_again(arena):
    arena.run(gpu_class(), gpu_claim("gpu"), pod("waits", "a", claims=["gpu"]))
    partition, before = arena.partition, fingerprint(arena)
    ask, reservations = partition.asks[arena.task("waits").uid], partition.reservations
    with dry_run(partition):
        reservation = reservations.open(ask, Reason.BACKFILL, arena.now)
        for _ in range(2):
            reservations.add_placeholder(reservation, ask, set(), 1)
            reservations.trim(reservation, 0)
    assert fingerprint(arena) == before
