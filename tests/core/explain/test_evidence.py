"""Explanations name what is really in the way, and suggest the least that helps."""

import json

import pytest

from shim.cli.reports.explanation import render
from shim.model.resources import DEVICES_SUFFIX
from shim.sandbox.manifests import node, pod
from tests.support.devices import allocated, claim, cluster, device, gpus, job, pool, shareable, want
from tests.support.insight import explain, fingerprint
from tests.support.remedies import TASK_GROUPS
from tests.support.rig import Rig
from tests.support.views import view

GPU = "nvidia.com/gpu"
QUEUES = """
partitions:
  - name: default
    placementrules: [{name: provided}]
    queues:
      - name: root
        submitacl: '*'
        queues:
          - {name: default}
          - {name: org, resources: {max: {vcore: 100}}, queues: [{name: team, resources: {max: {vcore: 12}}}]}
"""
FILLER = pod("filler", cpu=4, labels={"applicationId": "filler", "queue": "root.org.team"})


def suggested(rig, action, name="p"):
    before = fingerprint(rig)
    changes = [each["changes"] for each in explain(rig, f"pod/{name}")["suggestions"]]
    assert fingerprint(rig) == before
    return next(change for change, *others in changes if change["action"] == action and not others)


def gang(queue, *groups, **spec):
    """Its first pod, which is of the last group."""
    defined = [
        {"name": name, "minMember": size, "minResource": {"cpu": "2", "memory": "64Mi"}, **spec}
        for name, size in groups
    ]
    notes = {TASK_GROUPS: json.dumps(defined), "yunikorn.apache.org/task-group-name": groups[-1][0]}
    return pod("p", cpu=2, labels={"applicationId": "train", "queue": queue}, annotations=notes)


def with_gpus(manifest, count):
    if manifest["kind"] == "Node":
        manifest["status"]["allocatable"] = manifest["status"]["allocatable"] | {GPU: str(count)}
    else:
        manifest["spec"]["containers"][0]["resources"]["requests"][GPU] = str(count)
    return manifest


def test_one_large_pod_is_waited_for_rather_than_three_small_ones():
    rig = Rig()
    rig.apply(node("n", cpu=7), pod("large", cpu=4, nodeName="n"))
    rig.apply(*(pod(f"small-{n}", cpu=1, nodeName="n") for n in range(3)), pod("p", cpu=3))
    assert suggested(rig, "free-node")["pods"] == ["default/large"]


def test_the_node_with_one_pod_in_the_way_wins_over_one_that_lacks_less():
    rig = Rig()
    rig.apply(node("a", cpu=4), node("b", cpu=4), pod("large", cpu=4, nodeName="b"))
    rig.apply(*(pod(f"small-{n}", cpu=1, nodeName="a") for n in range(3)), pod("p", cpu=4))
    change = suggested(rig, "free-node")
    assert (change["node"], change["pods"]) == ("b", ["default/large"])


@pytest.mark.parametrize(
    ("queue", "groups", "fits"),
    [
        ("root.default", [("w", 20)], 7),
        ("root.default", [("w", 20), ("driver", 1)], 6),
        ("root.org.team", [("w", 6)], 4),
    ],
)
def test_the_largest_min_member_that_fits_is_given(queue, groups, fits):
    rig = Rig(QUEUES)
    rig.apply(node("a", cpu=8), node("b", cpu=10), FILLER)
    rig.apply(gang(queue, *groups))
    change = suggested(rig, "lower-min-member")
    assert (change["taskGroup"], change["count"]) == ("w", fits)


@pytest.mark.parametrize("subject", ["pod/p", "app/train"])
def test_only_the_queue_that_stops_a_gang_is_in_the_way(subject):
    rig = Rig(QUEUES)
    rig.apply(node("a", cpu=64), FILLER)
    rig.apply(gang("root.org.team", ("w", 5)))
    quotas = {each["account"]: each["inTheWay"] for each in explain(rig, subject)["quotas"]}
    assert quotas == {"queue root.org.team": True, "queue root.org": False}


def test_an_extended_resource_has_counts_holders_and_suggestions():
    rig = Rig()
    rig.apply(*(node(f"cpu-{n}") for n in range(6)), with_gpus(node("gpu"), 2))
    rig.apply(with_gpus(pod("holder"), 2))
    rig.apply(with_gpus(pod("p"), 1))
    answer = explain(rig, "pod/p")
    assert f"request {GPU}: 1\n    2 matching and 0 free" in render(answer)
    assert "gpu: 2 held by default/holder" in render(answer)
    assert suggested(rig, "free-node")["pods"] == ["default/holder"]


def test_a_claim_that_is_stuck_being_deleted_is_named():
    rig = Rig()
    stuck = claim("old", deletionTimestamp="2027-01-01T00:00:00Z", finalizers=["example.com/cleanup"])
    rig.apply(*cluster(n=gpus(1)), allocated(stuck, "n", "g0"), *job("p"))
    why = "it has been terminating since 2027-01-01T00:00:00Z, with the finalizers example.com/cleanup."
    assert explain(rig, "pod/p")["summary"].endswith(f"Claim default/old holds devices but is stuck: {why}")
    assert explain(rig, "claim/old")["summary"].endswith(f"It is stuck: {why}")


def test_each_kind_of_idle_device_has_its_own_state_everywhere():
    rig = Rig(QUEUES)
    tainted = device("bad", fields={"taints": [{"key": "ecc", "value": "errors", "effect": "NoSchedule"}]})
    rig.apply(*cluster(n=[*gpus(3), tainted]), pool("half", [device("h0")], slices=2, nodeName="n"))
    template = {"kind": "ResourceClaimTemplate", "metadata": {"name": "t"}, "spec": {"spec": claim("-")["spec"]}}
    first = gang("root.default", ("w", 2), resourceClaimTemplateName="t")
    first["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "own"}]
    rig.apply(template, claim("own"), first)
    expected = {"allocated": 1, "reserved": 1, "free": 1, "tainted": 1, "unusable": 1}
    assert explain(rig, "node/n")["nodeDevices"]["states"] == expected
    assert view(rig, "device-maps", names=["n"])[0][1]["states"] == expected
    assert {
        labels["state"]: count for name, labels, count in view(rig, "metrics") if name == "ykshim_devices"
    } == expected
    assert view(rig, "node-devices")[0]["free"] == {f"gpu{DEVICES_SUFFIX}": 1}
    ((_, on_node),) = view(rig, "fragmentation")
    assert (on_node["free"], on_node["stranded"], on_node["largestPod"]) == (1, 0, 1)
    said = {each["state"]: explain(rig, f"device/n/{each['name']}")["summary"] for each in view(rig, "devices")}
    assert said["reserved"].endswith("is reserved for application train.")
    assert "tolerate ecc=errors:NoSchedule" in said["tainted"]
    assert "its pool is incomplete" in said["unusable"]


def test_every_holder_of_a_shared_device_is_listed_with_its_share_and_the_device_counts_once():
    rig = Rig()
    rig.apply(*cluster(n=[shareable("big", "80Gi")]))
    for number in range(8):
        rig.apply(*job(f"p{number}", want(memory="5Gi")))
    answer = explain(rig, "device/big")
    assert [(each["pods"], each["share"]) for each in answer["holders"]] == [
        ([f"default/p{number}"], {"memory": "5Gi"}) for number in range(8)
    ]
    assert "left: memory=40Gi" in render(answer)
    root, resource = view(rig, "queues")[0], f"gpu{DEVICES_SUFFIX}"
    assert (root["devicesInUse"][resource], root["max"][resource]) == (1, 1)
