"""kubectl runs any program named kubectl-NAME as `kubectl NAME`."""

import subprocess
import sys
import tomllib
from pathlib import Path


def test_the_plugin_is_installed_and_calls_itself_by_that_name():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    module, function = project["scripts"]["kubectl-ykshim"].split(":")
    argv = [sys.executable, "-c", f"import {module}; {module}.{function}()", "queues", "--help"]
    assert "kubectl ykshim queues" in subprocess.check_output(argv, text=True)
