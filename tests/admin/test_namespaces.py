"""What someone who may see one namespace is told of the others."""

import re

import pytest
from aiohttp.test_utils import TestClient, TestServer

from shim.admin import server
from shim.admin.namespaces import redacted
from shim.admin.visibility import server as visibility
from shim.model.visibility import ROOT
from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice, namespace, node, pod
from tests.support.rig import Rig
from tests.support.views import member

QUEUES = """
partitions:
  - name: default
    placementrules: [{name: provided}]
    queues:
      - name: root
        submitacl: '*'
        queues:
          - {name: ml, limits: [{users: ['*'], maxresources: {vcore: 50}}]}
          - {name: urgent, resources: {guaranteed: {vcore: 8}}}
"""
MINE = f"{ROOT}/namespaces/default"


def theirs(manifest):
    manifest["metadata"]["namespace"] = "secret-team"
    return manifest


@pytest.fixture
def rig():
    """Everything of the other team has `secret` in its name, and is in the way."""
    rig = Rig(QUEUES)
    rig.apply(namespace("secret-team"), node("gpu-1"), gpu_class(), gpu_slice("gpu-1", 2))
    rig.apply(theirs(gpu_claim("secret-claim", 2)), gpu_claim("wanted", 1))
    rig.apply(theirs(member("secret-0", "secret-app", "secret-user", cpu=7, claims=["secret-claim"])))
    rig.apply(*(theirs(member(f"secret-{n}", "secret-app", "secret-user", cpu=20)) for n in (1, 2)))
    rig.apply(theirs(member("secret-3", "secret-app", "secret-user", claims=["secret-missing"])))
    rig.apply(member("gpu", "mine", claims=["wanted"]), member("cpu", "mine", cpu=4))
    rig.apply(member("urgent", "hurry", queue="root.urgent", cpu=4))
    return rig


@pytest.fixture
async def api(scheduler):
    inner = server.application(scheduler)
    app = visibility.application(scheduler.dispatcher.cache, inner[server.QUERIES], inner[server.ROUTES])
    async with TestClient(TestServer(app)) as client:
        yield client


async def test_no_answer_names_anything_of_another_namespace(api):
    subjects = ("pod/gpu", "pod/cpu", "pod/urgent", "claim/wanted", "queue/root.ml", "queue/root")
    paths = [
        "apps?ended",
        "pods?node=gpu-1",
        "pods?namespace=secret-team",
        "queues",
        *(f"explain/{each}" for each in subjects),
    ]
    paths += ["dashboard/summary", "dashboard/pods", "history/pod/default/gpu"]
    named = 0
    for path in paths:
        mine, everyones = await api.get(f"{MINE}/views/{path}"), await api.get(f"{ROOT}/views/{path}")
        assert (mine.status, "secret" in await mine.text()) == (200, False), await mine.text()
        named += "secret" in await everyones.text()
    assert named >= 8
    plan = await api.post(f"{MINE}/plans", json={"objects": [member("new", "more", queue="root.urgent", cpu=4)]})
    assert (plan.status, "secret" in await plan.text()) == (200, False)


@pytest.mark.parametrize("path", ["explain/pod/sec", "explain/app/secr", "explain/claim/sec", "history/app/secret-ap"])
async def test_a_near_name_is_not_suggested_from_another_namespace(api, path):
    reply = await api.get(f"{MINE}/views/{path}")
    assert (reply.status, re.search(r"secret-(\d|app|claim)", await reply.text())) == (404, None)


async def test_what_is_not_of_the_namespace_is_refused(api, rig):
    (other,) = (name for name in rig.cache.tasks.apps.by_id if "secret" in name)
    for path, status in {
        **dict.fromkeys(("nodes", "devices", "groups", "configuration", "dashboard/nodes", "fsm/node"), 403),
        **dict.fromkeys(("explain/pod/secret-team/secret-0", "explain/node/gpu-1", "explain/job/secret-team/x"), 403),
        **dict.fromkeys((f"explain/app/{other}", f"history/app/{other}", "history/pod/secret-team/secret-0"), 404),
    }.items():
        assert (await api.get(f"{MINE}/views/{path}")).status == status, path
    for body in ({"drain": "gpu-1"}, {"queues": ""}, {"consolidate": True}, {"objects": [theirs(pod("p"))]}):
        assert (await api.post(f"{MINE}/plans", json=body)).status == 403


async def test_an_id_that_another_namespace_had_first_still_finds_ones_own_application(api, rig):
    rig.apply(theirs(member("secret-9", "etl")))
    rig.apply(member("one", "etl"), member("two", "etl"))
    assert "has 2 pods" in (await (await api.get(f"{MINE}/views/explain/app/etl")).json())["summary"]


def test_the_gang_that_preempted_is_not_named_even_after_it_has_gone(rig):
    told = {"cause": "preempted for gang secret-llm of queue root.ml", "reason": "gang mine needs room for 2 pods"}
    assert redacted("default", rig.cache, told) == told | {"cause": "preempted for gang (hidden) of queue root.ml"}
