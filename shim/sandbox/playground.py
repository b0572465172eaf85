"""What `ykshim sandbox` puts in its cluster, and what it suggests doing there."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from shim.sandbox import manifests
from shim.sandbox.control_plane import Sandbox
from shim.sandbox.manifests import Manifest

_ZONES = ("zone-a", "zone-b")


def initial_objects(cpu_nodes: int, gpu_nodes: int, gpus_per_node: int) -> Iterator[Manifest]:
    yield manifests.namespace("yunikorn")
    yield manifests.gpu_class()
    for index in range(cpu_nodes):
        yield manifests.node(f"cpu-node-{index + 1}", labels=_zone(index))
    for index in range(gpu_nodes):
        name = f"gpu-node-{index + 1}"
        yield manifests.node(name, cpu=32, memory="256Gi", labels=_zone(index))
        yield manifests.gpu_slice(name, gpus_per_node)


def write_example(folder: Path) -> Path:
    example = [
        manifests.pod("hello", cpu=1, annotations={manifests.RUN_SECONDS: "60"}),
        manifests.gpu_claim("trainer-gpu"),
        manifests.pod("trainer", cpu=4, memory="16Gi", claims=["trainer-gpu"]),
    ]
    path = folder / "example.yaml"
    path.write_text(yaml.safe_dump_all(example, sort_keys=False))
    return path


def suggested_commands(sandbox: Sandbox, example: Path) -> Iterator[str]:
    """Lines for another shell, where neither ykshim nor kubectl need be on PATH."""
    yield f"export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}"
    if kubectl := sandbox.binaries.get("kubectl"):
        yield f'export PATH={shlex.quote(str(kubectl.parent))}:"$PATH"'
    yield shlex.join([*_own_command(), "run"]) + " &"
    yield shlex.join(["kubectl", "apply", "-f", str(example)])
    yield "kubectl get pods,resourceclaims -o wide"


def _own_command() -> list[str]:
    script = Path(sys.argv[0]).absolute()
    return [sys.executable, "-m", "shim"] if script.suffix == ".py" else [str(script)]


def _zone(index: int) -> dict[str, str]:
    return {"topology.kubernetes.io/zone": _ZONES[index % len(_ZONES)]}
