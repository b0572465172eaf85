"""The main story: nodes, another scheduler, a cordon, GPUs, and a gang that takes its GPUs back."""

from collections.abc import Iterator
from contextlib import contextmanager

from shim.demo import workloads
from shim.demo.cluster import DemoCluster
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
def playing(demo: DemoCluster, *flags: str) -> Iterator[None]:
    demo.start(QUEUES, *flags)
    for scene in (_nodes_join, _beside_kube_scheduler, _cordon, _gpus, _gang):
        scene(demo)
    yield


def _nodes_join(demo: DemoCluster) -> None:
    demo.display.scene("Five nodes join, and each goes through its state machine")
    nodes = [manifests.node(name, labels=_CPU_POOL) for name in ("cpu-1", "cpu-2")]
    nodes += [manifests.node(name, cpu=32, memory="256Gi") for name in ("gpu-1", "gpu-2", "gpu-3")]
    demo.create([manifests.gpu_class(), manifests.gpu_slice("gpu-1", 4), manifests.gpu_slice("gpu-2", 4)])
    minor = int(demo.api.request("GET", "/version")["minor"].rstrip("+"))
    demo.create([*workloads.inference_hardware("gpu-3", minor), *nodes])
    demo.show_transitions({node["metadata"]["name"]: "Healthy" for node in nodes})


def _beside_kube_scheduler(demo: DemoCluster) -> None:
    demo.display.scene("kube-scheduler places a pod, and ykshim fits a job around it")
    pinned = {"kubernetes.io/hostname": "cpu-1"}
    demo.create([manifests.pod("web", cpu=6, scheduler="default-scheduler", nodeSelector=pinned)])
    web = demo.running("web")
    demo.create(workloads.job("etl", "batch", 2, cpu=4, nodeSelector=_CPU_POOL))
    etl = demo.running("etl", 2)
    demo.require(_nodes_of(etl) == {"cpu-2"}, "the job keeps off the node that the other scheduler filled")
    demo.show_pods([*web, *etl])
    demo.display.nodes(demo.ask("/api/v1/nodes")[:2], GPU_CLASS)


def _cordon(demo: DemoCluster) -> None:
    demo.display.scene("cpu-1 is cordoned, so a pod waits until it is restored")
    demo.api.patch("Node", "cpu-1", {"spec": {"unschedulable": True}})
    demo.show_transitions({"cpu-1": "Draining"})
    demo.create([manifests.pod("report", cpu=2, labels=workloads.in_queue("report", "batch"), nodeSelector=_CPU_POOL)])
    demo.show_why_waiting("report", "cordoned")
    demo.api.patch("Node", "cpu-1", {"spec": {"unschedulable": None}})
    demo.show_transitions({"cpu-1": "Healthy"})
    demo.show_pods(demo.running("report"))


def _gpus(demo: DemoCluster) -> None:
    demo.display.scene("GPU claims: small ones are packed, and GPUs are split and shared")
    for index in range(2):
        name = f"sweep-{index}"
        pod = manifests.pod(name, cpu=2, claims=[name], labels=workloads.in_queue("sweep", "batch"))
        demo.create([manifests.gpu_claim(name), pod])
        demo.create(workloads.inference_pod(f"serve-half-{index}", "partition", "30Gi"))
        demo.create(workloads.inference_pod(f"serve-share-{index}", "shared", "10Gi"))
    sweep, serve = demo.running("sweep", 2), demo.running("serve", 4)
    demo.require(len(_nodes_of(sweep)) == 1, "the one-GPU pods leave a whole node free")
    demo.show_pods([*sweep, *serve])


def _gang(demo: DemoCluster) -> None:
    demo.display.scene("A gang needs all 8 GPUs, which its queue is guaranteed, and takes them back")
    demo.create(workloads.job("train", "research", 2, gpus=4, gang=True, cpu=8))
    demo.show_why_waiting(demo.first_pod("train"), "gang")
    train = demo.running("train", 2)
    demo.until("the pods that held the GPUs are gone", lambda: not demo.pods("sweep"))
    demo.show_event("sweep-0", "Preempted")
    demo.show_pods(train)
    demo.display.nodes(demo.ask("/api/v1/nodes"), GPU_CLASS)


def _nodes_of(pods: list[Manifest]) -> set[str]:
    return {pod["spec"]["nodeName"] for pod in pods}
