"""The evidence for a pod, the shim's own reasons, and the other kinds of object."""

import pytest

from shim.cli.reports.explanation import render
from shim.core.views.registry import query
from shim.sandbox.manifests import gpu_claim, node, pod
from shim.util.errors import UserError
from tests.support.insight import explain
from tests.support.rig import Rig
from tests.support.views import GPUS, QUEUES, busy_cluster, decoded, member


@pytest.fixture
def rig():
    rig = Rig(QUEUES)
    rig.apply(*busy_cluster())
    return rig


def test_a_pod_behind_a_quota_gets_the_figures_the_nodes_and_the_holders(rig):
    answer = explain(rig, "pod/train-1")
    (quota,) = (each for each in answer["quotas"] if each["inTheWay"])
    assert (quota["account"], quota["used"][GPUS], quota["max"][GPUS]) == ("queue root.ml", 2, 3)
    assert answer["funnel"] == {
        "nodes": 2,
        "removed": [{"code": "node-cordoned", "text": "cordoned", "nodes": 1, "examples": ["spare"]}],
        "left": 1,
    }
    (request,) = answer["devices"]
    assert (request["claim"], request["count"], request["matching"], request["free"]) == ("second", 2, 4, 2)
    assert request["holders"] == [
        {"node": "gpu-1", "devices": ["gpu-0", "gpu-1"], "claim": "default/first", "pods": ["default/train-0"]}
    ]


def test_the_place_in_line_follows_priority_and_age():
    rig = Rig()
    rig.apply(pod("old"), pod("young"), pod("urgent", priority=5))
    places = [explain(rig, f"pod/{name}")["queue"] for name in ("urgent", "old", "young")]
    assert [(place["position"], place["waiting"]) for place in places] == [(1, 3), (2, 3), (3, 3)]
    assert "no small change was found" in render(explain(rig, "pod/old"))


def test_preemption_to_come_names_its_victims_and_its_delay(rig):
    rig.apply(member("hog", "hog", user="mallory", cpu="4800m"))
    rig.apply(member("due", "train", cpu=1))
    preemption = explain(rig, "pod/due")["preemption"]
    assert preemption["text"].startswith("in 90 s")
    assert preemption["victims"] == [{"name": "default/hog", "node": "gpu-1", "queue": "root.teams.default"}]


def test_a_placed_pod_shows_where_when_and_on_which_devices(rig):
    rig.bind("train-0")
    answer = explain(rig, "pod/train-0")
    assert (answer["state"], answer["node"], answer["placedAt"]) == ("Bound", "gpu-1", "2027-01-15T08:00:00Z")
    assert [device["device"] for device in answer["allocated"]] == ["gpu-0", "gpu-1"]


@pytest.mark.parametrize(
    ("subject", "state", "words"),
    [
        ("pod/gated", "Gated", "scheduling gates: approval"),
        ("pod/web", "BackingOff", "after 1 setback: the webhook said no"),
        ("pod/train-0", "Binding", "has been given node gpu-1"),
        ("pod/lost", "Rejected", "no placement rule matched"),
        ("pod/other", "Foreign", "belongs to the scheduler default-scheduler"),
        ("app/train", "Running", "2 pods (1 Binding, 1 Waiting). 1 pod waits: waiting for quota"),
        ("app/stray", "Rejected", "cannot run"),
        ("node/spare", "Draining", "is cordoned, and has 0 pods. 2 pods wait, 1 of them"),
        ("node/sick", "NotReady", "its Ready condition is False"),
        ("claim/first", "Allocating", "2 devices, for 1 placed pod"),
        ("claim/second", "Pending", "its pod default/train-1 waits: queue root.ml has too little"),
        ("claim/unused", "Pending", "no pod that this scheduler is placing uses it"),
        ("queue/ml", "Active", "Queue root.ml is active. 2 pods wait"),
    ],
)
def test_each_state_has_its_sentence(rig, subject, state, words):
    rig.apply(pod("gated", schedulingGates=[{"name": "approval"}]), node("sick", ready=False), gpu_claim("unused"))
    rig.apply(member("picky", "picky", nodeSelector={"disk": "ssd"}))
    rig.cache.decisions.not_bound(rig.task("web"), "the webhook said no", stale=False)
    rig.settle()
    answer = explain(rig, subject)
    assert answer["state"] == state
    assert words in answer["summary"]
    assert render(answer).startswith(answer["summary"])


def test_a_node_says_why_each_kind_of_waiting_pod_stays_away(rig):
    rig.apply(*(member(f"big-{number}", "big", user="mallory", cpu=7) for number in range(3)))
    answer = explain(rig, "node/gpu-1")
    assert answer["reasons"][0] == {"pods": 3, "example": "default/big-0", "text": "insufficient cpu"}
    assert (answer["nodeDevices"]["total"], answer["nodeDevices"]["free"]) == (4, 2)


@pytest.mark.parametrize(
    ("subject", "near"),
    [
        ("pod/trian-1", "default/train-1"),
        ("pod/train", "default/train-0, default/train-1"),
        ("pod/elsewhere/web", "default/web"),
        ("node/gpu1", "gpu-1"),
        ("app/trains", "train"),
        ("claim/frist", "default/first"),
        ("queue/root.mll", "'root.ml'"),
    ],
)
def test_an_unknown_name_gets_near_matches(rig, subject, near):
    with pytest.raises(UserError, match=f"there is no .*did you mean {near}"):
        explain(rig, subject)


@pytest.mark.parametrize("gone", [("Pod", "big"), ("Node", "spare"), ("Pod", "other")])
@pytest.mark.parametrize("turns", [1, 2, 3])
def test_the_cluster_may_change_while_suggestions_are_tried(rig, gone, turns):
    rig.apply(member("big", "big", user="mallory", cpu=7))
    records = query(rig.core, "explain-pod", {"key": rig.task("big").uid})
    assert [next(records) for _ in range(turns)] == [None] * turns
    rig.delete(*gone)
    (record,) = decoded(records)
    assert "insufficient cpu" in record["reason"]


def test_names_stay_text(rig):
    rig.apply(member("sly", "sly", nodeSelector={"a": "\x1b[2J\nforged"}))
    text = render(explain(rig, "pod/sly"))
    assert "\x1b" not in text
    assert "\nforged" not in text
