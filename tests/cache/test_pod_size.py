"""What a pod takes of its node, by the rules of Kubernetes 1.37."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shim.cache.pod_size import pod_size
from shim.kube.objects import Pod
from shim.sandbox import manifests
from tests.support.rig import Rig


def container(name="main", **requests):
    return {"name": name, "resources": {"requests": requests}}


def sidecar(name="sidecar", **requests):
    return container(name, **requests) | {"restartPolicy": "Always"}


def running(name, actual, allocated):
    return {"name": name, "resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}}


def size(*containers, status=None, **spec):
    manifest = {"metadata": {"name": "p"}, "spec": {"containers": containers, **spec}, "status": status or {}}
    amounts = dict(pod_size(msgspec.convert(manifest, Pod)))
    assert amounts.pop("pods") == 1
    return amounts


def test_a_pod_without_requests_takes_only_its_place():
    assert size(container(), container("other", cpu="0")) == {}


def test_containers_add_up_in_every_resource():
    needs = {"cpu": "0.25", "memory": "1Ki", "hugepages-2Mi": "2Mi", "ephemeral-storage": "1e3", "x.io/gpu": "1"}
    expected = {"vcore": 500, "memory": 2048, "hugepages-2Mi": 4 << 20, "ephemeral-storage": 2000, "x.io/gpu": 2}
    assert size(container(**needs), container("other", **needs)) == expected


def test_fractions_are_summed_before_they_are_rounded_up():
    half = container(cpu="500u", memory="500m")
    assert size(half, half, half) == {"vcore": 2, "memory": 2}


def test_large_amounts_stay_exact():
    assert size(container(memory=str(2**53)), container("other", memory="1")) == {"memory": 2**53 + 1}


def test_init_containers_raise_each_resource_on_its_own():
    starting = [container("a", cpu="3", memory="1"), container("b", cpu="2", memory="9")]
    assert size(container(cpu="1", memory="5"), initContainers=starting) == {"vcore": 3000, "memory": 9}


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 9))), st.lists(st.integers(0, 9), min_size=1))
def test_the_size_is_the_peak_of_the_pods_life(starting, main):
    staying, peak = 0, 0
    for stays, amount in starting:
        peak = max(peak, staying + amount)
        staying += amount * stays
    init = [(sidecar if stays else container)(memory=str(amount)) for stays, amount in starting]
    found = size(*(container(memory=str(amount)) for amount in main), initContainers=init)
    assert found.get("memory", 0) == max(peak, staying + sum(main))


def test_pod_level_requests_replace_only_what_they_name_and_overhead_comes_on_top():
    found = size(
        container(cpu="1", memory="5", **{"x.io/gpu": "1"}),
        resources={"requests": {"cpu": "4", "hugepages-2Mi": "2Mi", "x.io/gpu": "7"}},
        overhead={"cpu": "250m", "memory": "2"},
    )
    assert found == {"vcore": 4250, "memory": 7, "hugepages-2Mi": 2 << 20, "x.io/gpu": 1}


@pytest.mark.parametrize(
    ("wanted", "actual", "allocated", "pending", "expected"),
    [
        ("3", "1", "1", "", 3000),
        ("1", "3", "1", "", 3000),
        ("1", "2", "3", "", 3000),
        ("9", "1", "2", "Deferred", 9000),
        ("9", "1", "2", "Infeasible", 2000),
    ],
)
def test_a_resize_counts_the_largest_size_that_may_apply(wanted, actual, allocated, pending, expected):
    conditions = [{"type": "PodResizePending", "status": "True", "reason": pending}] if pending else []
    main = {"containerStatuses": [running("main", actual, allocated)], "conditions": conditions}
    helper = {"initContainerStatuses": [running("sidecar", actual, allocated)], "conditions": conditions}
    assert size(container(cpu=wanted), status=main) == {"vcore": expected}
    assert size(container(), initContainers=[sidecar(cpu=wanted)], status=helper) == {"vcore": expected}


def test_a_plain_init_container_can_be_resized_too():
    status = {"initContainerStatuses": [running("setup", "9", "9")]}
    assert size(container(), initContainers=[container("setup", cpu="1")], status=status) == {"vcore": 9000}


def test_moving_cpu_between_containers_takes_no_more():
    status = {"containerStatuses": [running("a", "3", "3"), running("b", "1", "1")]}
    assert size(container("a", cpu="1"), container("b", cpu="3"), status=status) == {"vcore": 4000}


@pytest.mark.parametrize(
    ("wanted", "actual", "allocated", "pending", "expected"),
    [("1", "4", "1", "", 4), ("1", "2", "3", "", 3), ("9", "1", "2", "Deferred", 9), ("9", "1", "2", "Infeasible", 2)],
)
def test_a_pod_level_resize_counts_the_largest_size_that_may_apply(wanted, actual, allocated, pending, expected):
    conditions = [{"type": "PodResizePending", "status": "True", "reason": pending}] if pending else []
    status = running("", actual, allocated) | {"conditions": conditions}
    found = size(container(), resources={"requests": {"cpu": wanted}}, overhead={"cpu": "1m"}, status=status)
    assert found == {"vcore": expected * 1000 + 1}


def test_what_devices_take_of_the_node_counts_in_both_spellings():
    footprint = {
        "containers": ["a", "b"],
        "mapping": [{"name": "cpu", "quantity": "2"}],
        "overhead": [{"name": "memory", "perPod": "10", "perContainer": "3"}],
    }
    extras = [{"requests": {"cpu": "2", "memory": "16"}}]
    extras += [{"containerName": name, "requests": {"memory": "3"}} for name in "ab"]
    for status in ({"nodeAllocatableResourceClaimStatuses": [footprint]}, {"extraNodeAllocatableResources": extras}):
        containers = container("a", cpu="1"), container("b")
        assert size(*containers, status=status, nodeName="n1") == {"vcore": 3000, "memory": 16}
        assert size(*containers, status=status) == {"vcore": 1000}


def test_a_pod_too_large_for_the_wire_waits_and_stops_no_other():
    rig = Rig()
    giant = container(cpu="9e18", memory="7Ei")
    rig.apply(manifests.node("n1"), manifests.pod("giant", containers=[giant, giant]), manifests.pod("small"))
    assert "insufficient" in rig.reason("giant")
    assert rig.node_of("small") == "n1"
