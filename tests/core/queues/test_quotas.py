"""Maximums, caps on applications, and the limits of users and groups."""

import pytest

from shim.sandbox import manifests
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig

GPUS = f"{manifests.GPU_CLASS}.deviceclass.resource.k8s.io/devices"


def cluster(*queues, **partition):
    rig = Rig(document(*queues, **partition))
    rig.apply(manifests.node("n1", cpu=100, resources={"x.io/fpga": "8"}))
    return rig


def submit(rig, *pods):
    for pod in pods:
        rig.apply(pod)


def waits_for(rig, name):
    refusal = rig.task(name).refusal
    assert refusal.reason == "SchedulingSkipped"
    return refusal.message


def limit(cpu=None, **fields):
    return {"maxresources": {"vcore": cpu} if cpu else {}, **fields}


def test_a_pod_waits_for_its_queue_until_enough_is_released():
    rig = cluster(queue("a", max={"vcore": 3}))
    submit(rig, queued("x", "a"), queued("y", "a"), queued("large", "a", cpu=3), queued("z", "a"))
    assert "queue root.a has too little left of its maximum of 3 vcore" in waits_for(rig, "large")
    for name in "xyz":
        assert rig.node_of("large") is None
        rig.delete("Pod", name)
    assert rig.node_of("large") == "n1"


def test_every_maximum_on_the_path_holds():
    rig = cluster(queue("p", queue("a"), queue("b", max={"memory": "1Gi"}), max={"vcore": 2}))
    submit(rig, queued("x", "p.a", cpu=2), queued("y", "p.b"))
    assert "queue root.p has" in waits_for(rig, "y")
    rig.delete("Pod", "x")
    assert rig.node_of("y") == "n1"


@pytest.mark.parametrize(
    ("most", "admitted"), [({"x.io/fpga": 0, "vcore": 9}, False), ({"x.io/fpga": 0}, True), ({"cpu": 1}, True)]
)
def test_a_zero_forbids_unless_all_are_zero_and_cpu_limits_nothing(most, admitted):
    rig = cluster(queue("a", max=most))
    rig.apply(queued("job", "a", cpu=2, resources={"x.io/fpga": "1"}))
    assert bool(rig.node_of("job")) == admitted


def test_the_size_of_the_cluster_is_no_quota():
    rig = cluster(queue("a"))
    rig.apply(queued("job", "a", cpu=101))
    assert rig.task("job").refusal.reason == "Unschedulable"


def test_a_pod_that_could_not_be_placed_learns_when_quota_is_in_its_way_too():
    rig = cluster(queue("a", max={"vcore": 2}))
    submit(rig, queued("picky", "a", cpu=2, nodeSelector={"disk": "ssd"}), queued("x", "a"))
    rig.apply(manifests.node("n2", labels={"disk": "ssd"}))
    assert "queue root.a" in waits_for(rig, "picky")


def test_bound_pods_count_whatever_the_quota_and_survive_a_restart():
    rig = cluster(queue("a", max={"vcore": 2}))
    submit(rig, queued("x", "a", cpu=5, nodeName="n1"), queued("y", "a"))
    rig.restart_core()
    assert rig.core.partition.queues.by_path["root.a"].account.allocated["vcore"] == 5000
    assert rig.node_of("y") is None


def test_a_reload_moves_the_maximum_both_ways_and_evicts_nothing():
    rig = cluster(queue("a", max={"vcore": 1}))
    submit(rig, queued("x", "a"), queued("y", "a"))
    rig.configure(document(queue("a", max={"vcore": 2})))
    rig.configure(document(queue("a", max={"vcore": 1})))
    rig.apply(queued("z", "a"))
    assert [rig.node_of(name) for name in "xyz"] == ["n1", "n1", None]


def test_the_core_keeps_its_document_when_it_is_sent_an_invalid_one():
    rig = cluster(queue("a", max={"vcore": 1}))
    rig.configure("partitions: [{name: default, queuez: []}]")
    submit(rig, queued("x", "a"), queued("y", "a"))
    assert rig.decided == ["x"]
    assert any("queuez" in cause for response in rig.sync_responses for cause in response.refused)


def test_maxapplications_delays_new_applications_but_not_the_pods_of_running_ones():
    rig = cluster(queue("a", maxapplications=1))
    submit(rig, queued("x0", "a", app="x"), queued("y0", "a", app="y"), queued("x1", "a", app="x"))
    assert rig.decided == ["x0", "x1"]
    assert "queue root.a already runs its maximum of 1" in waits_for(rig, "y0")
    rig.delete("Pod", "x0")
    rig.delete("Pod", "x1")
    rig.apply(queued("x2", "a", app="x"))
    assert rig.decided[2:] == ["y0"]


def test_maxapplications_of_a_parent_counts_its_whole_subtree():
    rig = cluster(queue("p", queue("a", maxapplications=2), queue("b", maxapplications=2), maxapplications=2))
    submit(rig, queued("x", "p.a"), queued("y", "p.b"), queued("z", "p.b"))
    assert "queue root.p already" in waits_for(rig, "z")


def test_each_user_has_a_limit_of_their_own_over_the_subtree():
    limits = [limit(2, users=["ann", "bob"]), limit(1, users=["*"])]
    rig = cluster(queue("p", queue("a"), queue("b"), limits=limits))
    for user in ("ann", "bob", "cat", "dan"):
        submit(rig, *(queued(f"{user}{index}", f"p.{leaf}", user=user) for index, leaf in enumerate("aba")))
    assert rig.decided == ["ann0", "ann1", "bob0", "bob1", "cat0", "dan0"]
    assert "user cat in queue root.p" in waits_for(rig, "cat1")
    rig.delete("Pod", "cat0")
    assert rig.decided[6:] == ["cat1"]


def test_a_group_shares_one_limit_and_so_do_all_other_groups():
    rig = cluster(queue("a", limits=[limit(2, groups=["dev"]), limit(1, groups=["*"])]))
    members = {"ann": "dev", "bob": "dev", "cat": "dev", "dan": "ops", "eve": "art"}
    submit(rig, *(queued(user, "a", user=user, groups=["staff", group]) for user, group in members.items()))
    assert rig.decided == ["ann", "bob", "dan"]
    assert "group dev in queue root.a" in waits_for(rig, "cat")


def test_an_application_is_charged_to_the_one_group_that_is_limited_nearest_its_leaf():
    rig = cluster(queue("p", queue("a", limits=[limit(5, groups=["dev"])]), limits=[limit(1, groups=["ops"])]))
    submit(rig, queued("ann", "p.a", cpu=3, user="ann", groups=["ops", "dev"]))
    submit(rig, *(queued(user, "p.a", user=user, groups=["ops"]) for user in ("bob", "cat")))
    assert rig.decided == ["ann", "bob"]


def test_without_groups_a_user_is_in_the_group_of_their_name():
    rig = cluster(queue("a", limits=[limit(1, groups=["ann"])]))
    submit(rig, queued("x", "a", user="ann"), queued("y", "a", user="ann"))
    assert "group ann" in waits_for(rig, "y")


def test_a_limit_caps_the_applications_of_a_user():
    rig = cluster(queue("a"), limits=[limit(users=["*"], maxapplications=1)])
    submit(rig, queued("x", "a", user="ann"), queued("y", "a", user="ann"), queued("z", "a", user="bob"))
    assert rig.decided == ["x", "z"]


def test_a_new_limit_counts_what_already_runs():
    rig = cluster(queue("a"))
    rig.apply(queued("x", "a", user="ann", groups=["dev"]))
    rig.configure(document(queue("a", limits=[limit(1, groups=["dev"])])))
    rig.apply(queued("y", "a", user="bob", groups=["dev"]))
    assert rig.node_of("y") is None
    rig.configure(document(queue("a")))
    assert rig.node_of("y") == "n1"


def with_gpus(rig, *claims):
    rig.apply(manifests.gpu_class(), manifests.gpu_slice("n1", 8), *(manifests.gpu_claim(*each) for each in claims))
    return rig


@pytest.mark.parametrize(
    ("cap", "holder"),
    [({"max": {GPUS: 3}}, "queue root.a"), ({"limits": [{"users": ["*"], "maxresources": {GPUS: 3}}]}, "user nobody")],
)
def test_devices_count_against_quotas(cap, holder):
    rig = with_gpus(cluster(queue("a", **cap)), ("x", 2), ("y", 2))
    submit(rig, queued("x", "a", claims=["x"]), queued("y", "a", claims=["y"]), queued("plain", "a"))
    assert rig.decided == ["x", "plain"]
    assert holder in waits_for(rig, "y")
    rig.delete("Pod", "x")
    assert rig.node_of("y") == "n1"


def test_a_shared_claim_is_charged_once_until_its_last_user_leaves():
    rig = with_gpus(cluster(queue("a", max={GPUS: 2})), ("shared", 2))
    account = rig.core.partition.queues.by_path["root.a"].account
    submit(rig, queued("x", "a", claims=["shared"]), queued("y", "a", claims=["shared"]))
    assert rig.decided == ["x", "y"]
    for name in "xy":
        assert account.allocated[GPUS] == 2
        rig.delete("Pod", name)
    assert account.allocated == {}


def test_a_device_counts_toward_every_class_that_selects_it():
    rig = with_gpus(cluster(queue("a", max={"first.deviceclass.resource.k8s.io/devices": 1})), ("x", 7), ("y", 1))
    first_two = [{"cel": {"expression": f'device.attributes["{manifests.GPU_DRIVER}"].index < 2'}}]
    rig.apply(manifests.gpu_class("first", selectors=first_two))
    submit(rig, queued("x", "a", claims=["x"]), queued("y", "a", claims=["y"]))
    assert rig.decided == ["x"]
    assert "first.deviceclass" in waits_for(rig, "y")


def test_devices_count_in_the_fair_share():
    rig = Rig(document(queue("a", guaranteed={GPUS: 2}), queue("b", guaranteed={GPUS: 6})))
    names = [f"{path}{number}" for path in "ab" for number in range(8)]
    with_gpus(rig, *((name,) for name in names))
    rig.apply(*(queued(name, name[0], cpu="1m", claims=[name]) for name in names))
    rig.apply(manifests.node("n1"))
    assert "".join(sorted(name[0] for name in rig.decided)) == "aabbbbbb"


@pytest.mark.parametrize("cap", [{"max": {"vcore": 200}}, {"maxapplications": 1}])
@pytest.mark.parametrize("arrival", [{}, {"nodeName": "n1"}])
def test_a_pod_that_waited_for_a_node_waits_for_quota_once_others_have_spent_it(cap, arrival):
    rig = cluster(queue("a", **cap))
    submit(rig, queued("large", "a", cpu=200))
    assert rig.task("large").refusal.reason == "Unschedulable"
    submit(rig, queued("small", "a", **arrival))
    rig.advance(1)
    assert "queue root.a" in waits_for(rig, "large")
    rig.delete("Pod", "small")
    rig.advance(60)
    assert rig.task("large").refusal.reason == "Unschedulable"
