"""A GPU gang grows a node group from zero, runs, and the group shrinks back."""

from collections.abc import Iterator
from contextlib import contextmanager

import yaml

from shim.demo import workloads
from shim.demo.cluster import DemoCluster
from shim.sandbox import manifests
from shim.sandbox.manifests import GPU_CLASS, GPU_DRIVER
from shim.sandbox.mcm import StandIn

FEATURE_GATES = ()

_GROUP = "gpu-z1"
_SLICES = [{"driver": GPU_DRIVER, "devices": [{"name": "gpu", "count": 4}]}]
_QUEUES = """
partitions:
  - name: default
    queues: [{name: root, submitacl: "*", queues: [{name: default}]}]
"""
_HASTE = ("--scale-down-unneeded-time", "3s", "--scale-down-delay-after-add", "3s")


@contextmanager
def playing(demo: DemoCluster, *flags: str) -> Iterator[None]:
    settings = demo.sandbox.kubeconfig.with_name("node-groups.yaml")
    settings.write_text(yaml.safe_dump({"version": 1, "groups": {f"default.{_GROUP}": {"slices": _SLICES}}}))
    with StandIn(demo.api) as mcm:
        mcm.add_group(_GROUP, cpu=32, memory="256Gi", gpus=4, join_seconds=2, slice_seconds=2)
        demo.create([manifests.gpu_class()])
        demo.start(_QUEUES, "--nodes", f"0:5:default.{_GROUP}", "--node-groups", str(settings), *_HASTE, *flags)
        for scene in (_demand, _growth, _shrinking):
            scene(demo)
        yield


def _demand(demo: DemoCluster) -> None:
    demo.display.scene("A gang needs 8 GPUs, and the group of 4-GPU machines is empty")
    demo.create(
        workloads.job("train", "default", 2, gpus=4, gang=True, cpu=8, annotations={manifests.RUN_SECONDS: "5"})
    )
    demo.show_why_waiting(demo.first_pod("train"), "gang")


def _growth(demo: DemoCluster) -> None:
    demo.display.scene("The planner asks for two machines, which a stand-in for MCM makes")
    _show_group(demo, 2)
    train = demo.running("train", 2)
    demo.show_pods(train)
    demo.display.nodes(demo.ask("/api/v1/nodes"), GPU_CLASS)
    demo.show_transitions({pod["spec"]["nodeName"]: "Healthy" for pod in train})


def _shrinking(demo: DemoCluster) -> None:
    demo.display.scene("The job ends, and the nodes are drained and given back")
    names = [node["metadata"]["name"] for node in demo.api.list("Node")]
    demo.require(len(names) == 2, "one demand gives one scale-up")
    _show_group(demo, 0)
    demo.show_transitions(dict.fromkeys(names, "Removed"))


def _show_group(demo: DemoCluster, replicas: int) -> None:
    def has_replicas() -> bool:
        return bool(demo.api.get("MachineDeployment", _GROUP)["spec"].get("replicas", 0) == replicas)

    demo.until(f"{_GROUP} has {replicas} replicas", has_replicas)
    group = demo.until(
        "the planner has reported", lambda: [g for g in demo.ask("/api/v1/groups") if g["target"] == replicas]
    )
    demo.display.fact(f"{_GROUP} has {replicas} replicas", group[0]["lastDecision"])
