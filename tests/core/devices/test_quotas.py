"""Devices charged to queues."""

import itertools

import pytest

from shim.model.devices import CHARGES_ANNOTATION, IMPLICIT_RESOURCE_PREFIX
from shim.model.resources import DEVICES_SUFFIX
from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice, node, pod
from tests.support import preemption
from tests.support.devices import (
    allocated,
    carry_out,
    claim,
    cluster,
    device_class,
    gpus,
    granted,
    has,
    job,
    pool,
    results,
    shareable,
    want,
)
from tests.support.queues import document, queue
from tests.support.rig import Rig

GPU, H100 = "gpu" + DEVICES_SUFFIX, "h100" + DEVICES_SUFFIX
GPU_MEMORY, EXTENDED = "gpu.deviceclass.resource.k8s.io/memory", "nvidia.com/gpu"
QUEUES = f"""
partitions:
- name: default
  placementrules: [{{name: provided}}]
  queues:
  - name: root
    submitacl: '*'
    queues:
    - {{name: frugal, resources: {{max: {{{GPU}: 3, {H100}: 1}}}}}}
    - {{name: free}}
"""
FRUGAL = {"applicationId": "frugal", "queue": "root.frugal"}
FREE = {"applicationId": "free", "queue": "root.free"}
INVENTORY = gpus(3, "h", model="h100") + gpus(1, "a", model="a100", memory="80Gi")


@pytest.fixture
def rig():
    rig = Rig(QUEUES)
    rig.apply(*cluster(n1=INVENTORY), device_class("h100", has("model", "h100")))
    return rig


def charged(rig, app):
    allocated = rig.core.partition.apps.active[app].allocated
    return allocated.get(GPU, 0), allocated.get(H100, 0)


def waits_for_quota(rig, name):
    return rig.task(name).refusal.reason == "SchedulingSkipped"


def test_devices_are_chosen_within_the_quota_of_every_class(rig):
    rig.apply(*job("p", want(2), labels=FRUGAL), *job("late", labels=FRUGAL))
    assert (granted(rig, "p"), charged(rig, "frugal")) == (["h0", "a0"], (2, 1))
    assert waits_for_quota(rig, "late")
    assert f"root.frugal has too little left of its maximum of 1 {H100}" in rig.reason("late")


def test_a_pod_that_waits_for_quota_takes_another_device_when_one_is_freed(rig):
    rig.apply(*job("other", want(1, has("model", "a100")), labels=FREE), *job("p", labels=FRUGAL))
    rig.apply(*job("late", labels=FRUGAL))
    rig.delete("Pod", "other")
    assert granted(rig, "late") == ["a0"]


def test_a_later_alternative_is_taken_to_stay_within_quota(rig):
    rig.apply(*job("p", [want(2, of="h100"), want(1, has("model", "a100"))], labels=FRUGAL))
    assert results(rig, "p")[0]["request"] == "r0/a1"


def test_quota_is_the_reason_even_when_no_node_has_the_devices(rig):
    rig.apply(*job("over", want(9), labels=FRUGAL), *job("none", want(1, "false"), labels=FRUGAL))
    assert (waits_for_quota(rig, "over"), waits_for_quota(rig, "none")) == (True, False)


def test_a_shared_claim_is_charged_once_and_to_the_oldest_user_left(rig):
    rig.apply(claim("c", want(of="h100")), pod("a", claims=["c"], labels=FREE))
    rig.apply(pod("b", claims=["c"], labels=FRUGAL), pod("c", claims=["c"], labels=FRUGAL))
    assert (charged(rig, "free"), charged(rig, "frugal")) == ((1, 1), (0, 0))
    rig.delete("Pod", "a")
    assert (charged(rig, "free"), charged(rig, "frugal")) == ((0, 0), (1, 1))
    rig.delete("Pod", "b")
    rig.delete("Pod", "c")
    assert charged(rig, "frugal") == (0, 0)


def test_an_allocated_claim_that_nobody_pays_for_must_fit_the_quota(rig):
    rig.apply(allocated(claim("c", want(2)), "n1", "h0", "h1"), pod("p", claims=["c"], labels=FRUGAL))
    assert waits_for_quota(rig, "p")


def test_a_pod_joins_a_shared_claim_only_if_its_queue_could_be_left_with_it(rig):
    rig.apply(claim("c", want(2, of="h100")), pod("payer", claims=["c"], labels=FREE))
    rig.apply(pod("joiner", claims=["c"], labels=FRUGAL))
    assert f"root.frugal has too little left of its maximum of 1 {H100}" in rig.reason("joiner")


def test_a_joined_claim_keeps_its_place_in_the_quota_until_the_joiner_goes(rig):
    rig.apply(claim("c", want(of="h100")), pod("payer", claims=["c"], labels=FREE))
    rig.apply(pod("joiner", claims=["c"], labels=FRUGAL), *job("own", want(of="h100"), labels=FRUGAL))
    assert (rig.node_of("joiner"), waits_for_quota(rig, "own")) == ("n1", True)
    rig.delete("Pod", "joiner")
    assert rig.node_of("own") == "n1"


def test_a_shared_claim_counts_once_in_the_parent_of_its_users_queues():
    rig = Rig(document(queue("p", queue("a"), queue("b"), max={GPU: 3})))
    a, b = ({"applicationId": name, "queue": f"root.p.{name}"} for name in "ab")
    rig.apply(
        *cluster(n1=INVENTORY), claim("c", want(2)), pod("a", claims=["c"], labels=a), pod("b", claims=["c"], labels=b)
    )
    rig.apply(*job("third", labels=b), *job("fourth", labels=b))
    assert [rig.node_of(name) for name in ("a", "b", "third", "fourth")] == ["n1", "n1", "n1", None]


@pytest.mark.parametrize("ways", list(itertools.permutations(("claim", "name", "class"))), ids="-".join)
@pytest.mark.parametrize("device_plugin", [0, 1])
def test_a_max_on_an_extended_resource_counts_each_gpu_once_however_it_is_asked_for(ways, device_plugin):
    rig = Rig(document(queue("frugal", max={EXTENDED: 2})))
    rig.apply(*cluster(n1=INVENTORY), device_class(extendedResourceName=EXTENDED))
    rig.apply(node("plugin", resources={EXTENDED: str(device_plugin)}))
    for way in ways:
        resources = {EXTENDED if way == "name" else IMPLICIT_RESOURCE_PREFIX + "gpu": "1"}
        rig.apply(*(job(way, labels=FRUGAL) if way == "claim" else [pod(way, resources=resources, labels=FRUGAL)]))
    assert [rig.node_of(way) is not None for way in ways] == [True, True, False]
    assert f"its maximum of 2 {EXTENDED}" in rig.reason(ways[2])
    assert rig.core.partition.apps.active["frugal"].allocated[EXTENDED] == 2
    rig.delete("Pod", ways[0])
    assert rig.node_of(ways[2])


def test_claims_count_toward_an_extended_resource_for_as_long_as_their_class_names_it(rig):
    rig.apply(*job("p", want(2), labels=FREE), device_class(extendedResourceName=EXTENDED))
    app = rig.core.partition.apps.active["free"]
    assert app.allocated[EXTENDED] == 2
    rig.apply(device_class())
    assert EXTENDED not in app.allocated


def test_a_quota_on_device_memory_tells_small_partitions_and_shares_from_large_ones():
    rig = Rig(document(queue("frugal", max={GPU_MEMORY: "25Gi"})))
    listed = [*gpus(2, "small", memory="10Gi"), *gpus(1, "large", memory="40Gi"), shareable("shared", "80Gi")]
    rig.apply(*cluster(n1=listed), *job("large", want(memory="30Gi"), labels=FRUGAL), *job("p", want(2), labels=FRUGAL))
    rig.apply(*job("share", want(memory="5Gi"), labels=FRUGAL))
    assert f"its maximum of 25Gi {GPU_MEMORY}" in rig.reason("large")
    assert (granted(rig, "p"), granted(rig, "share")) == (["small0", "small1"], ["shared"])
    charges = {ask.name: ask.device_charge for ask in rig.core.partition.asks.values() if ask.node}
    assert charges == {"p": {GPU: 2, GPU_MEMORY: 20 << 30}, "share": {GPU: 1, GPU_MEMORY: 5 << 30}}


def test_admin_access_is_free_and_each_share_counts_as_a_device(rig):
    rig.apply(*job("admin", want("all", adminAccess=True), labels=FRUGAL))
    assert (len(granted(rig, "admin")), charged(rig, "frugal")) == (4, (0, 0))
    rig.apply(pool("n1", [shareable("s", "10", model="a100")]))
    rig.apply(*job("p", want(memory="1"), want(memory="1"), labels=FRUGAL))
    assert charged(rig, "frugal") == (2, 0)


def test_charges_follow_classes_and_outlast_a_slice_and_a_restart(rig):
    rig.apply(*job("p", labels=FRUGAL))
    carry_out(rig, "p")
    rig.restart_core()
    assert charged(rig, "frugal") == (1, 1)
    rig.apply(device_class("h100", "false"))
    assert charged(rig, "frugal") == (1, 0)
    rig.apply(device_class("h100"))
    rig.delete("ResourceSlice", "n1")
    assert charged(rig, "frugal") == (1, 1)
    rig.restart_core()
    assert charged(rig, "frugal") == (1, 1)


@pytest.mark.parametrize("edit", [(":1,", ":-9,"), ("version", "v"), ("{", "[" * 9999), ("h100.", "")], ids=range(4))
def test_an_edit_of_the_stored_charges_cannot_lower_that_of_the_requested_class(rig, edit):
    rig.apply(*job("p", labels=FRUGAL))
    carry_out(rig, "p")
    (stored,) = (each for (kind, _), each in rig.manifests.items() if kind == "ResourceClaim")
    annotations = stored["metadata"]["annotations"]
    annotations[CHARGES_ANNOTATION] = annotations[CHARGES_ANNOTATION].replace(*edit)
    rig.apply(stored)
    rig.delete("ResourceSlice", "n1")
    rig.restart_core()
    assert charged(rig, "frugal") == (1, 0)


def test_an_edit_of_the_stored_charges_cannot_make_a_device_count_as_many(rig):
    rig.apply(*job("p", labels=FRUGAL))
    carry_out(rig, "p")
    (stored,) = (each for (kind, _), each in rig.manifests.items() if kind == "ResourceClaim")
    annotations = stored["metadata"]["annotations"]
    annotations[CHARGES_ANNOTATION] = annotations[CHARGES_ANNOTATION].replace('/devices":1', f'/devices":{2**63 - 1}')
    rig.apply(stored)
    rig.delete("ResourceSlice", "n1")
    rig.restart_core()
    assert charged(rig, "frugal") == (1, 1)


def test_capacity_and_the_least_charge_count_every_covering_class(rig):
    rig.apply(*job("sure", want(5, of="h100"), labels=FREE), *job("either", [want(6, of="h100"), want(5)], labels=FREE))
    partition = rig.core.partition
    least = {ask.name: partition.framework.devices.least_charge(ask) for ask in partition.asks.values()}
    assert least == {"sure": {GPU: 5, H100: 5}, "either": {GPU: 5}}
    assert partition.framework.devices.capacity() == {GPU: 4, H100: 3, GPU_MEMORY: 80 << 30}


def test_devices_are_chosen_within_the_tightest_quota_on_the_path():
    rig = Rig(document(queue("p", queue("a", max={H100: 1}), max={H100: 3})))
    rig.apply(*cluster(n1=INVENTORY), device_class("h100", has("model", "h100")))
    rig.apply(*job("p", want(2), labels={"applicationId": "p", "queue": "root.p.a"}))
    assert granted(rig, "p") == ["h0", "a0"]


def test_devices_are_chosen_within_what_an_unpaid_claim_leaves_of_the_quota(rig):
    rig.apply(allocated(claim("old"), "n1", "h0"), claim("new"), pod("p", claims=["old", "new"], labels=FRUGAL))
    assert granted(rig, "p") == ["h0", "a0"]


def test_a_charge_that_passes_to_a_leaving_pod_counts_as_leaving(rig):
    rig.apply(claim("c", want(of="h100")), pod("a", claims=["c"], labels=FREE))
    rig.apply(pod("b", claims=["c"], labels=FRUGAL))
    carry_out(rig, "a")
    carry_out(rig, "b")
    leaver = rig.get("Pod", "b")
    leaver["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    rig.apply(leaver)
    frugal = rig.core.partition.queues.by_path["root.frugal"]
    rig.delete("Pod", "a")
    assert frugal.leaving[H100] == 1
    rig.delete("Pod", "b")
    assert frugal.leaving == {}


def test_a_node_counts_all_that_it_reaches_whatever_is_in_use(rig):
    rig.apply(*job("p", labels=FREE), pool("fabric", gpus(2, model="h100"), allNodes=True))
    partition = rig.core.partition
    assert partition.framework.devices.counts(partition.nodes.by_name["n1"]) == {GPU: 6, H100: 5, GPU_MEMORY: 80 << 30}
    rig.apply(pool("fabric", [shareable("s", "10", model="a100")], allNodes=True))
    assert partition.framework.devices.counts(partition.nodes.by_name["n1"])[GPU] > 1000


@pytest.mark.parametrize(
    ("resource", "each"), [(EXTENDED, 1), (preemption.GPUS.replace("/devices", "/memory"), 80 << 30)]
)
def test_a_guarantee_on_an_extended_resource_or_on_memory_wins_and_keeps_claimed_gpus(resource, each):
    queues = [preemption.queue(name, guaranteed={resource: count * each}) for name, count in (("a", 1), ("b", 2))]
    arena = preemption.Arena(*queues, nodes=[16])
    arena.apply(gpu_class(extendedResourceName=EXTENDED), gpu_slice("n1", 3))

    def claiming(leaf, count):
        names = [f"{leaf}{number}" for number in range(count)]
        return [*map(gpu_claim, names), *(preemption.pod(name, leaf, claims=[name]) for name in names)]

    arena.run(*claiming("a", 3))
    assert len(arena.contend(*claiming("b", 3))) == 2
