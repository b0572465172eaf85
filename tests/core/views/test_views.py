"""The records of the core's views."""

import pytest

from shim.core.simulation.query import Invalid
from shim.core.views.registry import UnknownQuery, query
from shim.core.views.spelling import go_duration
from shim.sandbox.manifests import gpu_slice, node, pod
from tests.support.rig import START, Rig
from tests.support.views import GPUS, QUEUES, busy_cluster, decoded, member, view

GIB, MIB = 2**30, 2**20
GPU_MEMORY = GPUS.replace("/devices", "/memory")


@pytest.fixture
def rig():
    rig = Rig(QUEUES)
    rig.apply(*busy_cluster())
    return rig


def test_a_leaf_has_yunikorns_fields_and_no_empty_ones(rig):
    size = {"vcore": 1000, "memory": 64 * MIB, "pods": 1, GPUS: 2, GPU_MEMORY: 160 * GIB}
    assert view(rig, "yunikorn.queue", queue="root.ML") == [
        {
            "queuename": "root.ml",
            "status": "Active",
            "partition": "default",
            "parent": "root",
            "isLeaf": True,
            "isManaged": True,
            "guaranteedResource": {"vcore": 2000},
            "maxResource": {"vcore": 4000, GPUS: 3},
            "allocatedResource": size,
            "pendingResource": size,
            "headroom": {"vcore": 3000, GPUS: 1, GPU_MEMORY: 160 * GIB, "memory": 64 * GIB - 128 * MIB, "pods": 218},
            "absUsedCapacity": {"vcore": 25, GPUS: 66},
            "maxRunningApps": 5,
            "runningApps": 1,
            "currentPriority": 7,
            "priorityOffset": 7,
            "properties": {"preemption.delay": "90s", "priority.offset": "7"},
            "sortingPolicy": "fifo",
            "prioritySorting": True,
            "preemptionEnabled": True,
            "preemptionDelay": "1m30s",
            "quotaPreemptionDelay": "0s",
            "isPreemptionFence": False,
            "isPriorityFence": False,
        }
    ]


def test_the_tree_nests_and_sums(rig):
    (root,) = view(rig, "yunikorn.queue")
    assert (root["maxResource"][GPUS], root["pendingResource"][GPUS]) == (4, 2)
    teams = root["children"][1]
    assert teams["template"] == {"maxResource": {"memory": GIB}}
    assert [(each["queuename"], each["isManaged"]) for each in teams["children"]] == [("root.teams.default", False)]
    (shallow,) = view(rig, "yunikorn.queue", subtree=False)
    assert "children" not in shallow
    assert shallow["childNames"] == ["root.ml", "root.teams"]


def test_a_node_tells_our_pods_from_others_and_counts_its_devices(rig):
    busy, spare = view(rig, "yunikorn.nodes")
    assert [busy[key].get(GPUS) for key in ("capacity", "allocated", "available", "utilized")] == [4, 2, 2, 50]
    assert [busy[key]["vcore"] for key in ("capacity", "allocated", "occupied", "available")] == [
        8000,
        1100,
        2000,
        4900,
    ]
    assert (len(busy["allocations"]), len(busy["foreignAllocations"])) == (2, 1)
    assert (busy["schedulable"], spare["schedulable"]) == (True, False)
    assert "allocated" not in spare


def test_an_application_lists_requests_and_allocations(rig):
    (app,) = view(rig, "yunikorn.application", partition="default", application="train")
    (request,), (allocation,) = app["requests"], app["allocations"]
    assert (app["applicationState"], app["user"], app["groups"]) == ("Running", "ada", ["lab"])
    assert (app["submissionTime"], app["startTime"]) == (START * 10**9, START * 1000)
    assert (allocation["nodeId"], allocation["priority"], allocation["resource"][GPUS]) == ("gpu-1", "0", 2)
    assert request["allocationTags"]["kubernetes.io/meta/podName"] == "train-1"
    assert "root.ml" in request["allocationLog"][0]["message"]


def test_applications_are_listed_by_their_fate(rig):
    rig.bind("web")
    rig.delete("Pod", "web")
    assert [app["applicationID"] for app in view(rig, "yunikorn.applications", status="Completing")] == ["shop"]
    rig.advance(31)
    fates = {state: view(rig, "yunikorn.applications", state=state) for state in ("active", "completed", "rejected")}
    assert [[app["applicationID"] for app in apps] for apps in fates.values()] == [["train"], ["shop"], ["stray"]]
    assert fates["completed"][0]["finishedTime"] == (START + 31) * 10**9
    assert fates["rejected"][0]["rejectedMessage"]
    assert [app["id"] for app in view(rig, "apps", queue="root.teams", ended=True)] == ["shop"]


def test_usage_follows_the_tree_with_its_limits(rig):
    (ada,) = view(rig, "yunikorn.users", user="ada")
    (leaf,) = ada["queues"]["children"]
    assert ada["groups"] == {"train": "lab"}
    assert (leaf["queuePath"], leaf["maxResources"], leaf["resourceUsage"][GPUS]) == ("root.ml", {"vcore": 3000}, 2)
    (lab,) = view(rig, "yunikorn.groups")
    assert (lab["applications"], lab["queues"]["children"][0]["maxApplications"]) == (["train"], 2)


def test_rules_end_with_recovery(rig):
    provided, tag, recovery = view(rig, "yunikorn.rules")
    assert provided["filter"] == {"type": "deny", "userList": ["mallory", "eve"]}
    assert tag["parameters"] == {"create": "true", "tagName": "namespace"}
    assert tag["parentRule"]["parameters"] == {"create": "false", "queue": "root.teams", "qualified": "true"}
    assert recovery == {"name": "recovery", "parameters": {"queue": "root.@recovery@"}}


def test_utilisation_puts_each_node_in_one_bucket(rig):
    (partition,) = view(rig, "yunikorn.utilizations")
    buckets = {each["type"]: each["utilization"] for each in partition["utilizations"]}
    assert [bucket.get("nodeNames") for bucket in buckets["vcore"][:3]] == [["spare"], ["gpu-1"], None]
    assert buckets[GPUS][4] == {"bucketName": "40-50%", "numOfNodes": 1, "nodeNames": ["gpu-1"]}


def test_events_keep_their_ids_when_old_ones_are_dropped(rig):
    (whole,) = view(rig, "yunikorn.events", count=10_000)
    rig.core.partition.events.resize(5)
    lowest = whole["HighestID"] - 4
    (batch,) = view(rig, "yunikorn.events", start=lowest + 1, count=2)
    assert (batch["LowestID"], batch["EventRecords"]) == (lowest, whole["EventRecords"][-4:-2])
    assert view(rig, "yunikorn.events", start=lowest - 1, count=2)[0]["EventRecords"] is None


@pytest.mark.parametrize(
    ("damage", "failing"),
    [
        (lambda core: core.queues.root.account.allocated.update(vcore=1), "Consistency of data"),
        (lambda core: core.queues.root.pending.update(vcore=-1), "Negative resources"),
        (lambda core: core.nodes.by_name["spare"].used.update(vcore=1), "Consistency of data"),
        (lambda core: core.nodes.resize(core.nodes.by_name["gpu-1"], {"vcore": 1}), "Negative resources"),
        (lambda core: core.apps.active["shop"].asks.clear(), "Orphan allocation on node check"),
        (lambda core: core.nodes.by_name.pop("gpu-1"), "Orphan allocation on app check"),
    ],
)
def test_each_health_check_can_fail(rig, damage, failing):
    assert all(check["Succeeded"] for check in view(rig, "yunikorn.health"))
    damage(rig.core.partition)
    assert [check["Name"] for check in view(rig, "yunikorn.health") if not check["Succeeded"]] == [failing]


def test_a_pod_that_outlasts_its_node_fails_no_health_check():
    rig = Rig()
    rig.apply(node("n1"), pod("p", nodeName="n1"))
    rig.delete("Node", "n1")
    assert [ask.node.name for ask in rig.core.partition.asks.values()] == ["n1"]
    assert [check["Name"] for check in view(rig, "yunikorn.health") if not check["Succeeded"]] == []


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"yunikorn.{name}"
            for name in ("queue", "nodes", "applications", "users", "groups", "utilizations", "health")
        ),
        *("queues", "apps", "devices", "node-devices", "metrics"),
    ],
)
def test_a_view_survives_the_end_of_everything_at_any_pause(name):
    rig = Rig(QUEUES)
    for pause in range(0, 24, 2):
        rig.apply(*busy_cluster(), node("gpu-2"), gpu_slice("gpu-2", 1), member("extra", "train", cpu=99))
        records = query(rig.core, name, {})
        seen = [record for _, record in zip(range(pause), records, strict=False)]
        for kind, key in list(rig.manifests):
            rig.delete(kind, key, settle=False)
        rig.advance(31)
        rig.advance(31)
        seen = decoded([*seen, *records])
        assert not any(isinstance(record, dict) and record.get("Succeeded") is False for record in seen)


@pytest.mark.parametrize("arguments", [{"queue": 1}, {"colour": "red"}, {"core": None}])
def test_wrong_arguments_are_refused(rig, arguments):
    with pytest.raises(Invalid, match="arguments of query apps"):
        query(rig.core, "apps", arguments)


def test_an_unknown_query_is_refused(rig):
    with pytest.raises(UnknownQuery, match="same version"):
        query(rig.core, "weather", {})


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (0.25, "250ms"), (60, "1m0s"), (3601.5, "1h0m1.5s")])
def test_durations_are_spelled_as_go_does(seconds, text):
    assert go_duration(seconds) == text
