"""Whole free nodes, stranded GPUs and the largest job that would fit."""

import msgspec
import pytest

from shim.model.fragmentation import Fragmentation, NodeGpus
from shim.sandbox.manifests import node, pod
from tests.support.devices import DRIVER, device_class, gpus, job, pool, shareable, want
from tests.support.rig import Rig
from tests.support.views import view

GPU = "nvidia.com/gpu"


def fragmentation(rig):
    nodes = dict(view(rig, "fragmentation"))
    summary = Fragmentation.of(msgspec.convert([*nodes.values()], list[NodeGpus]))
    return {"nodes": nodes, "summary": msgspec.to_builtins(summary)}


@pytest.mark.parametrize("claims", [False, True])
def test_gpus_without_cpus_are_stranded_and_a_cordoned_node_has_none_free(claims):
    rig = Rig()
    rig.apply(device_class("gpu", f"device.driver == '{DRIVER}'"))
    for name, fields in {"starved": {}, "whole": {}, "also": {}, "cordoned": {"unschedulable": True}}.items():
        rig.apply(node(name, cpu=16, resources={} if claims else {GPU: "8"}, **fields))
        if claims:
            rig.apply(pool(name, gpus(8)), pool(f"{name}-nics", gpus(3), driver="nic.io", nodeName=name))
    there = {"cpu": 2, "nodeSelector": {"kubernetes.io/hostname": "starved"}}
    rig.apply(node("plain"), *(job("a", **there) if claims else [pod("a", resources={GPU: "1"}, **there)]))
    rig.apply(*(job("b", cpu=99) if claims else [pod("b", cpu=99, resources={GPU: "1"})]))
    rig.apply(pod("etl", cpu=9, nodeName="starved"))
    found = fragmentation(rig)
    assert found["nodes"]["starved"] == {"total": 8, "free": 7, "stranded": 5, "largestPod": 2, "wholeFree": False}
    assert found["nodes"]["cordoned"] == {"total": 8, "free": 0, "stranded": 0, "largestPod": 0, "wholeFree": False}
    assert found["summary"] == {
        "gpuNodes": 4,
        "wholeFreeNodes": 2,
        "gpus": 32,
        "freeGpus": 23,
        "strandedGpus": 5,
        "largestJob": {"pods": 2, "gpusPerPod": 8},
    }


def test_a_sliver_of_a_shared_gpu_is_stranded():
    rig = Rig()
    rig.apply(device_class(), node("a"), pool("a", [shareable("g0", "40Gi"), shareable("g1", "40Gi")]))
    rig.apply(*job("p", want(memory="30Gi")))
    assert fragmentation(rig)["nodes"]["a"] == {
        "total": 2,
        "free": 1.25,
        "stranded": 0.25,
        "largestPod": 1,
        "wholeFree": False,
    }


def test_a_cluster_without_gpus_has_nothing_to_show():
    rig = Rig()
    rig.apply(node("a"), pod("p"))
    assert (fragmentation(rig)["nodes"], fragmentation(rig)["summary"]["gpus"]) == ({}, 0)
