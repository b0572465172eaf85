"""Credentials from files and plugins, and their renewal."""

import asyncio
import json
import os
import pty
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from shim.kube.client import connect
from shim.kube.credentials import REREAD_PERIOD
from shim.kube.errors import ApiError
from shim.kube.exec_plugin import PLUGIN_DEADLINE
from shim.util.errors import UserError
from tests.support.waiting import until

API_VERSION = "client.authentication.k8s.io/v1"
NOWHERE = {"server": "http://127.0.0.1:1"}


def plugin_user(script, **settings):
    return {"exec": {"apiVersion": API_VERSION, "command": "sh", "args": ["-c", script], **settings}}


def self_signed(common_name):
    """A certificate and its key, as a plugin prints them."""
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string(f"CN={common_name}")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1))
    return {
        "clientCertificateData": builder.sign(key, None).public_bytes(Encoding.PEM).decode(),
        "clientKeyData": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
    }


class Issuer:
    """A plugin that prints whatever it was last given, and counts its runs."""

    def __init__(self, folder):
        self.reply, self._runs = folder / "reply", folder / "runs"
        self.user = plugin_user(f"echo >> '{self._runs}'; cat '{self.reply}'")

    def issue(self, lifetime=None, **status):
        if lifetime:
            status["expirationTimestamp"] = (datetime.now(UTC) + timedelta(seconds=lifetime)).isoformat()
        self.reply.write_text(json.dumps({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status}))

    @property
    def runs(self):
        return len(self._runs.read_text())


@pytest.fixture
def issuer(tmp_path):
    return Issuer(tmp_path)


@pytest.fixture
async def mirror():
    """The cluster section for a server that replies with the token it got, or with 401 for the token `revoked`."""

    async def reply(request):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        return web.Response(text=token, status=401 if token == "revoked" else 200)

    async with RawTestServer(reply) as server:
        yield {"server": str(server.make_url(""))}


async def wait_for_token(client, token):
    async with asyncio.timeout(20):
        while await client.get("/") != token:
            pass


async def test_a_token_file_is_read_again_each_minute(clock, mirror, write_kubeconfig, tmp_path):
    (tmp_path / "token").write_text("old\r\n")
    async with await connect(write_kubeconfig(mirror, {"tokenFile": "token"})) as client:
        (tmp_path / "token").write_text("new\n")
        assert await client.get("/") == b"old"
        clock.tick(REREAD_PERIOD)
        await wait_for_token(client, b"new")


async def test_a_plugin_token_is_renewed_before_it_expires_without_delaying_requests(
    clock, mirror, write_kubeconfig, issuer
):
    issuer.issue(1000, token="old")
    async with await connect(write_kubeconfig(mirror, issuer.user)) as client:
        issuer.issue(5000, token="new")
        clock.tick(700)
        assert (await client.get("/"), issuer.runs) == (b"old", 1)
        clock.tick(110)
        assert await client.get("/") == b"old"
        await wait_for_token(client, b"new")
    assert issuer.runs == 2


async def test_an_expired_token_is_never_sent(clock, mirror, write_kubeconfig, issuer):
    issuer.issue(1000, token="old")
    async with await connect(write_kubeconfig(mirror, issuer.user)) as client:
        issuer.issue(5000, token="new")
        clock.tick(1001)
        assert await asyncio.gather(*(client.get("/") for _ in range(20))) == [b"new"] * 20
    assert issuer.runs == 2


async def test_many_refused_requests_share_one_reload(mirror, write_kubeconfig, issuer):
    issuer.issue(token="revoked")
    async with await connect(write_kubeconfig(mirror, issuer.user)) as client:
        issuer.issue(token="new")
        assert await asyncio.gather(*(client.post("/", {}) for _ in range(64))) == [b"new"] * 64
    assert issuer.runs == 2


async def test_a_failed_reload_is_logged_and_the_refusal_stands(mirror, write_kubeconfig, issuer, logs):
    issuer.issue(token="revoked")
    async with await connect(write_kubeconfig(mirror, issuer.user)) as client:
        issuer.reply.unlink()
        with pytest.raises(ApiError, match="401 Unauthorized"):
            await client.get("/")
    [entry] = logs
    assert "failed with status 1" in entry["cause"]


async def test_credentials_for_another_cluster_are_not_taken(mirror, write_kubeconfig, logs):
    async with await connect(write_kubeconfig(mirror, {"token": "revoked"})) as client:
        write_kubeconfig(NOWHERE, {"token": "for-another-cluster"})
        with pytest.raises(ApiError, match="401 Unauthorized"):
            await client.get("/")
    assert "now names another server" in logs[0]["cause"]


async def test_a_renewed_client_certificate_is_used_for_new_requests(clock, write_kubeconfig, issuer, tmp_path):
    async def reply(request):
        return web.Response(text=request.get_extra_info("peercert")["subject"][0][0][1])

    identities = {name: self_signed(name) for name in ("server", "first", "second", "third")}
    (tmp_path / "server.pem").write_text("".join(identities["server"].values()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    context.load_verify_locations(cadata="".join(pair["clientCertificateData"] for pair in identities.values()))
    context.verify_mode = ssl.CERT_REQUIRED
    server = RawTestServer(reply)
    await server.start_server(ssl=context)
    cluster = {"server": str(server.make_url("")), "insecure-skip-tls-verify": True}
    issuer.issue(1000, **identities["first"])
    async with server, await connect(write_kubeconfig(cluster, issuer.user)) as client:
        assert await client.get("/") == b"first"
        for name in ("second", "third"):
            clock.tick(1001)
            issuer.issue(1000, **identities[name])
            assert await client.get("/") == name.encode()


async def test_a_plugin_gets_its_variables_and_the_cluster(mirror, write_kubeconfig, issuer, tmp_path):
    issuer.issue(token="any")
    script = f"""printf %s "$KUBERNETES_EXEC_INFO" > "$OUT"; cat '{issuer.reply}'"""
    user = plugin_user(script, provideClusterInfo=True, env=[{"name": "OUT", "value": str(tmp_path / "info")}])
    config = {"audience": "ours", "unset": None}
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": config}, {"name": "other", "extension": 1}]
    async with await connect(write_kubeconfig(mirror | {"extensions": extensions}, user)):
        spec = json.loads((tmp_path / "info").read_text())["spec"]
    assert spec == {"interactive": False, "cluster": mirror | {"config": config}}


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (
            plugin_user("", command="no-such-plugin", installHint="Install\nit."),
            "No such file or directory. Install it.",
        ),
        (plugin_user("echo s3cret; echo 'please log in' >&2; exit 3"), "failed with status 3: please log in"),
        (plugin_user("echo s3cret"), "did not print an ExecCredential"),
        (plugin_user("""echo '{"apiVersion": "v0", "status": {"token": "s3cret"}}'"""), "speaks v0"),
        (plugin_user(f"""echo '{{"apiVersion": "{API_VERSION}", "status": {{}}}}'"""), "neither a token nor"),
    ],
)
async def test_a_failing_plugin_is_named(write_kubeconfig, user, cause):
    with pytest.raises(UserError, match="credential plugin") as raised:
        await connect(write_kubeconfig(NOWHERE, user))
    assert cause in str(raised.value)
    assert "s3cret" not in str(raised.value)


def test_at_a_terminal_a_plugin_can_ask_the_user(write_kubeconfig, issuer):
    issuer.issue(token="any")
    user = plugin_user(f"echo 'Password?' >&2; read word; [ \"$word\" = sesame ] && cat '{issuer.reply}'")
    script = "import asyncio, sys, shim.kube.credentials as c; asyncio.run(c.load_credentials(sys.argv[1]))"
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "r+b", buffering=0) as keyboard, os.fdopen(terminal) as tty:
        keyboard.write(b"sesame\n")
        subprocess.run(
            [sys.executable, "-c", script, write_kubeconfig(NOWHERE, user)], stdin=tty, stderr=tty, check=True
        )
        assert b"Password?" in keyboard.read(1000)


async def test_a_plugin_that_hangs_is_stopped(clock, write_kubeconfig, tmp_path):
    pid_file = tmp_path / "pid"
    user = plugin_user(f"echo $$ > '{pid_file}'; exec sleep 600")
    attempt = asyncio.create_task(connect(write_kubeconfig(NOWHERE, user)))
    await until(lambda: pid_file.exists() and pid_file.read_text())
    await until(lambda: attempt.done() or not clock.tick(PLUGIN_DEADLINE))
    with pytest.raises(UserError, match="gave no answer within 30 s"):
        await attempt
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)


def test_the_packages_loader_works_in_a_command_that_imports_it_in_parts(write_kubeconfig):
    path = write_kubeconfig({"server": "https://127.0.0.1:1"}, {"username": "ada", "password": "secret"})
    program = f"""
import asyncio, sys
from shim.cli.main import _import_kubernetes_in_parts
_import_kubernetes_in_parts()
from shim.kube.credentials import load_credentials
print(*asyncio.run(load_credentials({str(path)!r})).headers[0], "kubernetes.client" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "Authorization Basic YWRhOnNlY3JldA== False\n"
