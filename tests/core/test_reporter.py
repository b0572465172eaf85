"""How soon waiting pods learn that their reason has changed, and which of them are said to lack nodes."""

import pytest

from shim.core.reporting import reporter
from shim.sandbox.manifests import node
from tests.support.gangs import Gang
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig

NAMES = [f"p{index}" for index in range(reporter.LARGE_CLASS)]
ROUND = len(NAMES) // reporter.RESENT_AT_ONCE


@pytest.fixture
def rig():
    rig = Rig(document(queue("a")))
    rig.apply(node("n0", cpu=1))
    rig.apply(*(queued(name, "a", app="job", cpu=2) for name in NAMES))
    return rig


def reported(rig, words):
    return sum(words in rig.reason(name) for name in NAMES)


def cordoned(name):
    return node(name, cpu=1) | {"spec": {"unschedulable": True}}


def test_a_new_cause_is_reported_to_a_few_at_a_time(rig):
    rig.apply(cordoned("n1"))
    for turn in range(ROUND + 1):
        assert reported(rig, "cordoned") == turn * reporter.RESENT_AT_ONCE
        rig.advance(reporter.RESEND_SECONDS)


def test_all_end_with_the_latest_cause_when_it_changes_midway(rig):
    rig.apply(cordoned("n1"))
    rig.advance(reporter.RESEND_SECONDS)
    rig.apply(node("n1", cpu=1))
    for _ in range(2 * ROUND):
        rig.advance(reporter.RESEND_SECONDS)
    assert reported(rig, "0/2 nodes are available: 2 insufficient cpu") == len(NAMES)


def test_all_end_with_the_latest_cause_when_it_comes_back_midway(rig):
    for changed in (cordoned("n1"), node("n1", cpu=1), cordoned("n2"), cordoned("n1")):
        rig.apply(changed)
        rig.advance(reporter.RESEND_SECONDS)
    for _ in range(2 * ROUND):
        rig.advance(reporter.RESEND_SECONDS)
    assert reported(rig, "cordoned") == len(NAMES)


def test_quota_is_reported_to_all_at_once(rig):
    rig.configure(document(queue("a", max={"vcore": 1})))
    assert reported(rig, "waiting for quota") == len(NAMES)


def lacking_nodes(rig):
    tasks = rig.cache.tasks.by_key.values()
    return sorted(task.pod.metadata.name for task in tasks if task.refusal and task.refusal.reason == "Unschedulable")


@pytest.mark.parametrize("cap", [{"max": {"vcore": 6}}, {"maxapplications": 2}])
def test_only_the_pods_within_their_quota_are_said_to_lack_nodes(cap):
    rig = Rig(document(queue("a", **cap)))
    rig.apply(*(queued(f"p{index}", "a", cpu=3) for index in range(8)))
    assert lacking_nodes(rig) == ["p0", "p1"]
    assert rig.reason("p2").endswith(", counting the pods that wait ahead of it")
    rig.delete("Pod", "p0")
    rig.apply(queued("urgent", "a", cpu=3, priority=1))
    rig.advance(1)
    assert lacking_nodes(rig) == ["p1", "urgent"]
    rig.apply(node("n0", cpu=3))
    rig.advance(1)
    assert (rig.decided, lacking_nodes(rig)) == (["urgent"], ["p1"])


def test_a_gang_counts_whole_against_its_quota():
    rig = Rig(document(queue("a", max={"vcore": 5})))
    for name in "xy":
        rig.apply(*Gang(name, queue="root.a").pods(3))
    assert lacking_nodes(rig) == ["x-0", "x-1", "x-2"]
