"""What devices need of their node and its kubelet: extended resources, declared features, and its CPU and memory."""

from collections import Counter

import pytest

from shim.model.devices import (
    DISABLED_FEATURE,
    EXTENDED_RESOURCE_FEATURE,
    IMPLICIT_RESOURCE_PREFIX,
    SEVERAL_MAPPINGS_FEATURE,
)
from shim.model.meta import KubeObject, Metadata
from shim.sandbox.manifests import node, pod
from tests.support.devices import carry_out, claim, cluster, device, device_class, gpus, job, pool, results, want
from tests.support.queues import document, queue
from tests.support.rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    rig.apply(*cluster(n1=gpus(1)))
    return rig


@pytest.mark.parametrize(
    ("inits", "mains", "total", "init_devices"),
    [
        ([1], [1], 1, [1]),
        ([3, 4], [1, 1], 4, [4, 4]),
        ([1], [2, 2], 4, [2]),
        ([-1, 2], [1], 3, [1, 2]),
        ([2], [0], 2, [2]),
    ],
)
def test_init_containers_use_the_devices_of_the_containers_after_them(rig, inits, mains, total, init_devices):
    """A negative count stands for a sidecar."""

    def containers(prefix, counts):
        return [
            {"name": f"{prefix}{at}", "resources": {"requests": {"example.com/gpu": str(abs(count))}}}
            | ({"restartPolicy": "Always"} if count < 0 else {})
            for at, count in enumerate(counts)
        ]

    rig.apply(device_class(extendedResourceName="example.com/gpu"), pool("n1", gpus(total)))
    rig.apply(pod("p", initContainers=containers("init", inits), containers=containers("main", mains)))
    extended = rig.grants("p")["devices"]["extended"]
    of_request = Counter(result["request"] for result in extended["allocation"]["devices"]["results"])
    of_container = Counter()
    for mapping in extended["requestMappings"]:
        of_container[mapping["containerName"]] += of_request[mapping["requestName"]]
    assert of_request.total() == total
    assert [of_container[f"init{at}"] for at in range(len(inits))] == init_devices
    assert [of_container[f"main{at}"] for at in range(len(mains))] == mains


def test_an_init_container_gets_one_request_where_the_server_allows_no_more(rig):
    def container(name, count):
        return {"name": name, "resources": {"requests": {"example.com/gpu": str(count)}}}

    rig.cache.mirror.watched(DISABLED_FEATURE, SEVERAL_MAPPINGS_FEATURE, KubeObject(Metadata(SEVERAL_MAPPINGS_FEATURE)))
    rig.apply(device_class(extendedResourceName="example.com/gpu"), pool("n1", gpus(6)))
    inits, mains = [container("two", 2), container("three", 3)], [container("a", 1), container("b", 2)]
    rig.apply(pod("p", initContainers=inits, containers=mains))
    mappings = rig.grants("p")["devices"]["extended"]["requestMappings"]
    assert [each["requestName"].split("-")[1] for each in mappings] == ["3", "1", "2", "3"]


def test_no_class_serves_an_extended_resource_while_the_server_has_the_feature_off(rig):
    resource, marker = IMPLICIT_RESOURCE_PREFIX + "gpu", KubeObject(Metadata(EXTENDED_RESOURCE_FEATURE))
    rig.cache.mirror.watched(DISABLED_FEATURE, EXTENDED_RESOURCE_FEATURE, marker)
    rig.apply(pod("p", resources={resource: "1"}))
    assert f"insufficient {resource}" in rig.reason("p")
    rig.cache.mirror.watched(DISABLED_FEATURE, EXTENDED_RESOURCE_FEATURE, None)
    rig.apply()
    assert rig.node_of("p") == "n1"


def test_a_pod_whose_status_names_a_claim_keeps_off_device_plugins(rig):
    wanted = {"example.com/gpu": "1"}
    rig.apply(device_class(extendedResourceName="example.com/gpu"), node("plugin", resources=wanted), *job("holder"))
    rig.apply(pod("p", resources=wanted) | {"status": {"extendedResourceClaimStatus": {"resourceClaimName": "gone"}}})
    assert "the pod's status already names a claim" in rig.reason("p")
    rig.delete("Pod", "holder")
    assert rig.node_of("p") == "n1"


def test_devices_that_skip_node_operations_need_a_node_that_declares_it(rig):
    declaring = node("n2")
    declaring["status"]["declaredFeatures"] = ["DRAOptionalNodeOperations"]
    rig.apply(node("n2"), pool("n1", gpus(1), allNodes=True, skipNodeOperations=["*"]), *job("p"))
    assert "need the node feature DRAOptionalNodeOperations" in rig.reason("p")
    rig.apply(declaring, pod("sharer", claims=["p"], nodeSelector={"kubernetes.io/hostname": "n1"}))
    assert (rig.node_of("p"), results(rig, "p")[0]["skipNodeOperations"]) == ("n2", ["*"])
    assert "need the node feature DRAOptionalNodeOperations" in rig.reason("sharer")


CORES = {"cpu": {"mapping": {"capacityKey": "memory", "capacityMultiplier": "500m"}}}
DRIVER_MEMORY = {"memory": {"overhead": {"perPod": "1Gi", "perContainer": "2Gi"}}}


def used(rig, resource):
    return rig.core.partition.nodes.by_name["n1"].used.get(resource, 0)


@pytest.fixture
def cores(rig):
    """Of four CPUs, half a one for each unit of the device's capacity."""
    fields = {"allowMultipleAllocations": True, "nodeAllocatableResources": CORES}
    rig.apply(node("n1", cpu=4), pool("n1", [device("cores", memory="100", fields=fields)]))


@pytest.mark.usefixtures("cores")
def test_a_device_that_is_cpu_of_the_node_must_fit_and_then_takes_it(rig):
    rig.apply(*job("a", want(memory="4"), cpu=1), *job("b", want(memory="1"), cpu=1), pod("plain", cpu=2))
    assert (rig.node_of("a"), used(rig, "vcore")) == ("n1", 3000)
    assert "insufficient cpu for the pod and its devices" in rig.reason("b")
    assert rig.node_of("plain") is None
    rig.delete("Pod", "a")
    assert (rig.node_of("b"), rig.node_of("plain"), used(rig, "vcore")) == ("n1", "n1", 3500)


@pytest.mark.usefixtures("cores")
def test_from_1_38_its_node_must_declare_that_it_knows_of_such_devices(rig):
    def upgraded(name):
        manifest = node(name, cpu=4)
        manifest["status"]["declaredFeatures"] = ["DRAExtraNodeAllocatableResources"]
        return manifest

    rig.apply(upgraded("n2"), *job("a", want(memory="4"), cpu=1))
    assert "not declaring the feature DRAExtraNodeAllocatableResources" in rig.reason("a")
    rig.apply(upgraded("n1"))
    assert rig.node_of("a") == "n1"


@pytest.mark.usefixtures("cores")
def test_it_counts_once_when_the_bound_pod_shows_it_and_its_claim_cannot_be_shared(rig):
    rig.apply(*job("a", want(memory="4"), cpu=1))
    recorded = [{"resourceClaimName": "a", "mapping": [{"name": "cpu", "quantity": "2"}]}]
    rig.apply(rig.get("Pod", "a") | {"status": {"nodeAllocatableResourceClaimStatuses": recorded}})
    assert used(rig, "vcore") == 3000
    carry_out(rig, "a")
    assert used(rig, "vcore") == rig.core.partition.queues.root.account.allocated["vcore"] == 3000
    rig.apply(pod("b", claims=["a"], cpu=0))
    assert "which pods cannot share" in rig.reason("b")


@pytest.mark.usefixtures("cores")
def test_a_pod_level_request_must_cover_it(rig):
    for name, units in (("covered", "2"), ("short", "3")):
        made, manifest = job(name, want(memory=units), cpu=1)
        manifest["spec"]["resources"] = {"requests": {"cpu": "2"}}
        rig.apply(made, manifest)
    assert (rig.node_of("covered"), used(rig, "vcore")) == ("n1", 2000)
    assert "too small a pod-level request of cpu" in rig.reason("short")


def test_overhead_counts_for_each_pod_and_container_and_against_quotas():
    rig, labels = Rig(document(queue("a", max={"memory": "9Gi"}))), {"queue": "root.a"}
    rig.apply(*cluster(n1=gpus(1, fields={"nodeAllocatableResources": DRIVER_MEMORY})), claim("c"))
    for name, count in (("two", 2), ("one", 1), ("over", 1)):
        containers = [{"name": f"c{at}", "resources": {"claims": [{"name": "c"}]}} for at in range(count)]
        rig.apply(pod(name, claims=["c"], labels=labels, containers=containers))
    assert used(rig, "memory") == (5 + 3) << 30
    assert "its maximum of 9Gi memory" in rig.reason("over")
