"""The tutorial's commands give the output that it shows."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

from tenacity import Retrying, stop_after_delay

from shim.sandbox import Sandbox, playground
from tests.support.reference import DOCS
from tests.support.scheduler import Scheduler

STEPS = re.findall(r"```sh\n(.*?)```(?:\s+```text\n(.*?)```)?", (DOCS / "tutorial.md").read_text(), flags=re.DOTALL)
SLACK = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
PATIENCE = 30


def test_the_tutorial(tmp_path):
    assert STEPS
    with Sandbox() as sandbox:
        for manifest in playground.initial_objects(cpu_nodes=3, gpu_nodes=2, gpus_per_node=4):
            sandbox.api.create(manifest)
        scheduler = Scheduler(sandbox, sandbox.kubeconfig, ())
        scheduler.wait_ready()
        programs = (Path(sys.executable).parent, sandbox.binaries["kubectl"].parent, os.environ["PATH"])
        environment = os.environ | {
            "PATH": os.pathsep.join(map(str, programs)),
            "KUBECONFIG": str(sandbox.kubeconfig),
            "KUBECACHEDIR": str(tmp_path),
            "YKSHIM_SERVER": scheduler.url,
        }

        def run(commands, expected):
            argv = ["bash", "-eo", "pipefail", "-c", f"exec 2>&1\n{commands}"]
            done = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stdout
            assert doctest.OutputChecker().check_output(expected or "...", done.stdout, SLACK), done.stdout

        for commands, expected in STEPS:
            # A reader is slower than the cluster, so a step that shows output may look again.
            for attempt in Retrying(stop=stop_after_delay(PATIENCE if expected else 0), reraise=True):
                with attempt:
                    run(commands, expected)
