"""Who can reach the core, and how much they can ask of it."""

import asyncio
import stat
import tempfile
from pathlib import Path
from urllib.parse import unquote

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from shim.core.rpc import serve
from shim.dispatch.link import open_channel
from shim.model.wire import MAX_MESSAGE_BYTES
from tests.support.certificates import Authority


async def refusal(call):
    with pytest.raises(grpc.aio.AioRpcError) as refused:
        await call
    return refused.value.code()


@pytest.fixture
def temporary(monkeypatch):
    """A short TMPDIR, with characters that mean something in an address."""
    with tempfile.TemporaryDirectory(prefix="%41 ?#") as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


@pytest.mark.parametrize("below", ["", "long" * 30], ids=["short", "long"])
async def test_the_embedded_socket_is_private_whatever_the_temporary_folder(temporary, below, monkeypatch):
    (temporary / below).mkdir(exist_ok=True)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary / below))
    async with serve.serving_privately() as address, open_channel(address) as channel:
        assert await HealthStub(channel).Check(HealthCheckRequest())
        path = Path(unquote(address.removeprefix("unix:")))
        assert [stat.filemode(part.stat().st_mode) for part in (path.parent, path)] == ["drwx------", "srw-------"]
    assert not path.parent.exists()


async def test_only_the_folder_of_a_dead_core_is_removed(temporary):
    dead, starting, other = (temporary / name for name in ("ykshim-core-dead", "ykshim-core-starting", "other"))
    for folder in (dead, starting, other):
        folder.mkdir()
    for folder in (dead, other):
        (folder / "socket").touch()
    (temporary / "ykshim-core-link").symlink_to(other)
    async with serve.serving_privately() as living, serve.serving_privately(), open_channel(living) as channel:
        assert await HealthStub(channel).Check(HealthCheckRequest())
    assert [path.exists() for path in (dead, starting, other / "socket")] == [False, True, True]


async def test_a_client_follows_the_rotation_to_a_new_authority(tmp_path):
    authority = Authority(tmp_path)
    server, client = authority.issue("server"), authority.issue("client")
    async with serve.serving("127.0.0.1:0", server) as port:
        address = f"127.0.0.1:{port}"
        async with open_channel(address) as plain:
            assert await refusal(HealthStub(plain).Check(HealthCheckRequest())) is grpc.StatusCode.UNAVAILABLE
        async with open_channel(address, client) as channel:
            health = HealthStub(channel)
            successor = Authority(tmp_path)
            for name in ("server", "client"):
                successor.issue(name)
            assert await refusal(health.Check(HealthCheckRequest())) is grpc.StatusCode.UNAVAILABLE
            async with asyncio.timeout(30):
                while await health.Check(HealthCheckRequest()).code() is not grpc.StatusCode.OK:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)


async def test_a_large_message_is_refused():
    async with serve.serving("127.0.0.1:0") as port, open_channel(f"127.0.0.1:{port}") as channel:
        large = HealthCheckRequest(service="x" * MAX_MESSAGE_BYTES)
        assert await refusal(HealthStub(channel).Check(large)) is grpc.StatusCode.RESOURCE_EXHAUSTED


async def test_too_many_calls_are_refused(monkeypatch):
    monkeypatch.setattr(serve, "MAX_CALLS", 2)
    async with serve.serving("127.0.0.1:0") as port, open_channel(f"127.0.0.1:{port}") as channel:
        health, request = HealthStub(channel), HealthCheckRequest()
        watches = [health.Watch(request), health.Watch(request)]
        for watch in watches:
            await watch.read()
        for _ in range(5):
            assert await refusal(health.Check(request)) is grpc.StatusCode.RESOURCE_EXHAUSTED
        watches[0].cancel()
        async with asyncio.timeout(30):
            while await health.Check(request).code() is not grpc.StatusCode.OK:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
