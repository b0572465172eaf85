"""Pods whose Node object is gone may still run, so they count against their queue until they are gone too."""

import pytest

from shim.sandbox import manifests
from tests.support import devices
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig

GPUS = "gpu.deviceclass.resource.k8s.io/devices"


@pytest.mark.parametrize("quota", [{"vcore": 1}, {GPUS: 1}])
def test_a_pod_counts_while_its_node_goes_and_comes_and_the_core_restarts(quota):
    rig = Rig(document(queue("a", max=quota)))
    old = queued("old", "a", claims=["old"], nodeName="n1")
    rig.apply(*devices.cluster(n1=devices.gpus(1), n2=devices.gpus(1)))
    rig.apply(devices.allocated(devices.claim("old"), "n1", "g0"), old)
    rig.apply(devices.claim("new"), queued("new", "a", claims=["new"]))

    for change in (
        lambda: rig.delete("Node", "n1"),
        lambda: rig.delete("ResourceSlice", "n1"),
        rig.restart_core,
        lambda: rig.apply(manifests.node("n1")),
        lambda: rig.delete("Node", "n1"),
    ):
        change()
        assert "queue root.a" in rig.reason("new")
    assert rig.decided == []

    rig.delete("Pod", "old")
    assert rig.node_of("new") == "n2"


def test_a_pod_that_ends_just_as_its_node_returns_frees_its_quota():
    rig = Rig(document(queue("a", max={"vcore": 1})))
    rig.apply(queued("old", "a", nodeName="n1"), queued("new", "a"))
    rig.watch(manifests.node("n1"))
    for request in rig.cache.differences():
        rig.core.receive(request, rig.now)
    for response in rig.core.take():
        rig.cache.receive(response)
    rig.delete("Pod", "old")
    assert rig.node_of("new") == "n1"
