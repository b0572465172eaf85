"""The API server accepts quantities of any length. None of them may stop the scheduler or go unexplained."""

import pytest

from shim.sandbox.manifests import node, pod
from tests.support import devices, gangs, volumes
from tests.support.rig import Rig
from tests.support.views import view

pytestmark = pytest.mark.parametrize("huge", ["9" * 200, "9" * 5000, "1e9999", "9223372036854775807"], ids=len)


def others_go_on(*objects):
    rig = Rig()
    rig.apply(node("n1"), node("n2"), *objects)
    rig.apply(pod("small"))
    assert rig.node_of("small")
    for name in ("totals", "queues", "apps", "metrics"):
        assert view(rig, name)
    assert not [message for response in rig.sync_responses for message in response.refused]
    return rig


def test_a_pod_is_told_what_it_lacks(huge):
    rig = others_go_on(
        pod("cpu", cpu=huge),
        pod("memory", memory=huge),
        pod("overhead", overhead={"cpu": huge}),
        pod("gpu", resources={"example.com/gpu": huge}),
    )
    for name, lacking in {"cpu": "cpu", "memory": "memory", "overhead": "cpu", "gpu": "example.com/gpu"}.items():
        assert lacking in rig.reason(name)


@pytest.mark.parametrize("scheduler", ["yunikorn", "other"])
def test_bound_pods_fill_their_node_and_no_other(huge, scheduler):
    rig = others_go_on(*(pod(name, cpu=huge, memory=huge, nodeName="n1", scheduler=scheduler) for name in "ab"))
    assert rig.node_of("small") == "n2"


def test_nodes_take_pods(huge):
    rig = others_go_on(*(node(name, cpu=huge, memory=huge) for name in "ab"), pod("large", cpu=1000))
    assert rig.node_of("large") in "ab"


def test_volumes_are_compared_by_size(huge):
    rig = others_go_on(
        volumes.storage_class("local"),
        volumes.storage_class("dynamic", volumes.DRIVER),
        volumes.csi_driver(reports_capacity=True),
        volumes.capacity("n1", capacity="1Ti"),
        volumes.seen_volume("vast", size=huge, on="n2"),
        volumes.claim("usual"),
        volumes.claim("vast", "dynamic", huge),
        volumes.pod("usual", "usual"),
        volumes.pod("vast", "vast"),
    )
    assert rig.node_of("usual") == "n2"
    assert "not enough storage capacity" in rig.reason("vast")


def test_devices_are_compared_by_capacity(huge):
    rig = others_go_on(
        devices.device_class(),
        devices.pool("n1", [devices.shareable("g0", "80Gi")]),
        *devices.job("vast", devices.want(memory=huge)),
    )
    assert "claim vast" in rig.reason("vast")
    rig.apply(devices.pool("n2", devices.gpus(1, memory=huge)), *devices.job("usual", devices.want(memory="100Gi")))
    assert "n2" in (rig.node_of("usual"), rig.node_of("vast"))


def test_a_gang_is_told_why_it_cannot_start(huge):
    rig = others_go_on(*gangs.Gang("job", gangs.group(cpu=huge)).pods(1))
    assert not rig.node_of("job-0")
    assert rig.reason("job-0")
