"""Certificates and proxies that kubectl accepts."""

import asyncio
import contextlib
import ssl
from datetime import datetime

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from shim.kube.client import connect
from shim.kube.errors import TransportError

REPLY = bytes(3_000_000)


@pytest.fixture
async def server(tmp_path):
    """It is `api.test`, by the chain root.crt, intermediate.crt, leaf.crt. None has an Authority Key Identifier."""
    issuer = None
    for label in ("stranger", "root", "intermediate", "leaf"):
        key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string(f"CN={label}")
        signer, signer_name = issuer if label in ("intermediate", "leaf") else (key, name)
        dates = datetime(2020, 1, 1), datetime(2120, 1, 1)
        builder = x509.CertificateBuilder(signer_name, name, key.public_key(), x509.random_serial_number(), *dates)
        builder = builder.add_extension(x509.BasicConstraints(label != "leaf", None), critical=True)
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("api.test")]), critical=False)
        (tmp_path / f"{label}.crt").write_bytes(builder.sign(signer, None).public_bytes(Encoding.PEM))
        issuer = key, name
    chain = b"".join((tmp_path / name).read_bytes() for name in ("leaf.crt", "intermediate.crt"))
    (tmp_path / "server.pem").write_bytes(chain + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")

    async def reply(_):
        return web.Response(body=REPLY)

    server = RawTestServer(reply)
    await server.start_server(ssl=context)
    async with server:
        yield server


@pytest.fixture
async def socks(server):
    """The URL of a SOCKS5 proxy that leads every name to the server, and the logins and names that it has seen."""
    seen = []

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def serve(reader, writer):
        async def field(skip=0):
            return await reader.readexactly((await reader.readexactly(skip + 1))[-1])

        await field(skip=1)
        writer.write(b"\5\2")
        seen.extend([await field(skip=1), await field()])
        writer.write(b"\1\0")
        seen.append(await field(skip=4))
        await reader.readexactly(2)
        from_server, to_server = await asyncio.open_connection(server.host, server.port)
        writer.write(b"\5\0\0\1" + bytes(6))
        await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        yield f"socks5://me:p%40ss@127.0.0.1:{proxy.sockets[0].getsockname()[1]}", seen


@pytest.fixture
def fetch(write_kubeconfig):
    async def fetch(url, trusted, **settings):
        cluster = {key.replace("_", "-"): value for key, value in settings.items()}
        cluster |= {"server": str(url), "certificate-authority": f"{trusted}.crt"}
        async with await connect(write_kubeconfig(cluster, {})) as client:
            return await client.get("/")

    return fetch


@pytest.mark.parametrize("trusted", ["root", "intermediate", "leaf"])
async def test_any_certificate_of_the_chain_can_be_the_one_trusted(server, fetch, trusted):
    assert await fetch(server.make_url(""), trusted, tls_server_name="api.test") == REPLY


async def test_a_socks_proxy_gets_the_login_and_resolves_the_name(socks, fetch):
    url, seen = socks
    assert await fetch("https://api.test", "root", proxy_url=url) == REPLY
    assert seen == [b"me", b"p@ss", b"api.test"]
    assert await fetch("https://tunnel.test", "root", proxy_url=url, tls_server_name="api.test") == REPLY


@pytest.mark.parametrize(("host", "trusted"), [("tunnel.test", "root"), ("api.test", "stranger")])
async def test_the_server_is_verified_through_a_socks_proxy(socks, fetch, host, trusted):
    with pytest.raises(TransportError, match="certificate is not trusted"):
        await fetch(f"https://{host}", trusted, proxy_url=socks[0])
