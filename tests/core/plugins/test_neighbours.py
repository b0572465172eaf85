"""Pod affinity and topology spread, through the cache and the core."""

from collections import Counter

import pytest

from shim.sandbox.manifests import namespace, node, pod
from tests.support.differential.dice import HOSTNAME, PREFERRED, REQUIRED
from tests.support.rig import Rig

WEB, DB = {"app": "web"}, {"app": "db"}


def term(labels, key="zone", **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}, **more}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def rather(kind, wish):
    return {kind: {PREFERRED: [{"weight": 10, "podAffinityTerm": wish}]}}


def spreading(name, when="DoNotSchedule", labels=WEB, **more):
    constraint = term(WEB, maxSkew=1, whenUnsatisfiable=when) | more
    return pod(name, labels=labels, topologySpreadConstraints=[constraint])


def running(name, where, **fields):
    return pod(name, scheduler="other", nodeName=where, **fields)


def zoned(name, **fields):
    return node(name, labels={"zone": name[0]}, **fields)


def zones(rig, pods):
    return Counter(where[0] for each in pods if (where := rig.node_of(each["metadata"]["name"])))


@pytest.fixture
def rig():
    rig = Rig()
    rig.apply(namespace("default"), zoned("a1"), zoned("a2"), zoned("b1"))
    return rig


def test_affinity_waits_for_its_target_and_for_no_other_pod(rig):
    rig.apply(pod("p", affinity=near(term(DB))))
    assert "3 not sharing zone with a pod matching app=db, as pod affinity requires" in rig.reason("p")

    attempts = rig.core.cycle.attempts
    rig.apply(running("other", "a1", labels=WEB), running("stranger", "a1", labels=DB, namespace="elsewhere"))
    rig.delete("Pod", "other")
    assert rig.core.cycle.attempts == attempts

    rig.apply(running("db", "b1"))
    rig.apply(running("db", "b1", labels=DB))
    assert rig.node_of("p") == "b1"


def test_one_pod_must_match_every_affinity_term(rig):
    fast = {"speed": "fast"}
    rig.apply(running("db", "a1", labels=DB), running("fast", "a1", labels=fast))
    rig.apply(pod("p", affinity=near(term(DB), term(fast))))
    assert rig.node_of("p") is None

    rig.apply(running("both", "b1", labels=DB | fast))
    assert rig.node_of("p") == "b1"


def test_a_self_affine_group_starts_again_once_its_last_pod_has_gone(rig):
    rig.apply(zoned("c1", pods=1), running("old", "c1", labels=WEB))
    ring = [pod(f"p{index}", labels=WEB, affinity=near(term(WEB))) for index in range(4)]
    rig.apply(*ring, zoned("c1", pods=1, unschedulable=True))
    assert not zones(rig, ring)

    rig.delete("Pod", "old")
    assert list(zones(rig, ring).values()) == [4]


def test_a_namespace_selector_follows_relabelling(rig):
    rig.apply(namespace("data"), running("db", "b1", labels=DB, namespace="data"))
    rig.apply(pod("p", affinity=near(term(DB, namespaceSelector={"matchLabels": {"layer": "data"}}))))
    assert rig.node_of("p") is None

    rig.apply(namespace("data", labels={"layer": "data"}))
    assert rig.node_of("p") == "b1"


def test_a_running_pods_anti_affinity_ends_when_the_namespace_is_relabelled(rig):
    hermit = apart(term(WEB, namespaceSelector={"matchLabels": {"noisy": "yes"}}))
    rig.apply(namespace("default", labels={"noisy": "yes"}), running("hermit", "a1", affinity=hermit))
    rig.apply(pod("p", labels=WEB, nodeSelector={"zone": "a"}))
    assert "2 sharing zone with a pod that has anti-affinity to app=web" in rig.reason("p")

    rig.apply(namespace("default"))
    assert rig.node_of("p") in ("a1", "a2")


def test_pods_wait_as_one_until_a_selector_tells_them_apart(rig):
    rig.apply(*(pod(f"p{index}", labels={"index": str(index)}, nodeSelector={"new": "yes"}) for index in range(3)))
    assert len(rig.core.partition.backlog.classes) == 1

    rig.apply(running("hermit", "b1", affinity=apart(term({"index": "0"}))))
    rig.apply(node("b2", labels={"zone": "b", "new": "yes"}))
    assert [rig.node_of(f"p{index}") for index in range(3)] == [None, "b2", "b2"]


def test_label_keys_keep_the_values_that_the_api_server_merged_in(rig):
    merged = term({}, matchLabelKeys=["revision"])
    merged["labelSelector"]["matchExpressions"] = [{"key": "revision", "operator": "In", "values": ["1"]}]
    rig.apply(running("old", "a1", labels={"revision": "1"}), running("new", "b1", labels={"revision": "2"}))
    rig.apply(pod("p", labels={"revision": "2"}, affinity=apart(merged)))
    assert rig.node_of("p") == "b1"


def test_a_burst_spreads_evenly_over_unequal_zones(rig):
    burst = [spreading(f"p{index}") for index in range(8)]
    rig.apply(*burst)
    assert zones(rig, burst) == {"a": 4, "b": 4}


def test_removing_an_empty_zone_frees_the_others(rig):
    burst = [spreading(f"p{index}") for index in range(4)]
    rig.apply(zoned("c1", unschedulable=True), *burst)
    assert zones(rig, burst) == {"a": 1, "b": 1}
    assert "3 where pods matching app=web would exceed maxSkew 1 over zone" in rig.reason("p3")

    rig.delete("Node", "c1")
    assert zones(rig, burst) == {"a": 2, "b": 2}


def test_a_terminating_pod_stops_counting_for_spread_but_still_repels(rig):
    old = running("old", "a1", labels=WEB)
    rig.apply(zoned("b1", unschedulable=True), old, spreading("spread"))
    rig.apply(pod("averse", affinity=apart(term(WEB, HOSTNAME)), nodeSelector={HOSTNAME: "a1"}))
    assert rig.node_of("spread") is None

    rig.apply(old | {"metadata": old["metadata"] | {"deletionTimestamp": "2030-01-01T00:00:00Z"}})
    assert rig.node_of("spread") in ("a1", "a2")
    assert rig.node_of("averse") is None


def test_too_few_domains_are_named(rig):
    rig.apply(*(spreading(f"p{index}", minDomains=3) for index in range(3)))
    assert "fewer than 3 domains exist" in rig.reason("p2")


def test_schedule_anyway_evens_zones_out_and_then_overflows(rig):
    rig.apply(zoned("b1", cpu=1, pods=3))
    burst = [spreading(f"p{index}", "ScheduleAnyway") for index in range(10)]
    rig.apply(*burst[:6])
    assert zones(rig, burst[:6]) == {"a": 3, "b": 3}

    rig.apply(*burst[6:])
    assert zones(rig, burst) == {"a": 7, "b": 3}


@pytest.mark.parametrize(
    ("resident", "newcomer"),
    [
        ({"labels": DB}, {"affinity": rather("podAffinity", term(DB))}),
        ({"affinity": rather("podAffinity", term(WEB))}, {"labels": WEB}),
        ({"affinity": near(term(WEB))}, {"labels": WEB}),
    ],
)
def test_affinity_in_either_direction_draws_a_pod_to_a_fuller_node(rig, resident, newcomer):
    rig.apply(running("resident", "b1", cpu=6, **resident))
    rig.apply(pod("p", **newcomer))
    assert rig.node_of("p") == "b1"


@pytest.mark.parametrize(
    ("resident", "newcomer"),
    [
        ({"labels": DB}, {"affinity": rather("podAntiAffinity", term(DB))}),
        ({"affinity": rather("podAntiAffinity", term(WEB))}, {"labels": WEB}),
    ],
)
def test_anti_affinity_in_either_direction_drives_a_pod_to_a_fuller_node(rig, resident, newcomer):
    rig.apply(running("resident", "a1", **resident), running("ballast", "b1", cpu=6))
    rig.apply(pod("p", **newcomer))
    assert rig.node_of("p") == "b1"
