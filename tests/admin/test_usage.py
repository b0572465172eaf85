"""`/api/v1/usage`, and the fair shares in `queues` and `explain`."""

import pytest
from aiohttp.test_utils import TestClient, TestServer

from shim.admin import server
from shim.admin.visibility import server as visibility
from shim.model.visibility import ROOT
from shim.sandbox.manifests import node
from tests.support.insight import explain
from tests.support.queues import document, queue, queued
from tests.support.views import metered, view

QUEUES = document(queue("a", guaranteed={"vcore": 6}), queue("b", guaranteed={"vcore": 2}), queue("idle"))


@pytest.fixture
def rig():
    rig, secret = metered(QUEUES), queued("secret-pod", "b", user="secret-user", cpu=4)
    secret["metadata"]["namespace"] = "secret-team"
    rig.apply(node("n1", cpu=8), queued("mine", "a", user="ada", cpu=4), secret)
    rig.bind()
    rig.advance(3600)
    return rig


@pytest.mark.parametrize(
    ("asked", "hours"),
    [
        ("", {"root.a": 4, "root.b": 4}),
        ("by=user&queue=b", {"secret-user": 4}),
        ("by=app&user=ada&since=1d12h", {"mine": 4}),
        ("by=namespace&since=2001-01-01&until=2002-01-01", {}),
        ("since=2101-01-01&until=2102-01-01", {}),
    ],
)
async def test_what_is_summed(http, asked, hours):
    async with http.get(f"/api/v1/usage?{asked}") as reply:
        assert {item["name"]: item["usedHours"]["cpu"] for item in (await reply.json())["items"]} == hours


@pytest.mark.parametrize("asked", ["by=node", "since=week", "since=", "since=-1h", "since=1d&until=2d", "limit=-1"])
async def test_a_bad_question_is_refused(http, asked):
    async with http.get(f"/api/v1/usage?{asked}") as reply:
        assert reply.status == 400


async def test_a_namespace_sees_only_its_own_usage(scheduler):
    inner = server.application(scheduler)
    outer = visibility.application(scheduler.dispatcher.cache, inner[server.QUERIES], inner[server.ROUTES])
    path = f"{ROOT}/namespaces/default/views/usage"
    async with TestClient(TestServer(outer)) as api:
        for by in ("queue", "user", "namespace", "app"):
            reply = await api.get(f"{path}?by={by}&chart=true")
            assert ((await reply.json())["total"], "secret" in await reply.text()) == (1, False)
        for other in ("secret-team", ""):
            assert (await api.get(f"{path}?namespace={other}")).status == 403


def test_a_queue_says_its_fair_share_and_why_it_is_or_is_not_next(rig):
    rig.apply(queued("a-next", "a", cpu=8), queued("b-next", "b", cpu=8))
    found = {each["path"]: each["fairShare"] for each in view(rig, "queues")}
    assert [
        (found[path]["share"], found[path]["recentUsage"], found[path]["next"]) for path in ("root.a", "root.b")
    ] == [
        (0.75, 0.5, True),
        (0.25, 0.5, False),
    ]
    assert found["root.idle"] is None
    assert explain(rig, "queue/b")["fairShare"]["reason"] == "comes after root.a, which holds less of its share now"
