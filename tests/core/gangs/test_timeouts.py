"""Defaults for a gang's timeout, the repair of a running gang, and what outlasts a restart."""

import pytest

from shim.cli.reports.explanation import render
from shim.sandbox.manifests import node, pod
from tests.support.gangs import Gang, events, finish, group, placed, reserved
from tests.support.insight import explain, plan
from tests.support.pod_groups import in_kueue_group
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig
from tests.support.views import view

HARD = "gangSchedulingStyle=Hard"


def with_defaults(**properties):
    properties = {f"gang.{key}": value for key, value in properties.items()}
    return Rig(document(queue("org", queue("a"), properties=properties)))


def outcome(rig):
    failed = rig.task("g-2").refusal and rig.task("g-2").refusal.reason == "ResourceReservationTimeout"
    return "failed" if failed else "in part" if placed(rig, "g-") else "waiting"


@pytest.mark.parametrize(
    ("defaults", "parameters", "expected"),
    [
        ({}, "", "waiting"),
        ({}, HARD, "waiting"),
        ({"style": "Hard"}, "", "waiting"),
        ({"timeout": "1h"}, "", "in part"),
        ({"timeout": "1h", "style": "Hard"}, "", "failed"),
        ({"timeout": "1h", "style": "Hard"}, "gangSchedulingStyle=Soft", "in part"),
        ({"timeout": "1h"}, HARD, "failed"),
        ({"timeout": "1h"}, "placeholderTimeoutInSeconds=99999", "waiting"),
        ({"style": "Hard"}, "placeholderTimeoutInSeconds=3600", "failed"),
    ],
)
def test_what_a_gang_states_goes_before_what_its_queue_inherits(defaults, parameters, expected):
    rig = with_defaults(**defaults)
    rig.apply(node("n1", cpu=2), *Gang("g", parameters=parameters, queue="root.org.a").pods(3))
    rig.advance(3599)
    assert outcome(rig) == "waiting"
    rig.advance(1)
    assert outcome(rig) == expected


@pytest.mark.parametrize(("style", "expected"), [("Soft", "waiting"), ("Hard", "failed")])
def test_no_default_lets_a_pod_group_start_in_part(style, expected):
    rig = with_defaults(timeout="10s", style=style)
    rig.apply(node("n1", cpu=2), *(in_kueue_group("g", f"g-{n}", 3, {"queue": "root.org.a"}) for n in range(3)))
    rig.advance(10)
    assert outcome(rig) == expected


@pytest.mark.parametrize("queues", [queue("a"), queue("a", max={"vcore": 5})], ids=["nodes", "quota"])
def test_a_gang_that_the_nodes_could_never_hold_blocks_nobody(queues):
    rig = Rig(document(queues))
    racks = [node(name, cpu=3, labels={"rack": name}) for name in "pq"]
    rig.apply(*racks, queued("first", "a", cpu=2))
    rig.apply(*Gang("g", group(size=4, topology={"key": "rack"}), queue="root.a").pods(4))
    for index in range(3):
        rig.advance(40)
        rig.apply(queued(f"later-{index}", "a"))
    assert (placed(rig, "later").total(), placed(rig, "g-")) == (3, {})


@pytest.mark.parametrize(("style", "expected"), [("Hard", "failed"), ("Soft", "in part")])
def test_the_timeout_goes_on_counting_in_a_new_core(style, expected):
    rig, parameters = Rig(), f"placeholderTimeoutInSeconds=20 gangSchedulingStyle={style}"
    rig.apply(node("n1", cpu=2), *Gang("g", parameters=parameters).pods(3))
    rig.advance(16)
    rig.restart_core()
    rig.advance(3.9)
    assert outcome(rig) == "waiting"
    rig.advance(0.1)
    assert outcome(rig) == expected


@pytest.mark.parametrize(
    "saved", [b"[", b'{"version":2,"dissolved":true}', b'{"version":1,"waiting_since":1e300,"given_up":{"w":99}}']
)
def test_stored_state_that_was_edited_starts_nothing_in_part(saved):
    rig = Rig()
    rig.apply(node("n1", cpu=2), *Gang("g", parameters="placeholderTimeoutInSeconds=20").pods(3))
    rig.task("g-0").gang.saved = saved
    rig.restart_core()
    rig.advance(19)
    assert outcome(rig) == "waiting"
    rig.advance(1)
    assert outcome(rig) == "in part"


def running(parameters=""):
    """A gang of two on two nodes that it fills, and a pod that waits."""
    rig, gang = Rig(), Gang("g", group(size=2), parameters=parameters)
    rig.apply(*(node(name, cpu=1, taints=[{"key": "gpu", "effect": "NoSchedule"}]) for name in ("n0", "n1")))
    tolerations = [{"key": "gpu", "operator": "Exists"}]
    rig.apply(*gang.pods(2, tolerations=tolerations))
    rig.bind()
    rig.apply(pod("rival", cpu=1, labels={"applicationId": "rival"}, priority=1000, tolerations=tolerations))
    return rig, gang.pod("again", tolerations=tolerations)


@pytest.mark.parametrize("parameters", ["", HARD])
def test_a_gang_that_shrinks_on_purpose_gives_the_place_up_after_30_s_and_for_good(parameters):
    rig, _ = running(parameters)
    rig.delete("Pod", "g-0")
    rig.advance(29)
    assert not rig.node_of("rival")
    rig.advance(1)
    assert rig.node_of("rival")
    rig.bind()
    rig.restart_core()
    rig.apply(node("n2"))
    assert not reserved(rig)
    rig.advance(9999)
    assert not rig.evicted


@pytest.mark.parametrize(("parameters", "evicted"), [("", []), (HARD, ["g-1"])])
def test_the_place_of_a_failed_member_is_reserved_for_900_s_across_a_restart(parameters, evicted):
    rig, _ = running(parameters)
    finish(rig, "g-0", "Failed")
    rig.advance(500)
    rig.restart_core()
    rig.advance(399)
    assert (reserved(rig).total(), rig.node_of("rival"), rig.evicted) == (1, None, [])
    rig.advance(1)
    assert (reserved(rig), bool(rig.node_of("rival")), rig.evicted) == ({}, True, evicted)


@pytest.mark.parametrize("repaired", [False, True])
def test_a_hard_gang_whose_replacement_finds_no_node_is_released(repaired):
    rig, replacement = running(f"{HARD} placeholderTimeoutInSeconds=60")
    rig.delete("Node", rig.node_of("g-0"))
    rig.delete("Pod", "g-0")
    rig.apply(replacement)
    rig.advance(59)
    rig.apply(*[node("n2", cpu=1)] * repaired)
    rig.advance(1)
    assert rig.evicted == ([] if repaired else ["g-1"])
    assert repaired or "could not be made whole again within 60 s" in events(rig, "Preempted")[0]


def test_a_member_that_is_stuck_terminating_is_replaced_before_other_work():
    rig, replacement = running()
    stuck = rig.get("Pod", "g-0")
    stuck["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    rig.apply(stuck, replacement)
    rig.apply(node("fresh", cpu=1))
    assert (rig.node_of("g-again"), rig.node_of("rival")) == ("fresh", None)


def test_the_place_of_a_lost_member_is_of_its_size_and_on_its_node():
    rig, gang = Rig(), Gang("g", group(size=3))
    rig.apply(
        node("n1", cpu=6), node("empty", cpu=64), gang.pod("big", cpu=4, nodeName="n1"), *gang.pods(2, nodeName="n1")
    )
    finish(rig, "g-big", "Failed")
    assert rig.core.partition.nodes.by_name["n1"].reserved["vcore"] == 4000


def test_a_running_gang_evicts_nobody_for_pods_that_do_not_exist():
    rig, gang = Rig(document(queue("a", guaranteed={"vcore": 2}), queue("b"))), Gang("g", group(size=2), queue="root.a")
    rig.apply(node("n1", cpu=2), gang.pod(0, nodeName="n1"), queued("other", "b", nodeName="n1"))
    rig.advance(100)
    assert not rig.evicted
    rig.apply(gang.pod(1))
    rig.advance(31)
    assert rig.evicted == ["other"]


@pytest.mark.parametrize(("spare", "saying"), [(0, "could not be made whole again"), (1, "would fit elsewhere")])
def test_a_plan_names_the_gangs_that_a_drain_would_break(spare, saying):
    rig, loose = Rig(), Gang("loose", group(size=1))
    rig.apply(node("n1", cpu=2), node("n2", cpu=3 + spare), loose.pod(0, nodeName="n1"), loose.pod(1, nodeName="n2"))
    gang = Gang("g", group(size=3))
    rig.apply(gang.pod(0, nodeName="n1"), gang.pod(1, nodeName="n2"), gang.pod(2, nodeName="n2"))
    answer = plan(rig, drain=["n1"])
    assert [(each["name"], each["lost"]) for each in answer["brokenGangs"]] == [("gang g", ["default/g-0"])]
    assert "the drain would break gang g" in answer["summary"]
    assert saying in answer["summary"].partition("gang g")[2]


def test_the_history_of_a_gang_outlasts_it():
    rig, _ = running(HARD)
    finish(rig, "g-0", "Failed")
    rig.advance(900)
    rig.delete("Pod", "g-1")
    steps = rig.cache.history.of("gang", "default/g")
    assert [step.target for step in steps] == ["Waiting", "Admitted", "Running", "Waiting", "Removed"]
    assert (steps[3].event, steps[3].cause) == ("ReleaseGang", "gang g could not be made whole again within 900 s")


def test_an_application_is_explained_with_all_its_gangs():
    rig, labels = Rig(), {"applicationId": "both"}
    rig.apply(node("n1", cpu=3), *(in_kueue_group(name, f"{name}-{n}", 2, labels) for name in "ab" for n in range(2)))
    text = render(explain(rig, "app/both"))
    assert "Gang default/a\n  admitted" in text.replace(":", "")
    assert "Gang default/b\n  waiting" in text.replace(":", "")
    assert view(rig, "gang-states") == [{"Running": 1, "Waiting": 1}]
