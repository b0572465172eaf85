"""The routes of explain and plan, and the commands that read them."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from shim.admin.concurrency import MAX_AT_ONCE
from shim.admin.queries import Queries
from shim.cli.main import app
from shim.sandbox.manifests import node, pod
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


@pytest.mark.parametrize(
    ("subject", "owner", "labels"),
    [
        ("job.batch/train", ("Job", "train"), {}),
        ("deploy/web", ("ReplicaSet", "web-5d8f"), {"pod-template-hash": "5d8f"}),
        ("cronjobs/nightly", ("Job", "nightly-29000000"), {}),
        ("jobset/llm", ("Job", "llm-workers-0"), {"jobset.sigs.k8s.io/jobset-name": "llm"}),
        ("PyTorchJob/bert", ("PyTorchJob", "bert"), {}),
    ],
)
async def test_an_owner_is_explained_by_its_pods(run, rig, subject, owner, labels):
    for name, cpu in (("small", "100m"), ("large-1", 7), ("large-2", 7)):
        owned = member(name, "owned", user="mallory", cpu=cpu)
        owned["metadata"]["labels"] |= labels
        owned["metadata"]["ownerReferences"] = [{"kind": owner[0], "name": owner[1], "controller": True}]
        rig.apply(owned)
    text = (await run("explain", subject)).stdout
    assert text.split()[0] in ("Job", "Deployment", "CronJob", "JobSet", "PyTorchJob")
    assert "has 3 pods (2 Waiting, 1 Binding). 2 pods wait: " in text
    assert "would let default/large-1 run" in text
    assert "did you mean default/" in str((await run("explain", f"{subject}x")).exception)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pods --user ada", ["default/train-0", "default/train-1"]),
        ("pods --waiting --queue ml", ["default/train-1"]),
        ("pods -l applicationId=shop", ["default/web"]),
        ("pods --node gpu-1 -l !applicationId", ["default/other"]),
        ("pods -n elsewhere", []),
        ("apps --queue default", ["shop"]),
        ("apps --user ada -n default", ["train"]),
        ("apps -l applicationId!=train", ["shop"]),
        ("queues --user mallory", ["root", "root.teams", "root.teams.default"]),
        ("nodes --user ada", ["gpu-1"]),
        ("nodes -l kubernetes.io/hostname=spare", ["spare"]),
        ("devices -n default", ["gpu-0", "gpu-1"]),
        ("devices --user mallory", []),
    ],
)
async def test_listings_are_filtered(run, command, expected):
    items = json.loads((await run(*command.split(), "-o", "json")).stdout)["items"]
    assert [item.get("name") or item.get("id") or item["path"] for item in items] == expected


async def test_an_explanation_outlasts_the_core(http, core, rig):
    results = [{"request": "gpu", "driver": "gpu.example.com", "pool": "gpu-1", "device": f"gpu-{n}"} for n in (0, 1)]
    rig.apply(rig.get("ResourceClaim", "first") | {"status": {"allocation": {"devices": {"results": results}}}})
    await core.stop()
    async with http.get("/api/v1/explain/pod/train-1") as response:
        assert "did not answer" in (await response.json())["incomplete"]
    async with http.get("/api/v1/explain/claim/first") as response:
        assert (await response.json())["summary"] == "Claim default/first holds 2 devices."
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


async def test_plan_counts_every_drain_and_the_disruption_budgets(run, rig):
    rig.apply(node("a", labels={"pair": "yes"}), node("b", labels={"pair": "yes"}))
    rig.apply(pod("db", nodeName="a", labels={"app": "db"}, nodeSelector={"pair": "yes"}))
    assert (await run("plan", "--drain", "a")).exit_code == 0
    for first, second in ("ab", "ba"):
        result = await run("plan", "--drain", first, "--drain", second)
        assert (result.exit_code, "would find no other node" in result.output) == (1, True)
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    rig.apply(
        {"kind": "PodDisruptionBudget", "metadata": {"name": "db"}, "spec": spec, "status": {"disruptionsAllowed": 0}}
    )
    result = await run("plan", "--drain", "a")
    assert result.exit_code == 1
    assert "Could not be evicted\n  default/db\n    disruption budget default/db does not allow" in result.output


async def test_a_waiting_job_is_shown_its_place_its_start_and_what_is_reserved_for_it(run, rig):
    rig.apply(node("big", cpu=4, labels={"size": "big"}))
    on_big = {"user": "mallory", "nodeSelector": {"size": "big"}}
    rig.apply(member("runner", "runner", cpu=3, activeDeadlineSeconds=3600, **on_big))
    rig.bind()
    rig.apply(member("large", "large", cpu=4, **on_big))
    rig.apply(member("small", "small", cpu="100m", activeDeadlineSeconds=60, **on_big))
    rig.advance(40)
    summary = (await run("explain", "pod/large")).stdout.partition("\n")[0]
    assert "reservation of capacity on big" in summary
    assert "It is expected to start by" in summary
    heading, *rows = (await run("apps")).stdout.splitlines()
    large = next(row for row in rows if row.startswith("large"))
    assert large[heading.index("POSITION") :].split()[0] == "1"
    assert "cpu=4" in large[heading.index("RESERVED") :]
    (big,) = json.loads((await run("nodes", "-l", "size=big", "-o", "json")).stdout)["items"]
    assert (big["used"]["vcore"], big["reserved"]["vcore"]) == (3100, 4000)
