"""What devices need of their node and its kubelet: extended resources, declared features, and its CPU and memory."""

from collections import Counter

import pytest

from shim.model.devices import DISABLED_FEATURE, EXTENDED_RESOURCE_FEATURE, IMPLICIT_RESOURCE_PREFIX
from shim.model.meta import KubeObject, Metadata
from shim.sandbox.manifests import node, pod
from tests.support.devices import cluster, device_class, gpus, job, pool, results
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
