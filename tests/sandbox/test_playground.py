"""`ykshim sandbox`, as a user runs it."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import yaml

from tests.support.cluster import Cluster, client_for


def test_the_example_runs_in_the_sandbox_and_sigterm_ends_it_cleanly():
    argv = [sys.executable, "-m", "shim", "sandbox", "--cpu-nodes", "1", "--gpu-nodes", "1"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as command:
        try:
            kubeconfig = next(Path(line.split()[1]) for line in command.stdout if line.startswith("kubeconfig:"))
            with closing(client_for(kubeconfig)) as api:
                cluster = Cluster(api)
                assert [node["metadata"]["name"] for node in cluster.list("Node")] == ["cpu-node-1", "gpu-node-1"]
                for manifest in yaml.safe_load_all(kubeconfig.with_name("example.yaml").read_text()):
                    manifest["spec"].pop("schedulerName", None)
                    cluster.create(manifest)
                assert cluster.wait_bound("trainer") == "gpu-node-1"
                cluster.wait_phase("trainer", "Running")
        finally:
            command.terminate()
    assert command.returncode == 0
    assert not kubeconfig.parent.exists()
