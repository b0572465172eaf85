"""TLS files, and servers that follow their rotation."""

import asyncio
import contextlib
import ssl
from dataclasses import replace

import grpc
import pytest
from cryptography.hazmat.primitives import serialization
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from shim.util import tls
from shim.util.addresses import parse_address
from shim.util.errors import UserError
from tests.support.certificates import Authority


@contextlib.asynccontextmanager
async def grpc_server(files):
    server = grpc.aio.server()
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    port = server.add_secure_port("127.0.0.1:0", tls.grpc_server_credentials(files))
    await server.start()

    async def admits(client):
        credentials = tls.Rotation(client).channel_credentials() if client else grpc.ssl_channel_credentials(ca)
        async with grpc.aio.secure_channel(f"127.0.0.1:{port}", credentials) as channel:
            try:
                return bool(await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()))
            except grpc.aio.AioRpcError:
                return False

    ca = files.ca.read_bytes()
    yield admits
    await server.stop(None)


@contextlib.asynccontextmanager
async def stream_server(files):
    def greet(_, writer):
        writer.write(b"hello")
        writer.close()

    async def admits(client):
        context = ssl.create_default_context(cafile=(client or files).ca or files.cert.with_name("authority.crt"))
        if client:
            context.load_cert_chain(client.cert, client.key)
        try:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=context)
            with contextlib.closing(writer):
                return await reader.read() == b"hello"
        except OSError:
            return False

    async with await asyncio.start_server(greet, "127.0.0.1", 0, ssl=tls.http_server_context(files)) as server:
        yield admits


@pytest.mark.parametrize("serve", [grpc_server, stream_server])
async def test_only_clients_of_the_authority_are_admitted(serve, tmp_path):
    authority = Authority(tmp_path)
    stranger = replace(Authority(tmp_path, "other").issue("stranger"), ca=authority.ca)
    async with serve(authority.issue("server")) as admits:
        assert [await admits(client) for client in (authority.issue("client"), stranger, None)] == [True, False, False]


@pytest.mark.parametrize("serve", [grpc_server, stream_server])
async def test_a_rotation_takes_effect_once_it_is_complete(serve, tmp_path):
    authority = Authority(tmp_path)
    server, old_client = authority.issue("server"), authority.issue("old")
    async with serve(server) as admits:
        server.key.write_text("half written")
        assert await admits(old_client)

        successor = Authority(tmp_path)
        successor.issue("server")
        assert await admits(successor.issue("new"))
        assert not await admits(old_client)


async def test_without_an_authority_clients_need_no_certificate(tmp_path):
    async with stream_server(replace(Authority(tmp_path).issue("server"), ca=None)) as admits:
        assert await admits(None)


@pytest.mark.parametrize("use", [tls.grpc_server_credentials, tls.Rotation, tls.http_server_context])
def test_a_bad_file_is_named_with_its_fault(use, tmp_path):
    authority = Authority(tmp_path)
    good, locked, huge = authority.issue("server"), tmp_path / "locked.key", tmp_path / "huge"
    key = serialization.load_pem_private_key(good.key.read_bytes(), None)
    encryption = serialization.BestAvailableEncryption(b"secret")
    locked.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption))
    huge.write_bytes(bytes(tls.MAX_FILE_BYTES + 1))
    faults = {
        "cannot read .*absent: No such file": replace(good, cert=tmp_path / "absent"),
        "server.key holds no certificate": replace(good, cert=good.key),
        "server.crt holds no private key": replace(good, key=good.cert),
        "other.key is not the key of the first certificate": replace(good, key=authority.issue("other").key),
        "locked.key is encrypted": replace(good, key=locked),
        "locked.key holds no certificate": replace(good, ca=locked),
        "huge is larger than the limit": replace(good, ca=huge),
    }
    for message, files in faults.items():
        with pytest.raises(UserError, match=message):
            use(files)


def test_the_flags_go_together(tmp_path):
    assert tls.tls_files(None, None, None, mutual=True) is None
    assert tls.tls_files(tmp_path, tmp_path, None, mutual=False) == tls.TlsFiles(tmp_path, tmp_path)
    with pytest.raises(UserError, match="--tls-ca together"):
        tls.tls_files(tmp_path, tmp_path, None, mutual=True)
    with pytest.raises(UserError, match="--tls-key together"):
        tls.tls_files(None, None, tmp_path, mutual=False)


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example:1"])
def test_beyond_loopback_plain_text_must_be_asked_for(address, tmp_path):
    with pytest.raises(UserError, match="--insecure"):
        tls.require_protection(parse_address(address), None, insecure=False)
    tls.require_protection(parse_address(address), None, insecure=True)
    tls.require_protection(parse_address(address), tls.TlsFiles(tmp_path, tmp_path), insecure=False)
    for loopback in (":1", "127.0.0.2:1", "[::1]:1", "localhost:1"):
        tls.require_protection(parse_address(loopback), None, insecure=False)
