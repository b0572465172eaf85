"""A GPU gang grows a node group from zero, runs, and the group shrinks back."""

from collections.abc import Iterator
from contextlib import contextmanager

import yaml

from shim.demo import cast
from shim.demo.stage import Stage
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
def playing(stage: Stage, *flags: str) -> Iterator[None]:
    settings = stage.sandbox.kubeconfig.with_name("node-groups.yaml")
    settings.write_text(yaml.safe_dump({"version": 1, "groups": {f"default.{_GROUP}": {"slices": _SLICES}}}))
    with StandIn(stage.api) as mcm:
        mcm.add_group(_GROUP, cpu=32, memory="256Gi", gpus=4, join_seconds=2, slice_seconds=2)
        stage.create([manifests.gpu_class()])
        stage.start(_QUEUES, "--nodes", f"0:5:default.{_GROUP}", "--node-groups", str(settings), *_HASTE, *flags)
        for scene in (_demand, _growth, _shrinking):
            scene(stage)
        yield


def _demand(stage: Stage) -> None:
    stage.display.scene("A gang needs 8 GPUs, and the group of 4-GPU machines is empty")
    stage.create(cast.job("train", "default", 2, gpus=4, gang=True, cpu=8, annotations={manifests.RUN_SECONDS: "5"}))
    stage.show_why_waiting(stage.first_pod("train"), "gang")


def _growth(stage: Stage) -> None:
    stage.display.scene("The planner asks for two machines, which a stand-in for MCM makes")
    _show_group(stage, 2)
    train = stage.running("train", 2)
    stage.show_pods(train)
    stage.display.nodes(stage.ask("/api/v1/nodes"), GPU_CLASS)
    stage.show_transitions({pod["spec"]["nodeName"]: "Healthy" for pod in train})


def _shrinking(stage: Stage) -> None:
    stage.display.scene("The job ends, and the nodes are drained and given back")
    names = [node["metadata"]["name"] for node in stage.api.list("Node")]
    stage.require(len(names) == 2, "one demand gives one scale-up")
    _show_group(stage, 0)
    stage.show_transitions(dict.fromkeys(names, "Removed"))


def _show_group(stage: Stage, replicas: int) -> None:
    def has_replicas() -> bool:
        return bool(stage.api.get("MachineDeployment", _GROUP)["spec"].get("replicas", 0) == replicas)

    stage.until(f"{_GROUP} has {replicas} replicas", has_replicas)
    group = stage.until(
        "the planner has reported", lambda: [g for g in stage.ask("/api/v1/groups") if g["target"] == replicas]
    )
    stage.display.fact(f"{_GROUP} has {replicas} replicas", group[0]["lastDecision"])
