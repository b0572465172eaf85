"""The main story: nodes, another scheduler, a cordon, GPUs, and a gang that takes its GPUs back."""

from collections.abc import Iterator
from contextlib import contextmanager

from shim.demo import cast
from shim.demo.stage import Stage
from shim.sandbox import manifests
from shim.sandbox.manifests import GPU_CLASS, Manifest

FEATURE_GATES = ("DRAConsumableCapacity", "DRAPartitionableDevices")

QUEUES = f"""
partitions:
  - name: default
    placementrules: [{{name: provided}}]
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: batch
          - name: inference
          - name: research
            resources:
              guaranteed: {{{GPU_CLASS}.deviceclass.resource.k8s.io/devices: 8}}
            properties: {{preemption.delay: 4s}}
"""

_CPU_POOL = {"pool": "cpu"}


@contextmanager
def playing(stage: Stage, *flags: str) -> Iterator[None]:
    stage.start(QUEUES, *flags)
    for scene in (_nodes_join, _beside_kube_scheduler, _cordon, _gpus, _gang):
        scene(stage)
    yield


def _nodes_join(stage: Stage) -> None:
    stage.display.scene("Five nodes join, and each goes through its state machine")
    nodes = [manifests.node(name, labels=_CPU_POOL) for name in ("cpu-1", "cpu-2")]
    nodes += [manifests.node(name, cpu=32, memory="256Gi") for name in ("gpu-1", "gpu-2", "gpu-3")]
    stage.create([manifests.gpu_class(), manifests.gpu_slice("gpu-1", 4), manifests.gpu_slice("gpu-2", 4)])
    minor = int(stage.api.request("GET", "/version")["minor"].rstrip("+"))
    stage.create([*cast.inference_hardware("gpu-3", minor), *nodes])
    stage.show_transitions({node["metadata"]["name"]: "Healthy" for node in nodes})


def _beside_kube_scheduler(stage: Stage) -> None:
    stage.display.scene("kube-scheduler places a pod, and ykshim fits a job around it")
    pinned = {"kubernetes.io/hostname": "cpu-1"}
    stage.create([manifests.pod("web", cpu=6, scheduler="default-scheduler", nodeSelector=pinned)])
    web = stage.running("web")
    stage.create(cast.job("etl", "batch", 2, cpu=4, nodeSelector=_CPU_POOL))
    etl = stage.running("etl", 2)
    stage.require(_nodes_of(etl) == {"cpu-2"}, "the job keeps off the node that the other scheduler filled")
    stage.show_pods([*web, *etl])
    stage.display.nodes(stage.ask("/api/v1/nodes")[:2], GPU_CLASS)


def _cordon(stage: Stage) -> None:
    stage.display.scene("cpu-1 is cordoned, so a pod waits until it is restored")
    stage.api.patch("Node", "cpu-1", {"spec": {"unschedulable": True}})
    stage.show_transitions({"cpu-1": "Draining"})
    stage.create([manifests.pod("report", cpu=2, labels=cast.in_queue("report", "batch"), nodeSelector=_CPU_POOL)])
    stage.show_why_waiting("report", "cordoned")
    stage.api.patch("Node", "cpu-1", {"spec": {"unschedulable": None}})
    stage.show_transitions({"cpu-1": "Healthy"})
    stage.show_pods(stage.running("report"))


def _gpus(stage: Stage) -> None:
    stage.display.scene("GPU claims: small ones are packed, and GPUs are split and shared")
    for index in range(2):
        name = f"sweep-{index}"
        pod = manifests.pod(name, cpu=2, claims=[name], labels=cast.in_queue("sweep", "batch"))
        stage.create([manifests.gpu_claim(name), pod])
        stage.create(cast.inference_pod(f"serve-half-{index}", "partition", "30Gi"))
        stage.create(cast.inference_pod(f"serve-share-{index}", "shared", "10Gi"))
    sweep, serve = stage.running("sweep", 2), stage.running("serve", 4)
    stage.require(len(_nodes_of(sweep)) == 1, "the one-GPU pods leave a whole node free")
    stage.show_pods([*sweep, *serve])


def _gang(stage: Stage) -> None:
    stage.display.scene("A gang needs all 8 GPUs, which its queue is guaranteed, and takes them back")
    stage.create(cast.job("train", "research", 2, gpus=4, gang=True, cpu=8))
    stage.show_why_waiting(stage.first_pod("train"), "gang")
    train = stage.running("train", 2)
    stage.until("the pods that held the GPUs are gone", lambda: not stage.pods("sweep"))
    stage.show_event("sweep-0", "Preempted")
    stage.show_pods(train)
    stage.display.nodes(stage.ask("/api/v1/nodes"), GPU_CLASS)


def _nodes_of(pods: list[Manifest]) -> set[str]:
    return {pod["spec"]["nodeName"] for pod in pods}
