"""The routes of explain and plan, and the commands that read them."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from shim.admin.queries import Queries
from shim.admin.turnstile import MAX_AT_ONCE
from shim.cli.main import app
from tests.support.insight import explain
from tests.support.views import QUEUES, member


@pytest.fixture
async def run(http):
    async with http.get("/healthz") as response:
        server = str(response.url.origin())

    async def run(*arguments, piped=None):
        return await asyncio.to_thread(CliRunner().invoke, app, [*map(str, arguments), "--server", server], input=piped)

    return run


@pytest.mark.parametrize("subject", ["pod/train-1", "app/train", "node/gpu-1", "claim/first", "queue/root.ml"])
async def test_the_route_and_a_replay_give_the_same_explanation(run, rig, subject):
    result = await run("explain", subject, "-o", "json")
    assert json.loads(result.stdout) == explain(rig, subject)


async def test_an_explanation_outlasts_the_core(http, core):
    await core.stop()
    async with http.get("/api/v1/explain/pod/train-1") as response:
        assert "did not answer" in (await response.json())["incomplete"]
    async with http.get("/api/v1/explain/queue/ml") as response:
        assert response.status == 503


@pytest.mark.parametrize("path", ["pod/nobody", "pod/web?namespace=elsewhere", "queue/nowhere", "planet/mars"])
async def test_what_is_unknown_is_not_found(http, path):
    async with http.get(f"/api/v1/explain/{path}") as response:
        assert response.status == 404


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("not json", 400),
        ('{"drian": "a"}', 400),
        ('{"objects": [{"kind": "Pod", "metadata": {"name": "p"}, "spec": ' + "[" * 5000 + "]" * 5000 + "}]}", 400),
        ('{"queues": "partitions: 3"}', 400),
        (json.dumps({"objects": [member("p", "train"), {"kind": "Widget", "metadata": {"name": "w"}}]}), 400),
        ('{"drain": "nowhere"}', 404),
        (json.dumps({"queues": "#" * (3 << 20)}), 413),
    ],
    ids=["text", "a misspelling", "nesting", "queues", "a kind", "a node", "size"],
)
async def test_a_bad_plan_request_is_refused(http, body, status):
    async with http.post("/api/v1/plan", data=body) as response:
        assert response.status == status
        assert (await response.json())["message"]


async def test_too_many_at_once_are_turned_away(http, monkeypatch):
    real, gate = Queries.one, asyncio.Event()

    async def held_up(*arguments, **named):
        await gate.wait()
        return await real(*arguments, **named)

    async def status():
        async with http.get("/api/v1/explain/pod/train-1") as response:
            gate.set()
            return response.status

    monkeypatch.setattr(Queries, "one", held_up)
    statuses = await asyncio.gather(*(status() for _ in range(MAX_AT_ONCE + 1)))
    assert sorted(statuses) == [200] * MAX_AT_ONCE + [429]
    assert await status() == 200


@pytest.mark.parametrize(
    ("piped", "code", "words"),
    [
        (json.dumps([member("p", "train"), {"kind": "Secret", "metadata": {"name": "s"}}]), 0, "left out: 1 Secret"),
        (json.dumps(member("p", "train", cpu=4)), 1, "waiting for quota"),
        ("kind: Pod", 2, "standard input:1: Pod: metadata.name"),
        (json.dumps([member("p", "train"), {"kind": "Widget", "metadata": {"name": "w"}}]), 2, "no answer: 1 Widget"),
        ("", 2, "there is no Pod, Job"),
    ],
)
async def test_the_exit_status_of_plan_is_its_answer(run, piped, code, words):
    result = await run("plan", "-f", "-", piped=piped)
    assert result.exit_code == code
    assert words in result.output


async def test_plan_takes_a_queue_file_and_a_node(run, tmp_path):
    path = tmp_path / "queues.yaml"
    path.write_text(QUEUES.replace(": 3}", ": 4}"))
    result = await run("plan", "--queues", path)
    assert (result.exit_code, "lets 1 waiting pod start" in result.output) == (0, True)
    result = await run("plan", "--drain", "gpu-1")
    assert (result.exit_code, "Would find no node" in result.output) == (1, True)
