"""Whole or not at all, in order of age, and the timeout."""

import pytest

from shim.config.configmaps import merge
from shim.kube.objects import ConfigMap
from shim.sandbox.manifests import node, pod
from tests.support.devices import claim, cluster, gpus, pool, want
from tests.support.gangs import Gang, events, group, placed, reserved, template
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig

SOFT = "placeholderTimeoutInSeconds=10"
HARD = SOFT + " gangSchedulingStyle=Hard"
DEVICES = "gpu.deviceclass.resource.k8s.io/devices"


def test_a_waiting_gang_holds_no_device():
    rig, gang = Rig(), Gang("g")
    rig.apply(*cluster(n1=gpus(4)), *(claim(f"c{i}", want(2)) for i in range(3)))
    rig.apply(*(gang.pod(i, claims=[f"c{i}"]) for i in range(3)))
    assert "needs room for 3 pods at once and found it for 2" in rig.reason("g-0")

    rig.apply(claim("all", want(4)), pod("other", claims=["all"]))
    assert (rig.node_of("other"), placed(rig, "g-")) == ("n1", {})
    rig.apply(node("n2"), pool("n2", gpus(6)))
    assert placed(rig, "g-") == {"n2": 3}


def test_members_to_come_are_assumed_to_need_claims_like_the_first():
    rig = Rig()
    rig.apply(*cluster(n1=gpus(5)), claim("c0", want(2)), Gang("g").pod(0, claims=["c0"]))
    assert not placed(rig, "g-")
    rig.apply(pool("n1", gpus(6)))
    rig.apply(claim("one"), pod("other", claims=["one"]))
    assert (rig.node_of("g-0"), rig.node_of("other")) == ("n1", None)


def test_a_member_whose_sibling_is_deleted_is_not_assumed_to_share_its_claim():
    rig, gang = Rig(), Gang("g", group(size=2))
    rig.apply(*cluster(n1=gpus(1)), claim("c0"), claim("c1"), *(gang.pod(i, claims=[f"c{i}"]) for i in range(2)))
    rig.advance(60)
    rig.delete("Pod", "g-1")
    rig.advance(60)
    assert placed(rig, "g-") == {}


def test_a_claim_that_two_members_share_is_needed_once():
    rig, gang = Rig(), Gang("g")
    rig.apply(*cluster(n1=gpus(2)), claim("shared", want(2)), gang.pod(0, claims=["shared"]))
    assert not placed(rig, "g-")
    rig.apply(gang.pod(1, claims=["shared"]))
    assert (placed(rig, "g-"), reserved(rig)) == ({"n1": 2}, {"n1": 1})
    rig.apply(gang.pod(2, claims=["shared"]))
    assert (placed(rig, "g-"), reserved(rig)) == ({"n1": 3}, {})


def test_a_group_with_no_member_yet_takes_its_claim_from_a_template():
    rig, gang = Rig(), Gang("g", group("driver", 1), group("w", 2, resourceClaimTemplateName="gpu"))
    rig.apply(*cluster(n1=gpus(2)), gang.pod("driver"))
    assert "template gpu does not exist" in rig.reason("g-driver")
    rig.apply(template("gpu"), claim("one"), pod("other", claims=["one"]))
    assert (rig.node_of("g-driver"), rig.node_of("other")) == ("n1", None)
    for index in range(2):
        rig.apply(claim(f"c{index}"), gang.pod(index, "w", claims=[f"c{index}"]))
    assert (placed(rig, "g-"), reserved(rig), rig.node_of("other")) == ({"n1": 3}, {}, None)


def test_members_larger_than_their_definition_are_not_admitted_in_part():
    rig = Rig()
    rig.apply(node("n1", cpu=5))
    for member in Gang("g").pods(3, cpu=2):
        rig.apply(member)
        assert not placed(rig, "g-")
    rig.apply(node("n2", cpu=2))
    assert placed(rig, "g-") == {"n1": 2, "n2": 1}


def test_a_group_may_need_the_company_of_a_smaller_one():
    near = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"role": "boss"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}}
    rig, gang = Rig(), Gang("g", group("boss", 1), group("w", 2, cpu=2, affinity=affinity))
    rig.apply(node("n1"), node("n2"), gang.pod("boss", labels={"role": "boss"}))
    assert reserved(rig) == {rig.node_of("g-boss"): 2}


def test_placeholders_follow_their_groups_selector_and_tolerations():
    rules = {"nodeSelector": {"pool": "big"}, "tolerations": [{"key": "big", "operator": "Exists"}]}
    rig = Rig()
    rig.apply(node("n1"), Gang("g", group("driver", 1), group("w", 2, **rules)).pod("driver"))
    assert not placed(rig, "g-")
    rig.apply(node("n2", labels={"pool": "big"}, taints=[{"key": "big", "effect": "NoSchedule"}]))
    assert (placed(rig, "g-"), reserved(rig)) == ({"n1": 1}, {"n2": 2})


def test_other_pods_of_the_application_wait_for_the_gang_and_then_go_singly():
    rig, gang = Rig(), Gang("g", group(size=2))
    rig.apply(node("n1", cpu=1), gang.pod("loose", ""), *gang.pods(4))
    assert not placed(rig, "g-")
    rig.apply(node("n2", cpu=1))
    assert rig.decided == ["g-0", "g-1"]
    rig.apply(node("n3", cpu=2))
    assert placed(rig, "g-").total() == 4


@pytest.mark.parametrize("size", [3, 60])
def test_the_older_gang_goes_first_even_while_it_rests(size):
    rig = Rig()
    rig.apply(node("n1", cpu=size), pod("blocker", cpu=1, nodeName="n1"))
    rig.apply(*Gang("old", group(size=size)).pods(size))
    rig.apply(*Gang("new", group(size=2, cpu=size / 2)).pods(2, cpu=size / 2))
    rig.delete("Pod", "blocker")
    assert (placed(rig, "old").total(), placed(rig, "new").total()) == (size, 0)


def test_the_timeout_runs_from_when_one_member_would_fit():
    rig = Rig()
    rig.apply(node("n1", cpu=2), pod("blocker", cpu=2, nodeName="n1"), *Gang("g", parameters=SOFT).pods(3))
    rig.advance(100)
    rig.delete("Pod", "blocker")
    rig.advance(9.9)
    assert not placed(rig, "g-")
    rig.advance(0.2)
    assert placed(rig, "g-") == {"n1": 2}
    assert "now go one by one" in events(rig, "GangScheduling")[-1]


def test_a_hard_gang_fails_and_its_id_can_be_used_again():
    rig, gang = Rig(), Gang("g", parameters=HARD)
    rig.apply(node("n1", cpu=2), *gang.pods(2))
    rig.advance(10)
    assert {rig.task(name).refusal.reason for name in ("g-0", "g-1")} == {"ResourceReservationTimeout"}
    assert not rig.core.partition.asks

    rig.delete("Pod", "g-0")
    rig.delete("Pod", "g-1")
    rig.apply(node("n2"), *gang.pods(3))
    assert placed(rig, "g-").total() == 3


@pytest.mark.parametrize("quota_spent_later", [False, True])
def test_a_gang_that_waits_for_quota_does_not_time_out(quota_spent_later):
    rig = Rig(document(queue("a", max={"vcore": 3})))
    steps = [[queued("other", "a")], Gang("g", parameters=HARD, queue="root.a").pods(3)]
    rig.apply(node("n1", cpu=2))
    for step in reversed(steps) if quota_spent_later else steps:
        rig.apply(*step)
    rig.advance(1000)
    assert rig.task("g-0").refusal.reason == "SchedulingSkipped"


def test_a_gang_that_waits_for_device_quota_does_not_time_out():
    rig, gang = Rig(document(queue("a", max={DEVICES: 2}))), Gang("g", parameters=HARD, queue="root.a")
    rig.apply(*cluster(n1=gpus(1)), claim("c0"), claim("c1"), gang.pod(0, claims=["c0"]), gang.pod(1, claims=["c1"]))
    rig.advance(1000)
    assert rig.task("g-0").refusal.reason == "SchedulingSkipped"


@pytest.mark.parametrize(
    ("fields", "saying"),
    [({"max": {"vcore": 2}}, "allows at most 2"), ({"properties": {"application.sort.policy": "fair"}}, "fifo")],
)
def test_a_gang_that_its_queue_could_never_run_is_rejected(fields, saying):
    rig = Rig(document(queue("a", **fields)))
    rig.apply(node("n1"), Gang("g", queue="root.a").pod(0))
    assert saying in rig.reason("g-0")


def test_gangs_can_be_turned_off():
    rig = Rig()
    rig.cache.configure(merge(None, ConfigMap(data={"service.disableGangScheduling": "true"})))
    rig.apply(node("n1", cpu=2), *Gang("g").pods(3))
    assert (placed(rig, "g-"), events(rig, "TaskGroupsError")) == ({"n1": 2}, [])


def test_a_pod_that_names_an_unknown_task_group_is_told_so_and_still_runs():
    rig = Rig()
    rig.apply(node("n1"), Gang("g").pod(0, "wrokers"))
    (unknown,) = events(rig, "TaskGroupsError")
    assert "names the task group 'wrokers', but its application has only w" in unknown
    assert placed(rig, "") == {"n1": 1}


APART = {"labelSelector": {"matchLabels": {"applicationId": "g"}}, "topologyKey": "kubernetes.io/hostname"}


@pytest.mark.parametrize(
    "rules",
    [
        {"nodeSelector": {"kubernetes.io/hostname": "small"}},
        {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}},
    ],
)
def test_a_burst_of_members_stricter_than_their_definition_is_not_admitted_in_part(rules):
    rig = Rig()
    rig.apply(node("small", cpu=2), node("large"))
    for member in Gang("g").pods(3, **rules):
        rig.apply(member)
    rig.advance(2)
    assert not placed(rig, "g-")


def test_members_that_do_not_come_at_once_go_by_the_definition():
    rig = Rig()
    rig.apply(node("small", cpu=1), node("large"), Gang("g").pod(0, nodeSelector={"kubernetes.io/hostname": "small"}))
    rig.advance(1)
    assert (placed(rig, "g-"), reserved(rig)) == ({"small": 1}, {"large": 2})
