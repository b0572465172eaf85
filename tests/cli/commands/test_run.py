"""The flags of `ykshim run`, and the options that they make."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from shim.autoscale.planner.policy import Policy
from shim.cli.main import app

GROUP = "--nodes=0:1:default.pool"


@pytest.fixture
def options(monkeypatch):
    def parse(*flags):
        started = []
        monkeypatch.setattr("shim.util.logs.configure", lambda *_, **__: None)
        monkeypatch.setattr("shim.scheduler.process.run_until_stopped", started.append)
        CliRunner().invoke(app, ["run", *flags], catch_exceptions=False)
        return started[0].args[0]

    return parse


def test_the_planner_has_the_defaults_of_its_policy(options):
    assert options(GROUP).scaling.policy == Policy()


def test_limits_are_in_the_units_of_the_core_and_zero_is_one(options):
    flags = ("--max-cores-total=2", "--max-memory-total=1Ki", "--max-gpus-total=0")
    assert options(GROUP, *flags).scaling.policy.limits == {"cores": 2000, "memory": 1024, "GPUs": 0}


@pytest.mark.parametrize("text", ["90", "90s", "1m30s"])
def test_every_duration_is_spelled_alike(options, text):
    names = ("device-binding-timeout", "lease-duration", "audit-interval", "scale-down-unneeded-time")
    got = options(GROUP, *(f"--{name}={text}" for name in names))
    assert {got.device_binding_timeout, got.lease_duration, got.audit_interval, got.scaling.policy.unneeded_time} == {
        90
    }


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--scale-down-unneeded-time=soon", "not a duration"),
        ("--scale-down-delay-after-add=-1m", "not between 0"),
        ("--lease-duration=1s", "not between 2s"),
        ("--max-memory-total=a", "quantity"),
        ("--journal-size=1024", "less than 1Mi"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(flag, cause):
    result = CliRunner().invoke(app, ["run", flag])
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_what_scheduling_does_not_need_is_not_imported(tmp_path):
    script = "import atexit, sys, shim.cli.main as cli; atexit.register(lambda: print(*sys.modules)); cli.main()"
    argv = [sys.executable, "-c", script, "run", "--kubeconfig", tmp_path / "absent"]
    loaded = set(subprocess.run(argv, capture_output=True, text=True, check=False).stdout.split())
    assert "shim.scheduler.terms" in loaded
    assert loaded.isdisjoint({"rich", "cryptography", "jsonschema", "shim.manifests", "shim.cli.commands.plan"})
