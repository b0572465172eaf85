"""How soon the pods of a long class learn that their reason has changed."""

import pytest

from shim.core import reporter
from shim.sandbox.manifests import node
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig

NAMES = [f"p{index}" for index in range(reporter.LARGE_CLASS)]
ROUND = len(NAMES) // reporter.RETOLD_AT_ONCE


@pytest.fixture
def rig():
    rig = Rig(document(queue("a")))
    rig.apply(node("n0", cpu=1))
    rig.apply(*(queued(name, "a", app="job", cpu=2) for name in NAMES))
    return rig


def told(rig, words):
    return sum(words in rig.reason(name) for name in NAMES)


def cordoned(name):
    return node(name, cpu=1) | {"spec": {"unschedulable": True}}


def test_a_new_cause_is_told_to_a_few_at_a_time(rig):
    rig.apply(cordoned("n1"))
    for turn in range(ROUND + 1):
        assert told(rig, "cordoned") == turn * reporter.RETOLD_AT_ONCE
        rig.advance(reporter.RETELL_SECONDS)


def test_all_end_with_the_latest_cause_when_it_changes_midway(rig):
    rig.apply(cordoned("n1"))
    rig.advance(reporter.RETELL_SECONDS)
    rig.apply(node("n1", cpu=1))
    for _ in range(2 * ROUND):
        rig.advance(reporter.RETELL_SECONDS)
    assert told(rig, "0/2 nodes are available: 2 insufficient cpu") == len(NAMES)


def test_all_end_with_the_latest_cause_when_it_comes_back_midway(rig):
    for changed in (cordoned("n1"), node("n1", cpu=1), cordoned("n2"), cordoned("n1")):
        rig.apply(changed)
        rig.advance(reporter.RETELL_SECONDS)
    for _ in range(2 * ROUND):
        rig.advance(reporter.RETELL_SECONDS)
    assert told(rig, "cordoned") == len(NAMES)


def test_quota_is_told_to_all_at_once(rig):
    rig.configure(document(queue("a", max={"vcore": 1})))
    assert told(rig, "waiting for quota") == len(NAMES)
