"""Templates of MCM's groups."""

import msgspec
import pytest
from msgspec.structs import replace

from shim.autoscale.config import GroupSettings
from shim.autoscale.mcm.objects import ClassTemplate, MachineDeployment
from shim.autoscale.mcm.template import SAMPLE, build_template, encode_sample, sample_of, stored_sample
from shim.autoscale.objects import CloudNode, DaemonSet
from shim.model.devices import ResourceSlice
from shim.sandbox import manifests
from shim.sandbox.mcm.manifests import machine_deployment

TAINTS = [{"key": key, "effect": "NoSchedule"} for key in ("gpu", "startup-taint.cluster-autoscaler.kubernetes.io/x")]
DEPLOYMENT = msgspec.convert(machine_deployment("pool", labels={"pool": "a"}, taints=TAINTS), MachineDeployment)
CLASS = ClassTemplate({"cpu": 16, "memory": "64Gi", "gpu": 2}, {"example.com/seat": 3}, "big", "eu", "eu-1")


def daemon_set(**spec):
    return msgspec.convert({"spec": {"template": manifests.pod("daemon", cpu="500m", memory="1Gi", **spec)}}, DaemonSet)


def gpu_slice(driver, generation, count):
    manifest = manifests.gpu_slice("live", 2, driver=driver)
    manifest["spec"]["pool"] |= {"generation": generation, "resourceSliceCount": count}
    return msgspec.convert(manifest, ResourceSlice)


def test_capacity_is_left_for_reservations_and_the_daemon_sets_that_would_land():
    tolerant = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
    daemon_sets = [daemon_set(**tolerant), daemon_set(), daemon_set(nodeSelector={"pool": "b"}, **tolerant)]
    node = build_template(DEPLOYMENT, CLASS, None, GroupSettings({"cpu": "1"}), daemon_sets).node("new")
    extended = {"nvidia.com/gpu": "2", "example.com/seat": "3"}
    assert node.status.allocatable == {"cpu": "14500m", "memory": "63Gi", "pods": "109", **extended}
    assert [taint.key for taint in node.spec.taints] == ["gpu"]
    expected = {"pool": "a", "kubernetes.io/hostname": "new", "topology.kubernetes.io/zone": "eu-1"}
    assert expected.items() <= node.metadata.labels.items()


def test_a_daemon_that_has_only_a_limit_requests_it():
    containers = [{"resources": {"limits": {"cpu": "2", "memory": "4Gi"}, "requests": {"memory": "1Gi"}}}]
    daemon = daemon_set(containers=containers, tolerations=[{"operator": "Exists"}], priorityClassName="logs")
    allocatable = build_template(DEPLOYMENT, CLASS, None, GroupSettings(), [daemon]).allocatable
    assert (allocatable["cpu"], allocatable["memory"]) == ("14", "63Gi")


def test_only_complete_current_pools_are_learned():
    slices = [gpu_slice("a", 1, 1), gpu_slice("a", 2, 2), gpu_slice("a", 2, 2), gpu_slice("b", 1, 2)]
    sample = sample_of("pool", msgspec.convert(manifests.node("live", cpu=15), CloudNode), slices)
    template = build_template(DEPLOYMENT, CLASS, sample, GroupSettings(), [])
    pools = [(one.spec.driver, one.spec.node_name, one.spec.pool.resource_slice_count) for one in template.slices("x")]
    assert pools == [("a", "x", 2)] * 2
    assert template.slices("x")[0].spec.pool.name != template.slices("y")[0].spec.pool.name
    assert (template.allocatable["cpu"], template.allocatable.get("nvidia.com/gpu")) == ("15", None)


def test_a_stored_sample_keeps_features_and_devices_until_the_class_changes():
    def stored(text):
        return replace(DEPLOYMENT, metadata=replace(DEPLOYMENT.metadata, annotations={SAMPLE: text}))

    node = manifests.node("live")
    node["status"]["declaredFeatures"] = ["Resize"]
    sample = sample_of("pool", msgspec.convert(node, CloudNode), [gpu_slice("a", 1, 1)])
    text = encode_sample(sample, CLASS)
    assert stored_sample(stored(text), CLASS) == sample
    assert build_template(DEPLOYMENT, CLASS, sample, GroupSettings(), []).features == ("Resize",)
    assert stored_sample(stored(text), replace(CLASS, capacity={"cpu": 64})) is None
    assert [stored_sample(stored(broken), CLASS) for broken in ("", "é", text[:40], text[4:])] == [None] * 4


@pytest.mark.parametrize(("described", "cause"), [(None, "no nodeTemplate"), (ClassTemplate({"cpu": 1}), "for memory")])
def test_a_class_that_says_too_little_gives_no_template(described, cause):
    with pytest.raises(ValueError, match=cause):
        build_template(DEPLOYMENT, described, None, GroupSettings(), [])
