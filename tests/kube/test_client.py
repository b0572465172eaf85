"""Requests against a real API server, and each way in which they fail."""

import asyncio
import json
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shim.kube.client import CHECK_DEADLINE, WRITE_DEADLINE, connect
from shim.kube.errors import ApiError, TransportError
from shim.kube.kinds import CONFIG_MAP
from shim.kube.kubeconfig import current_profile
from shim.model.meta import KubeObject, Metadata
from shim.util.errors import UserError
from tests.support.waiting import until

MAPS, MAP = CONFIG_MAP.path("default"), CONFIG_MAP.path("default", "a")
EMPTY_MAP = KubeObject(Metadata("a"))


@pytest.fixture
def admin(sandbox):
    """The cluster and user sections of a kubeconfig that works."""
    profile = current_profile(str(sandbox.kubeconfig))
    cluster = {"server": sandbox.url, "certificate-authority": profile.cluster.certificate_authority}
    return cluster, {"token": profile.user.token}


async def complaint(kubeconfig):
    async with await connect(str(kubeconfig)) as client:
        with pytest.raises(UserError) as raised:
            await client.check()
    return str(raised.value)


async def test_every_verb_over_tls(sandbox, cluster):
    async with await connect(str(sandbox.kubeconfig)) as client:
        await client.check()
        await client.post(MAPS, EMPTY_MAP)
        await client.put(MAP, {"metadata": {"name": "a"}, "data": {"put": "é"}})
        await client.patch(MAP, {"data": {"merge": "1"}})
        await client.patch(MAP, {"data": {"strategic": "1", "$patch": "replace"}}, "strategic")
        await client.patch(MAP, ({"op": "add", "path": "/data/json", "value": "é"},), "json")
        assert json.loads(await client.get(MAP))["data"] == {"strategic": "1", "json": "é"}
        with pytest.raises(ApiError) as raised:
            await client.delete(MAP, {"preconditions": {"uid": "another"}})
        assert (raised.value.status, raised.value.reason, raised.value.transient) == (409, "Conflict", False)
        await client.delete(MAP)
    assert cluster.find("ConfigMap", "a") is None


@pytest.mark.parametrize("status", [429, 500])
async def test_an_overloaded_server_is_asked_only_once(client, proxy, status):
    proxy.answer("GET", status, retry_after=3)
    with pytest.raises(ApiError) as raised:
        await client.get(MAPS)
    assert (raised.value.status, raised.value.pause, raised.value.transient) == (status, 3, True)
    assert len(proxy.requests) == 1


async def test_a_write_whose_reply_is_lost_is_not_sent_again(client, proxy, cluster):
    await client.post(MAPS, EMPTY_MAP)
    proxy.drop_reply("PUT")
    with pytest.raises(TransportError, match="closed before the reply"):
        await client.put(MAP, {"metadata": {"name": "a"}, "data": {"applied": "yes"}})
    assert proxy.count("PUT") == 1
    assert cluster.get("ConfigMap", "a")["data"] == {"applied": "yes"}


async def test_a_redirected_write_does_not_pass_for_a_success(write_kubeconfig):
    async def reply(request):
        return web.Response(status=200 if request.path == "/login" else 302, headers={"Location": "/login"})

    async with (
        RawTestServer(reply) as server,
        await connect(write_kubeconfig({"server": str(server.make_url(""))}, {})) as client,
    ):
        with pytest.raises(ApiError, match="302 Found: redirects are not followed"):
            await client.post(MAPS, EMPTY_MAP)


async def test_a_stalled_write_meets_its_deadline(clock, client, proxy):
    stall = proxy.stall("POST")
    write = asyncio.create_task(client.post(MAPS, EMPTY_MAP))
    await until(lambda: stall.hits)
    clock.tick(WRITE_DEADLINE)
    with pytest.raises(TransportError, match="no reply in time"):
        await write


async def test_a_stalled_write_does_not_hold_up_others(client, proxy, cluster):
    stall = proxy.stall("POST")
    held = asyncio.create_task(client.post(MAPS, EMPTY_MAP))
    await until(lambda: stall.hits)
    await asyncio.gather(*(client.post(MAPS, KubeObject(Metadata(f"m{number}"))) for number in range(8)))
    assert cluster.find("ConfigMap", "a") is None
    proxy.heal()
    assert json.loads(await held)["metadata"]["name"] == "a"


async def test_a_user_to_act_as_is_not_ignored(admin, write_kubeconfig):
    server, user = admin
    extra = {"example.com/team 100%": ["a", "b"]}
    user |= {"as": "ada", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    async with await connect(write_kubeconfig(server, user)) as client:
        reply = await client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    seen = json.loads(reply)["status"]["userInfo"]
    assert (seen["username"], seen["uid"], seen["groups"][:2], seen["extra"]) == ("ada", "7", ["x", "y"], extra)


async def test_check_names_a_closed_port(write_kubeconfig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        message = await complaint(write_kubeconfig({"server": f"https://me:secret@{address}"}, {}))
        assert message == f"cannot reach the API server at https://{address}: Connection refused"
        message = await complaint(write_kubeconfig({"server": address, "proxy-url": f"http://me:secret@{address}"}, {}))
        assert message.endswith(f": proxy {address}: Connection refused")
        message = await complaint(
            write_kubeconfig({"server": address, "proxy-url": f"socks5://me:secret@{address}"}, {})
        )
        assert "the SOCKS proxy failed" in message
        assert "secret" not in message


async def test_check_names_tls_failures(admin, proxy, write_kubeconfig):
    server, user = admin
    assert "certificate is not trusted" in await complaint(write_kubeconfig({"server": server["server"]}, user))
    assert "mismatch" in await complaint(write_kubeconfig(server | {"tls-server-name": "other"}, user))
    assert "TLS failed" in await complaint(write_kubeconfig({"server": proxy.url.replace("http", "https")}, user))


@pytest.mark.parametrize("user", [{"token": "wrong-token"}, {}])
async def test_check_names_refused_credentials(admin, write_kubeconfig, user):
    message = await complaint(write_kubeconfig(admin[0], user))
    assert "refused the credentials of kubeconfig" in message
    assert "wrong-token" not in message


async def test_check_names_a_server_of_another_kind(proxy):
    proxy.answer("GET", 200, body=b"<html>")
    assert "not as a Kubernetes API server" in await complaint(proxy.kubeconfig)


async def test_check_gives_up_on_a_silent_server(clock, proxy):
    stall = proxy.stall("GET")
    message = asyncio.create_task(complaint(proxy.kubeconfig))
    await until(lambda: stall.hits)
    clock.tick(CHECK_DEADLINE)
    assert "no reply in time" in await message
