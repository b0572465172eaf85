"""History and state machines over HTTP, and stuck objects in the health check and the metrics."""

import asyncio
import json

import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

from shim.cache.history import PASSING
from shim.cli import output
from shim.cli.main import app
from shim.sandbox import manifests
from shim.util.errors import UserError


async def run(http, *arguments):
    async with http.get("/healthz") as reply:
        arguments = ["history", *arguments, "--server", str(reply.url.origin())]
    return (await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)).stdout.splitlines()


async def test_a_machine_comes_with_its_table_and_live_counts(http):
    machine = await (await http.get("/api/v1/fsm/node")).json()

    assert {state["name"]: state["count"] for state in machine["states"] if state["count"]} == {
        "Healthy": 1,
        "Draining": 1,
    }
    assert {"event": "DrainNode", "from": "Healthy", "to": "Draining"} in machine["transitions"]
    gang = await (await http.get("/api/v1/fsm/gang")).json()
    assert {"event": "ReleaseGang", "from": "Running", "to": "Waiting"} in gang["transitions"]
    assert (await http.get("/api/v1/fsm/queue")).status == 404


async def test_a_stuck_pod_shows_in_health_metrics_and_counts(http, monkeypatch):
    monkeypatch.setitem(PASSING["task"], "Allocated", -1)

    health = await (await http.get("/ws/v1/scheduler/healthcheck")).json()
    states = (await (await http.get("/api/v1/fsm/task")).json())["states"]

    (failed,) = [check for check in health["HealthChecks"] if not check["Succeeded"]]
    assert "task default/train-0 has been Allocated for" in failed["DiagnosisMessage"]
    assert 'ykshim_stuck_objects{kind="task",state="Allocated"} 2.0' in await (await http.get("/metrics")).text()
    assert [state["name"] for state in states if state["stuck"]] == ["Allocated"]


async def test_the_command_prints_a_table_or_json(http):
    table = await run(http, "node/spare")
    steps = json.loads("".join(await run(http, "po/train-0", "-n", "default", "-o", "json")))["items"]

    assert table[0].split() == ["TIME", "EVENT", "FROM", "TO", "CAUSE"]
    assert table[-1].split()[1:] == ["DrainNode", "Accepted", "Draining", "cordoned"]
    assert steps[-1]["cause"] == "the core chose gpu-1"
    with pytest.raises(UserError, match="there is no history of app trian; did you mean train"):
        await run(http, "app/trian")


def test_a_name_without_its_kind_is_a_bad_argument():
    result = CliRunner().invoke(app, ["history", "spare"])
    assert (result.exit_code, "expected node/NAME" in result.stderr) == (2, True)


async def test_following_prints_each_step_once(http, rig, monkeypatch):
    changes = [lambda: rig.apply(manifests.node("spare")), lambda: None, lambda: rig.delete("Node", "spare")]

    def pause(_):
        if not changes:
            raise KeyboardInterrupt
        changes.pop(0)()

    monkeypatch.setattr(output, "sleep", pause)

    with capture_logs():
        events = [json.loads(line)["event"] for line in await run(http, "node/spare", "--follow", "-o", "json")]

    assert events == ["RecoverNode", "NodeAccepted", "DrainNode", "RestoreNode", "RemoveNode"]
