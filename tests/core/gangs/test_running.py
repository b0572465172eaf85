"""A gang that runs: what it reserves for members to come, its repair, and its end."""

import pytest

from shim.sandbox.manifests import node, pod
from tests.support.devices import claim, cluster, gpus
from tests.support.gangs import Gang, events, finish, group, placed, reserved, template
from tests.support.rig import Rig

SPARK = Gang("g", group("driver", 1), group("w", 2), parameters="placeholderTimeoutInSeconds=20")


def rival(**fields):
    return pod("rival", cpu=1, labels={"applicationId": "rival"}, priority=1000, **fields)


def running(*pods, cpu=3):
    """The pods are bound on a node that their gang fills, and a more important pod waits."""
    rig = Rig()
    rig.apply(node("n1", cpu=cpu), *pods)
    rig.bind()
    rig.apply(rival())
    return rig


def restarted(rig):
    fresh = Rig()
    fresh.apply(*reversed(rig.manifests.values()))
    return fresh


def owned(manifest, job):
    manifest["metadata"]["ownerReferences"] = [{"kind": "Job", "uid": job, "controller": True}]
    return manifest


def test_capacity_is_reserved_and_rebuilt_after_a_restart():
    rig = restarted(running(SPARK.pod("driver")))
    rig.restart_core()
    assert (reserved(rig), rig.node_of("rival")) == ({"n1": 2}, None)
    rig.apply(*SPARK.pods(2, group="w"))
    assert (placed(rig, "g-"), reserved(rig)) == ({"n1": 3}, {})


def test_a_gang_that_was_half_bound_in_a_crash_is_completed_first():
    rig, gang = Rig(), Gang("g", group(size=4))
    rig.apply(node("n1", cpu=4), rival(), *gang.pods(2, nodeName="n1"), gang.pod(2), gang.pod(3))
    assert (placed(rig, "g-"), rig.node_of("rival")) == ({"n1": 4}, None)


def test_an_unused_reservation_is_given_up_after_the_timeout():
    rig = running(SPARK.pod("driver"))
    rig.advance(19)
    assert reserved(rig) == {"n1": 2}
    rig.advance(1)
    assert (reserved(rig), rig.node_of("rival")) == ({}, "n1")
    assert "2 member(s) that did not come" in events(rig, "GangScheduling")[-1]


@pytest.mark.parametrize("loss", [lambda rig: rig.delete("Pod", "g-0"), lambda rig: finish(rig, "g-0", "Failed")])
def test_a_lost_members_place_waits_for_its_replacement(loss):
    rig = running(*Gang("g").pods(3))
    loss(rig)
    rig.apply(Gang("g").pod("again"))
    assert (rig.node_of("g-again"), rig.node_of("rival")) == ("n1", None)


def test_a_failed_write_does_not_lose_the_members_place():
    rig = Rig()
    rig.apply(node("n1", cpu=3), *Gang("g").pods(3))
    rig.apply(rival())
    rig.cache.decisions.not_bound(rig.task("g-1"), "refused", stale=False)
    rig.settle()
    assert reserved(rig) == {"n1": 1}
    rig.advance(1)
    assert (placed(rig, "g-"), rig.node_of("rival")) == ({"n1": 3}, None)


def test_a_reservation_waits_for_a_replacement_whose_claim_is_not_made_yet():
    rig, gang = Rig(), Gang("g", group(size=2))
    waiting = gang.pod(1, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
    bound = gang.pod(0, nodeName="n1", resourceClaims=waiting["spec"]["resourceClaims"])
    rig.apply(*cluster(n1=gpus(1)), template("gpu"), bound, waiting, claim("one"), rival(claims=["one"]))
    assert (reserved(rig), rig.node_of("rival")) == ({"n1": 1}, None)


def test_a_lost_node_is_made_up_for_before_other_work():
    rig = Rig()
    rig.apply(node("n1", cpu=1), SPARK.pod("driver", nodeName="n1"), node("n2", cpu=2), rival())
    rig.delete("Node", "n2")
    rig.apply(node("n3", cpu=2))
    assert (reserved(rig), rig.node_of("rival")) == ({"n3": 2}, None)


def test_a_member_that_succeeded_is_not_replaced():
    rig = running(*Gang("g").pods(3))
    finish(rig, "g-0")
    assert (reserved(rig), rig.node_of("rival")) == ({}, "n1")
    assert not reserved(restarted(rig))


def test_a_deleted_member_that_exits_cleanly_has_not_succeeded():
    rig = running(*Gang("g").pods(3))
    leaving = rig.get("Pod", "g-0")
    leaving["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    rig.apply(leaving)
    finish(rig, "g-0")
    assert reserved(rig) == {"n1": 1}


@pytest.mark.parametrize(("job", "expected"), [("first", {}), ("second", {"n1": 2})])
def test_successes_count_for_a_late_replacement_only_within_one_job(job, expected):
    rig, gang = Rig(), Gang("g")
    rig.apply(node("n1"), *(owned(member, "first") for member in gang.pods(3)))
    rig.bind()
    for name, phase in ("g-0", "Succeeded"), ("g-1", "Succeeded"), ("g-2", "Failed"):
        finish(rig, name, phase)
    rig.apply(owned(gang.pod("again"), job))
    rig.advance(1)
    assert (rig.node_of("g-again"), reserved(rig)) == ("n1", expected)


def test_a_gang_with_no_live_pod_gives_everything_up_at_once():
    rig = running(SPARK.pod("driver"))
    leaving = rig.get("Pod", "g-driver")
    leaving["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    rig.apply(leaving)
    assert (reserved(rig), rig.node_of("rival")) == ({}, "n1")


def test_a_hard_gang_that_starts_over_and_fails_still_counts_its_exiting_pod():
    gang = Gang("g", group(size=2), parameters="placeholderTimeoutInSeconds=5 gangSchedulingStyle=Hard")
    leaving = gang.pod("old", nodeName="n1")
    leaving["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    rig = Rig()
    rig.apply(node("n1", cpu=2), leaving, *gang.pods(2))
    rig.advance(5)
    assert rig.task("g-1").refusal.reason == "ResourceReservationTimeout"
    assert [ask.name for ask in rig.core.partition.asks.values()] == ["g-old"]


def test_a_gang_that_is_run_again_needs_all_its_task_groups_while_its_last_pod_exits():
    gang = Gang("g", group("driver", 1), group("w", 2), parameters="gangSchedulingStyle=Hard")
    rig = running(gang.pod("driver"), *gang.pods(2, group="w"))
    finish(rig, "g-0", "Failed")
    rig.delete("Pod", "g-1")
    rig.advance(900)
    rig.bind()
    rig.apply(gang.pod("again", "driver"))
    assert (rig.evicted, rig.node_of("g-again")) == (["g-driver"], None)


def test_a_member_larger_than_its_placeholder_takes_the_place_of_several():
    rig = running(SPARK.pod("driver"))
    rig.apply(SPARK.pod("big", "w", cpu=2))
    assert (rig.node_of("g-big"), rig.node_of("rival")) == ("n1", None)


def test_a_member_that_fits_nowhere_leaves_the_reservation():
    rig = running(SPARK.pod("driver"))
    rig.apply(SPARK.pod("huge", "w", cpu=9))
    assert (reserved(rig), rig.node_of("rival")) == ({"n1": 2}, None)


def test_the_shim_is_told_of_placeholders_and_of_a_lack_of_nodes():
    def wanted():
        placeholders = rig.cache.placeholders
        return sorted(each.node for name in placeholders.nodes for each in placeholders.differences(name)[1])

    rig = Rig(report_gang_rooms=True)
    rig.apply(node("n1", cpu=1), SPARK.pod("driver"))
    assert wanted() == ["", ""]
    rig.apply(node("n1", cpu=3))
    rig.restart_core()
    assert wanted() == ["n1", "n1"]
    rig.apply(SPARK.pod(0, "w"))
    assert wanted() == ["n1"]
    rig.advance(20)
    assert rig.cache.placeholders.nodes == []
