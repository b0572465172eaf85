"""`ykshim sandbox`: a local cluster to play in."""

import time

import typer

from shim.cli.flags import flag
from shim.cli.signals import interruptible

_MAX_NODES = 5000
_MAX_DEVICES_IN_SLICE = 128


def sandbox(
    cpu_nodes: int = flag(3, "Number of nodes with 8 CPUs and 32Gi.", "N", min=0, max=_MAX_NODES),
    gpu_nodes: int = flag(2, "Number of nodes with 32 CPUs, 256Gi and GPUs.", "N", min=0, max=_MAX_NODES),
    gpus_per_node: int = flag(4, "GPUs on each GPU node.", "N", min=1, max=_MAX_DEVICES_IN_SLICE),
    feature_gates: list[str] | None = flag(
        None, "Kubernetes feature gates, each as Name or Name=false. May be repeated.", "GATE,..."
    ),
) -> None:
    """Run a local Kubernetes control plane with fake nodes, until interrupted."""
    try:
        with interruptible():
            _serve(cpu_nodes, gpu_nodes, gpus_per_node, " ".join(feature_gates or ()).replace(",", " ").split())
    except KeyboardInterrupt:
        typer.echo("The sandbox is gone.", err=True)


def _serve(cpu_nodes: int, gpu_nodes: int, gpus_per_node: int, feature_gates: list[str]) -> None:
    from shim.sandbox import Sandbox, playground

    typer.echo("Starting a Kubernetes control plane...", err=True)
    with Sandbox(feature_gates, kube_scheduler=True) as cluster:
        for manifest in playground.initial_objects(cpu_nodes, gpu_nodes, gpus_per_node):
            cluster.api.create(manifest)
        example = playground.write_example(cluster.kubeconfig.parent)
        typer.echo(f"Ready at {cluster.url}. CPU nodes: {cpu_nodes}, GPU nodes: {gpu_nodes}.")
        typer.echo(f"kubeconfig: {cluster.kubeconfig}\n\nIn another terminal:")
        for command in playground.suggested_commands(cluster, example):
            typer.secho(f"  {command}", bold=True)
        typer.echo("\nCtrl-C stops the sandbox and deletes everything in it.")
        while True:
            cluster.check()
            time.sleep(1)
