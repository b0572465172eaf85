"""A scheduler with every protection on, against the API server's own reviews."""

import ssl

import pytest
import urllib3
from typer.testing import CliRunner

from shim.cli.main import app
from shim.sandbox import manifests
from shim.sandbox.control_plane import free_port
from shim.util.errors import UserError
from tests.support.certificates import Authority
from tests.support.core import CoreProcess

RBAC = "rbac.authorization.k8s.io"


class Secured:
    def __init__(self, ykshim, authority, *flags):
        self.files = authority.issue("http")
        tls = ("--tls-cert", self.files.cert, "--tls-key", self.files.key)
        self.scheduler = ykshim("--auth", "kubernetes", "--log-level", "debug", *tls, *flags, wait=False)
        self.url = self.scheduler.url.replace("http", "https")
        self.scheduler.process.wait_until(self._is_ready, 60)

    def ask(self, path, token=None, method="GET"):
        with urllib3.PoolManager(ssl_context=ssl.create_default_context(cafile=self.files.ca), retries=False) as pool:
            return pool.request(method, self.url + path, headers={"Authorization": f"Bearer {token}"} if token else {})

    def _is_ready(self):
        try:
            return self.ask("/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False


def token_for(cluster, name, *urls):
    """Of a new service account that may get these URLs."""
    metadata = {"name": name}
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    rules = [{"nonResourceURLs": [url], "verbs": ["get"]} for url in urls]
    head = {"apiVersion": f"{RBAC}/v1", "metadata": metadata}
    cluster.create({**head, "kind": "ClusterRole", "rules": rules})
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}
    subject = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
    cluster.create({**head, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": [subject]})
    return cluster.mint_token(name)


def test_the_port_grants_what_rbac_does_and_leaks_nothing(cluster, ykshim, tmp_path):
    cluster.create(manifests.node("n1"))
    reader, scraper = token_for(cluster, "reader", "/ykshim/*"), token_for(cluster, "scraper", "/metrics")
    server = Secured(ykshim, Authority(tmp_path))

    assert server.ask("/api/v1/leader", reader).json()["role"] == "leader"
    assert server.ask("/api/v1/nodes").headers["WWW-Authenticate"] == "Bearer"
    assert [server.ask("/api/v1/nodes", token).status for token in (None, "planted", scraper)] == [401, 401, 403]
    assert [server.ask("/metrics", token).status for token in (None, reader, scraper)] == [401, 403, 200]
    assert "may not post" in server.ask("/ws/v1/validate-conf", reader, "POST").json()["message"]
    assert all(server.ask(path).status != 401 for path in ("/healthz", "/", "/ui/absent"))
    assert all(server.ask(path).status != 200 for path in ("/ui/%2e%2e/api/v1/nodes", "/ui%2f..%2fmetrics"))

    def nodes(*flags):
        return CliRunner().invoke(app, ["nodes", "--server", server.url, *flags], catch_exceptions=False).stdout

    (tmp_path / "token").write_text(f"{reader}\n")
    assert "n1" in nodes("--ca-file", str(server.files.ca), "--token-file", str(tmp_path / "token"))
    with pytest.raises(UserError, match="give one with --token-file"):
        nodes("--ca-file", str(server.files.ca))
    with pytest.raises(UserError, match="is not trusted"):
        nodes()

    dumps = [server.ask(path, reader) for path in ("/debug/fullstatedump", "/debug/stack", "/ws/v1/config")]
    assert [dump.status for dump in dumps] == [200] * 3
    seen = server.scheduler.output() + "".join(dump.data.decode() for dump in dumps)
    assert not any(secret in seen for secret in (reader, scraper, "planted", server.files.key.read_text().split()[3]))


def test_scheduling_over_mutual_tls_outlives_a_change_of_authority(cluster, ykshim, tmp_path):
    def issue():
        authority = Authority(tmp_path)
        return authority.issue("core"), authority.issue("shim")

    server, client = issue()
    serving = ("--tls-cert", server.cert, "--tls-key", server.key, "--tls-ca", server.ca)
    dialling = ("--core-client-cert", client.cert, "--core-client-key", client.key, "--core-ca", client.ca)
    cluster.create(manifests.node("n1"))
    with CoreProcess(tmp_path / "first.log", f"127.0.0.1:{free_port()}", *serving) as core:
        ykshim("--core", core.address, *dialling)
        assert cluster.wait_bound(cluster.create(manifests.pod("before"))) == "n1"
    issue()
    with CoreProcess(tmp_path / "second.log", core.address, *serving):
        assert cluster.wait_bound(cluster.create(manifests.pod("after"))) == "n1"
