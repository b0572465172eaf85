"""A quota on a resource that nothing offers is named, with what was probably meant."""

import pytest

from shim.sandbox import manifests
from tests.support import devices
from tests.support.insight import plan
from tests.support.queues import document, queue
from tests.support.rig import Rig

BY_CLAIM = "gpu.nvidia.com.deviceclass.resource.k8s.io/devices"


def cluster(queues=""):
    rig = Rig(queues)
    rig.apply(manifests.node("n1", resources={"amd.com/gpu": "8"}))
    rig.apply(devices.device_class("gpu.nvidia.com", extendedResourceName="nvidia.com/gpu"))
    return rig


@pytest.mark.parametrize("kind", ["max", "guaranteed"])
@pytest.mark.parametrize(
    ("name", "meant"),
    [("nvidia.com/gpus", "nvidia.com/gpu"), ("gpu.nvidia.com", BY_CLAIM), ("cpu", "vcore"), (BY_CLAIM[:-1], BY_CLAIM)],
)
def test_the_likely_name_is_given(kind, name, meant):
    (mistake,) = cluster(document(queue("a", **{kind: {name: 1}}))).cache.unoffered_quotas()
    assert f"{name!r} of queue root.a" in mistake
    assert mistake.endswith(f"did you mean {meant!r}?")


def test_what_a_node_or_a_class_offers_is_no_mistake():
    quota = dict.fromkeys(("vcore", "pods", "amd.com/gpu", "nvidia.com/gpu", BY_CLAIM), 1)
    quota |= {BY_CLAIM.replace("/devices", capacity): "1Gi" for capacity in ("/memory", "/bandwidth")}
    assert cluster(document(queue("a", max=quota))).cache.unoffered_quotas() == []


def test_a_namespace_quota_counts_until_a_node_offers_the_resource():
    rig, annotations = cluster(), {"yunikorn.apache.org/namespace.quota": '{"cpu": "1", "example.com/fpga": "1"}'}
    rig.apply({"kind": "Namespace", "metadata": {"name": "team", "annotations": annotations}})
    assert ["'example.com/fpga' of namespace team" in each for each in rig.cache.unoffered_quotas()] == [True]
    rig.apply(manifests.node("n2", resources={"example.com/fpga": "1"}))
    assert rig.cache.unoffered_quotas() == []


def test_a_plan_names_it_and_still_says_yes():
    answer = plan(cluster(), queues=document(queue("a", max={"nvidia.com/gpus": 1})))
    assert answer["yes"]
    assert any("did you mean 'nvidia.com/gpu'" in note for note in answer["notes"])
