"""The life of a claim, with the real scheduler and Kubernetes' own claim controller."""

import pytest

from shim.model.devices import CLAIM_FINALIZER
from shim.sandbox import manifests
from shim.sandbox.manifests import gpu_claim, pod
from tests.support.claims import (
    ATTACH_FAILED,
    ATTACHED,
    BINDING_CONDITIONS,
    EXTENDED_RESOURCE,
    UNTOUCHED,
    allocated_claim,
    allocation,
    claim_in_status,
    extended_claim,
    is_claim_status_cleared,
    report,
    state,
)
from tests.support.proxy import ALWAYS

N1_SLICE = f"n1-{manifests.GPU_DRIVER}"


@pytest.fixture(autouse=True)
def gpu_class(cluster):
    cluster.create(manifests.gpu_class(extendedResourceName=EXTENDED_RESOURCE))


def add_node(cluster, name, gpus, device=None, **spec):
    published = manifests.gpu_slice(name, gpus)
    published["spec"]["devices"] = [each | (device or {}) for each in published["spec"]["devices"]]
    cluster.create(manifests.node(name, **spec))
    cluster.create(published)


def add_claiming_pod(cluster, name):
    cluster.create(gpu_claim(name))
    cluster.create(pod(name, claims=[name]))


def wait_state(cluster, claim, expected):
    cluster.eventually(lambda: state(cluster, claim) == expected, describe=lambda: state(cluster, claim))


def test_a_device_passes_from_a_shared_claim_to_a_template_to_an_extended_resource(cluster, ykshim):
    add_node(cluster, "n1", gpus=1)
    cluster.create(gpu_claim("shared"))
    sharers = [f"sharer-{index}" for index in range(5)]
    for name in sharers:
        cluster.create(pod(name, claims=["shared"]))
    ykshim()
    assert {cluster.wait_bound(name) for name in sharers} == {"n1"}
    assert state(cluster, "shared") == (["n1/gpu-0"], sharers, True)

    cluster.create(
        {"kind": "ResourceClaimTemplate", "metadata": {"name": "t"}, "spec": {"spec": gpu_claim("")["spec"]}}
    )
    cluster.create(pod("templated", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}]))
    cluster.wait_pending("templated")
    for name in sharers:
        cluster.delete("Pod", name, grace_seconds=0)
    cluster.wait_bound("templated")
    wait_state(cluster, "shared", UNTOUCHED)

    cluster.create(pod("extended", resources={EXTENDED_RESOURCE: "1"}))
    cluster.wait_pending("extended")
    cluster.delete("Pod", "templated", grace_seconds=0)
    cluster.wait_bound("extended")
    assert state(cluster, claim_in_status(cluster, "extended")) == (["n1/gpu-0"], ["extended"], True)

    add_claiming_pod(cluster, "last")
    cluster.wait_pending("last")
    cluster.delete("Pod", "extended", grace_seconds=0)
    assert cluster.wait_bound("last") == "n1"


def test_a_finished_pod_gives_back_its_extended_resource_even_while_the_scheduler_is_down(cluster, ykshim):
    add_node(cluster, "n1", gpus=1)
    cluster.create(pod("first", resources={EXTENDED_RESOURCE: "1"}))
    scheduler = ykshim()
    cluster.wait_phase("first", "Running")
    cluster.create(pod("second", resources={EXTENDED_RESOURCE: "1"}))
    cluster.patch_status("Pod", "first", {"phase": "Succeeded"})
    cluster.wait_phase("second", "Running")

    scheduler.kill()
    cluster.patch_status("Pod", "second", {"phase": "Failed"})
    cluster.create(pod("third", resources={EXTENDED_RESOURCE: "1"}))
    ykshim()
    assert cluster.wait_bound("third") == "n1"


def test_pods_whose_second_claim_or_bind_is_refused_leak_nothing(cluster, proxy, ykshim):
    add_node(cluster, "n1", gpus=4)
    proxy.answer("PATCH .*/resourceclaims/second/status", 403, times=ALWAYS)
    proxy.answer("POST .*/pods/unbindable/binding", 403, times=ALWAYS)
    for name in ("first", "second", "third"):
        cluster.create(gpu_claim(name))
    cluster.create(pod("two-claims", claims=["first", "second"]))
    cluster.create(pod("unbindable", claims=["third"], resources={EXTENDED_RESOURCE: "1"}))
    ykshim(kubeconfig=proxy.kubeconfig)
    cluster.wait_pending("two-claims", "injected fault")
    cluster.wait_pending("unbindable", "injected fault")

    cluster.create(gpu_claim("all", 4))
    cluster.create(pod("wants-all", claims=["all"]))
    cluster.wait_bound("wants-all")
    assert [state(cluster, name) for name in ("first", "second", "third")] == [UNTOUCHED] * 3
    assert len(cluster.list("ResourceClaim")) == 4
    assert is_claim_status_cleared(cluster, "unbindable")


def test_a_restart_completes_or_undoes_half_written_claims(cluster, ykshim):
    add_node(cluster, "n1", gpus=5)
    add_node(cluster, "cordoned", gpus=2, unschedulable=True)
    protected = gpu_claim("protected")
    protected["metadata"]["finalizers"] = [CLAIM_FINALIZER]
    cluster.create(protected)
    cluster.create(pod("protected", claims=["protected"]))
    reserver = cluster.create(pod("reserved", claims=["reserved"]))
    cluster.create(allocated_claim("reserved", allocation("gpu-3"), reserver))
    sharers = [cluster.create(pod(name, claims=["shared"])) for name in ("sharer-0", "sharer-1")]
    cluster.create(allocated_claim("shared", allocation("gpu-0", node="cordoned"), *sharers))
    cluster.create(pod("stranded", claims=["stranded"]))
    cluster.create(allocated_claim("stranded", allocation("gpu-1", node="cordoned")))
    owner = cluster.create(pod("extended", resources={EXTENDED_RESOURCE: "1"}))
    cluster.create(extended_claim("abandoned", allocation("gpu-0"), owner))

    ykshim()
    assert {cluster.wait_bound(each) for each in cluster.list("Pod")} == {"n1"}
    assert state(cluster, "reserved") == (["n1/gpu-3"], ["reserved"], True)
    held = [state(cluster, claim["metadata"]["name"])[0] for claim in cluster.list("ResourceClaim")]
    assert sorted(held) == [[f"n1/gpu-{index}"] for index in range(5)]


def test_a_device_that_another_scheduler_takes_meanwhile_is_given_up(cluster, proxy, ykshim):
    add_node(cluster, "n1", gpus=1)
    stalled = proxy.stall("PATCH .*/resourceclaims/ours/status")
    add_claiming_pod(cluster, "ours")
    ykshim(kubeconfig=proxy.kubeconfig)
    cluster.eventually(lambda: stalled.hits)
    cluster.create(allocated_claim("theirs", allocation("gpu-0")))
    # One watch carries both claims, so once this pod is bound the scheduler has seen the other.
    cluster.create(allocated_claim("marker", allocation()))
    cluster.wait_bound(cluster.create(pod("marker", claims=["marker"])))
    proxy.heal()
    cluster.wait_pending("ours")
    wait_state(cluster, "ours", UNTOUCHED)
    add_node(cluster, "n2", gpus=1)
    assert cluster.wait_bound("ours") == "n2"


def test_a_pod_is_bound_only_once_its_device_is_attached(cluster, ykshim):
    add_node(cluster, "n1", gpus=1, device=BINDING_CONDITIONS)
    add_claiming_pod(cluster, "p")
    ykshim()
    wait_state(cluster, "p", (["n1/gpu-0"], ["p"], True))
    report(cluster, "p", ATTACH_FAILED, "no free port")
    cluster.wait_pending("p", "no free port")
    wait_state(cluster, "p", (["n1/gpu-0"], ["p"], True))
    assert cluster.node_of("p") is None
    report(cluster, "p", ATTACHED)
    assert cluster.wait_bound("p") == "n1"


def test_a_device_that_is_never_attached_times_out(cluster, ykshim):
    add_node(cluster, "n1", gpus=1, device=BINDING_CONDITIONS)
    add_claiming_pod(cluster, "p")
    ykshim("--device-binding-timeout", "0.1")
    cluster.wait_pending("p", f"in vain for device gpu-0 of claim p to report {ATTACHED}")
    cluster.delete("ResourceSlice", N1_SLICE)
    add_node(cluster, "n2", gpus=1)
    assert cluster.wait_bound("p") == "n2"


def test_devices_that_are_tainted_or_leave_their_slice_while_allocated(cluster, ykshim):
    add_node(cluster, "n1", gpus=2)
    taint = {"deviceSelector": {"device": "gpu-0"}, "taint": {"key": "example.com/broken", "effect": "NoSchedule"}}
    cluster.create({"kind": "DeviceTaintRule", "metadata": {"name": "broken"}, "spec": taint})
    add_claiming_pod(cluster, "first")
    ykshim()
    cluster.wait_bound("first")
    assert state(cluster, "first")[0] == ["n1/gpu-1"]

    both = cluster.get("ResourceSlice", N1_SLICE)["spec"]["devices"]
    for devices in (both[:1], both):
        cluster.patch("ResourceSlice", N1_SLICE, {"spec": {"devices": devices}})
    add_claiming_pod(cluster, "second")
    cluster.wait_pending("second")
    cluster.delete("DeviceTaintRule", "broken")
    cluster.wait_bound("second")
    assert state(cluster, "second")[0] == ["n1/gpu-0"]
