"""Informers follow a real API server through every interruption."""

import asyncio
import json
import re
import time

import aiohttp
import pytest

from shim.kube import informer as informer_module
from shim.kube import paging
from shim.kube.client import connect
from shim.kube.informer import UNSERVED_RECHECK_PERIOD, Informer
from shim.kube.kinds import CONFIG_MAP, DEVICE_TAINT_RULE, RESOURCE_CLAIM, RESOURCE_SLICE, Kind
from shim.kube.kubeconfig import current_profile
from shim.model.meta import KubeObject, Slim
from shim.sandbox import manifests
from shim.util.errors import UserError
from tests.support.proxy import ALWAYS
from tests.support.waiting import until

LIST, WATCH = r"GET .*\?limit=", r"GET .*\?watch=true"
ABSENT = Kind("Widget", "example.com/v1", "widgets", namespaced=False)


class Data(Slim, frozen=True):
    value: str = ""

    def __post_init__(self):
        if self.value == "undecodable":
            raise ValueError("not a value")


class ConfigMap(KubeObject, frozen=True):
    data: Data = Data()


class Follower:
    """A running informer, with what its handler was told."""

    def __init__(self, client, kind, **options):
        self.objects, self.changes = {}, []
        self.informer = Informer(client, kind, ConfigMap, self._handle, namespace="default", **options)
        self.task = asyncio.create_task(self.informer.run())

    def _handle(self, key, changed):
        name = key.removeprefix("default/")
        self.changes.append((name, changed and changed.data.value))
        self.objects[name] = changed
        if name == "explosive":
            raise RuntimeError("a bug in the handler")

    async def sees(self, *changes):
        await until(lambda: len(self.changes) >= len(changes) or self.task.done())
        assert self.changes == list(changes)
        self.changes.clear()


@pytest.fixture
async def follow(client, cluster):
    followers = []

    def start(kind=CONFIG_MAP, client=client, **options):
        followers.append(Follower(client, kind, **options))
        return followers[-1]

    yield start
    for follower in followers:
        follower.task.cancel()
        await asyncio.wait([follower.task])


@pytest.fixture
def put(cluster):
    def put(name, value="", **data):
        body = {"kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value, **data}}
        return cluster.patch("ConfigMap", name, body) if cluster.find("ConfigMap", name) else cluster.create(body)

    return put


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    monkeypatch.setattr(paging, "MAX_GROWTH", 1)


@pytest.fixture
async def restricted(sandbox, cluster):
    """Makes a client whose user may do only one thing with config maps."""
    clients = []

    async def connect_as(verb):
        name = f"may-{verb}"
        rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": [verb]}
        binding = {"roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "ServiceAccount", "name": name}]}
        for kind, fields in {"ServiceAccount": {}, "Role": {"rules": [rule]}, "RoleBinding": binding}.items():
            cluster.create({"kind": kind, "metadata": {"name": name}, **fields})
        right = {"verb": verb, "resource": "configmaps", "namespace": "default"}
        question = {"user": f"system:serviceaccount:default:{name}", "resourceAttributes": right}
        review = {"kind": "SubjectAccessReview", "metadata": {}, "spec": question}
        cluster.eventually(lambda: cluster.create(review)["status"]["allowed"])
        clients.append(await connect(str(sandbox.kubeconfig_for(name))))
        return clients[-1]

    yield connect_as
    for client in clients:
        await client.close()


def event(change, body):
    return json.dumps({"type": change, "object": body}).encode() + b"\n"


def entries(logs, text):
    return [entry for entry in logs if text in entry["event"]]


async def test_lists_in_pages_and_then_watches(small_pages, follow, put, cluster, proxy):
    for name in "abcde":
        put(name)
    follower = follow()
    await follower.informer.synced.wait()
    assert follower.changes == [(name, "") for name in "abcde"]
    assert proxy.count(LIST) == 3
    follower.changes.clear()
    listed_at = follower.informer.last_contact
    put("f", "1")
    put("a", "2", padding="<" * 1_000_000)  # Six megabytes of JSON on one line.
    cluster.delete("ConfigMap", "b")
    await follower.sees(("f", "1"), ("a", "2"), ("b", None))
    assert follower.informer.last_contact > listed_at


async def test_a_field_selector_holds_for_list_and_watch(follow, put):
    put("a")
    put("b")
    follower = follow(field_selector="metadata.name=b")
    await follower.sees(("b", ""))
    put("a", "1")
    put("b", "1")
    await follower.sees(("b", "1"))


@pytest.mark.parametrize(("status", "body"), [(410, None), (200, event("ERROR", {"code": 410})), (200, b"<html>\n")])
async def test_a_new_list_yields_only_the_differences(follow, put, cluster, proxy, status, body):
    for name in ("changed", "deleted", "recreated", "same"):
        put(name)
    proxy.answer(WATCH, status, body=body, times=1 if status == 200 else 2)
    follower = follow()
    await follower.informer.synced.wait()
    follower.changes.clear()
    # The event loop is blocked during these writes, so the informer misses them all.
    put("added")
    put("changed", "1")
    cluster.delete("ConfigMap", "deleted")
    cluster.delete("ConfigMap", "recreated")
    uid = put("recreated")["metadata"]["uid"]
    await follower.sees(("added", ""), ("changed", "1"), ("recreated", ""), ("deleted", None))
    assert follower.objects["recreated"].metadata.uid == uid
    assert proxy.count(LIST) == 2


async def test_a_list_that_expires_between_pages_starts_over(small_pages, follow, put, cluster, proxy):
    for name in "abc":
        put(name)
    proxy.answer("continue=", 410, times=ALWAYS)
    follower = follow()
    await follower.sees(("a", ""), ("b", ""))
    assert not follower.informer.synced.is_set()
    cluster.delete("ConfigMap", "a")
    await follower.sees(("c", ""), ("a", None))


async def test_a_throttled_page_is_asked_for_again(small_pages, follow, put, proxy):
    for name in "abc":
        put(name)
    proxy.answer("continue=", 429)
    await follow().sees(("a", ""), ("b", ""), ("c", ""))
    assert (proxy.count(LIST), proxy.count("continue=")) == (3, 2)


async def test_a_broken_watch_resumes_without_a_list(follow, put, proxy):
    follower = follow()
    await follower.informer.synced.wait()
    put("a")
    await follower.sees(("a", ""))
    proxy.reset(WATCH)
    proxy.cut()
    put("b")
    await follower.sees(("b", ""))
    assert (proxy.count(LIST), proxy.count(WATCH)) == (1, 3)


async def test_a_watch_resumes_from_its_bookmark(follow, proxy):
    proxy.answer(WATCH, 200, body=event("BOOKMARK", {"metadata": {"resourceVersion": "987654321"}}))
    follower = follow()
    await until(lambda: proxy.count(WATCH) == 2)
    assert re.search(r"allowWatchBookmarks=true&resourceVersion=987654321&timeoutSeconds=\d+", proxy.requests[-1])
    assert follower.changes == []


@pytest.mark.parametrize("websockets", [True, False])
async def test_a_silent_watch_is_replaced_within_15_seconds(clock, follow, put, proxy, logs, websockets):
    proxy.passes_websockets = websockets
    follower = follow()
    await follower.informer.synced.wait()
    put("a")
    await follower.sees(("a", ""))
    proxy.mute()
    put("b")
    for _ in range(15):
        clock.tick(1)
        await asyncio.sleep(0.01)
    await until(lambda: logs)
    assert "silent for" in logs[0]["cause"]
    await follower.sees(("b", ""))


async def test_a_quiet_watch_stays_open_while_its_pings_are_answered(clock, follow, put, proxy):
    follower = follow()
    await follower.informer.synced.wait()
    put("a")
    await follower.sees(("a", ""))
    for _ in range(20):
        await asyncio.sleep(0.01)
        clock.tick(9)
        await until(lambda: follower.informer.silence < 9)
    assert proxy.count(WATCH) == 1


async def test_short_watches_take_the_place_of_a_websocket_that_a_proxy_refuses(follow, proxy, monkeypatch):
    monkeypatch.setattr(informer_module, "PLAIN_WATCH_LIFETIME", (1, 1))
    proxy.answer(r"timeoutSeconds=\d{3}", 502, times=ALWAYS)
    informer = follow().informer
    await until(lambda: proxy.count("timeoutSeconds=1$") == 2)
    assert time.monotonic() - informer.last_contact - informer.silence > 0.5
    assert (proxy.count(LIST), proxy.count(WATCH)) == (1, 3)


@pytest.mark.parametrize("request_", [LIST, WATCH])
async def test_retry_after_is_honoured(clock, follow, put, proxy, logs, request_):
    proxy.answer(request_, 429, retry_after=120)
    follower = follow()
    await until(lambda: logs)
    assert logs[0]["pause"] >= 120
    assert proxy.count(request_) == 1
    put("a")
    clock.tick(121)
    await follower.sees(("a", ""))


@pytest.mark.parametrize(("pattern", "status", "body"), [(LIST, 500, None), (WATCH, 200, b"")])
async def test_repeated_failures_back_off(clock, follow, proxy, logs, pattern, status, body):
    proxy.answer(pattern, status, body=body, times=ALWAYS)
    follow()
    for failures in range(1, 9):
        await until(lambda failures=failures: len(logs) >= failures)
        clock.tick(logs[-1]["pause"])
    assert logs[0]["pause"] <= 0.2
    assert 5 <= logs[7]["pause"] <= 10


async def test_an_undecodable_object_is_reported_once_and_its_deletion_delivered(follow, put, cluster, logs):
    put("a", "undecodable")
    put("b", "good")
    follower = follow()
    await follower.sees(("b", "good"))
    put("a", "undecodable", again="yes")
    put("b", "undecodable")
    put("a", "fixed")
    cluster.delete("ConfigMap", "b")
    await follower.sees(("a", "fixed"), ("b", None))
    assert [entry["key"] for entry in entries(logs, "cannot be decoded")] == ["default/a", "default/b"]


async def test_a_claim_with_bottomless_parameters_does_not_stop_the_rest(follow, client, cluster, proxy, logs):
    claim = manifests.gpu_claim("bottomless")
    claim["spec"]["devices"]["config"] = [{"opaque": {"driver": "example.com", "parameters": {"deep": "HERE"}}}]
    body = json.dumps(claim).replace('"HERE"', "[" * 3000 + "]" * 3000)
    headers = {
        "Authorization": f"Bearer {current_profile(str(proxy.kubeconfig)).user.token}",
        "Content-Type": "application/json",
    }
    async with aiohttp.request("POST", proxy.url + RESOURCE_CLAIM.path("default"), data=body, headers=headers) as reply:
        assert reply.ok
    try:
        cluster.create(manifests.gpu_claim("plain"))
        await follow(RESOURCE_CLAIM).sees(("plain", ""))
    finally:
        await client.delete(RESOURCE_CLAIM.path("default", "bottomless"))
    assert "nested more than" in entries(logs, "cannot be decoded")[0]["cause"]


async def test_a_failing_handler_does_not_stop_the_stream(follow, put, logs):
    follower = follow()
    await follower.informer.synced.wait()
    put("explosive")
    put("next")
    await follower.sees(("explosive", ""), ("next", ""))
    assert [entry["key"] for entry in entries(logs, "failed to handle")] == ["default/explosive"]


async def test_a_long_list_lets_other_tasks_run(follow, proxy):
    items = [{"metadata": {"name": f"m{number}", "resourceVersion": "1"}} for number in range(500)]
    proxy.answer(LIST, 200, body=json.dumps({"metadata": {"resourceVersion": "1"}, "items": items}).encode())
    follower, progress = follow(), set()
    while not follower.informer.synced.is_set():
        progress.add(len(follower.changes))
        await asyncio.sleep(0)
    assert progress >= {100, 200, 300, 400}


async def test_an_optional_api_may_go_and_come_back(clock, follow, put, proxy, logs):
    put("a")
    proxy.answer(WATCH, 404, times=2)
    follower = follow(optional=True)
    await follower.informer.synced.wait()
    missing = proxy.answer(LIST, 404, times=2)
    await follower.sees(("a", ""), ("a", None))
    assert not follower.informer.served
    clock.tick(UNSERVED_RECHECK_PERIOD)
    await until(lambda: missing.hits == 2)
    await until(lambda: proxy.count(LIST) == 4 or not clock.tick(10))
    await follower.sees(("a", ""))
    await until(lambda: follower.informer.served)
    assert len(entries(logs, "lacks this API")) == 1


async def test_an_absent_optional_api_counts_as_synced_even_without_permissions_to_it(follow, restricted):
    for follower in (follow(ABSENT, optional=True), follow(ABSENT, await restricted("get"), optional=True)):
        await until(follower.informer.synced.is_set)
        assert not follower.informer.served


async def test_an_absent_required_api_is_an_error(follow):
    with pytest.raises(UserError, match=r"cannot list widgets\.example\.com cluster-wide: .*v1 has no widgets"):
        await follow(ABSENT).task


async def test_older_versions_of_a_kind_are_tried_in_order(follow, cluster):
    follower = follow(DEVICE_TAINT_RULE, optional=True)
    await follower.informer.synced.wait()
    taint = {"key": "example.com/broken", "effect": "NoSchedule"}
    cluster.create({"kind": "DeviceTaintRule", "metadata": {"name": "rule"}, "spec": {"taint": taint}})
    await follower.sees(("rule", ""))


@pytest.mark.parametrize(("granted", "missing"), [("watch", "list"), ("list", "watch")])
async def test_a_missing_permission_is_named(follow, restricted, granted, missing):
    with pytest.raises(UserError, match=f"cannot {missing} configmaps in namespace default: .*RBAC.*may-{granted}"):
        await follow(client=await restricted(granted)).task


async def test_an_optional_api_that_is_served_needs_its_permissions(follow, restricted):
    with pytest.raises(UserError, match="RBAC permission to list resourceslices"):
        await follow(RESOURCE_SLICE, await restricted("get"), optional=True).task


async def test_a_permission_lost_later_is_logged_and_retried(follow, put, proxy, logs):
    follower = follow()
    await follower.informer.synced.wait()
    put("a")
    await follower.sees(("a", ""))
    proxy.answer(WATCH, 403, times=2)
    proxy.cut()
    put("b")
    await follower.sees(("b", ""))
    assert "403 Forbidden" in logs[-1]["cause"]
