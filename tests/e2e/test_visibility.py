"""The chart's two replicas and roles, used from a kubeconfig alone. The API server calls the standby."""

import base64
import json
import ssl
import subprocess
import sys

import pytest
import urllib3
import yaml
from typer.testing import CliRunner

from shim.cli.main import app
from shim.model.visibility import API_SERVICE, ROOT
from shim.sandbox import manifests
from shim.sandbox.control_plane import free_port
from shim.util.errors import UserError
from tests.support import helm
from tests.support.cluster import client_for

QUEUES = """
partitions:
  - name: default
    placementrules: [{name: fixed, value: root.teams.ml}]
    queues:
      - name: root
        submitacl: '*'
        queues: [{name: teams, queues: [{name: ml, resources: {max: {vcore: %d}}}]}]
"""
TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"


class Replica:
    """What the kubelet would start from the chart's Deployment, on ports of its own."""

    def __init__(self, sandbox, cluster, folder):
        self.http, self.visibility = free_port(), free_port()
        for name, content in cluster.get("Secret", "ykshim-scheduler-tls", "yunikorn")["data"].items():
            (folder / name).write_bytes(base64.b64decode(content))
        self._pool = urllib3.PoolManager(ssl_context=ssl.create_default_context(cafile=folder / "ca.crt"))
        deployment = cluster.get("Deployment", "ykshim-scheduler", "yunikorn")
        text = " ".join(deployment["spec"]["template"]["spec"]["containers"][0]["args"])
        for placeholder, value in {
            "0.0.0.0:9080": f"127.0.0.1:{self.http}",
            "0.0.0.0:9443": f"127.0.0.1:{self.visibility}",
            "$(POD_IP)": "127.0.0.1",
            "/etc/ykshim/tls": folder,
            "/etc/ykshim/visibility": folder,
        }.items():
            text = text.replace(placeholder, str(value))
        account = sandbox.kubeconfig_for("ykshim-scheduler", "yunikorn")
        self.process = sandbox.spawn("ykshim", [sys.executable, "-m", "shim", *text.split(), "--kubeconfig", account])

    def get(self, port, path, **headers):
        return self._pool.request("GET", f"https://127.0.0.1:{port}{path}", headers=headers, retries=False)

    def says(self, words):
        try:
            return words in self.get(self.http, "/readyz").data.decode()
        except urllib3.exceptions.HTTPError:
            return False


@pytest.fixture
def replicas(sandbox, cluster, tmp_path):
    values = {"yunikornDefaults": {"queues.yaml": QUEUES % 3}, "leaseDuration": "1h", "replicas": 0}
    values["admission"] = {"verifyUsers": False}
    installed = helm.run("install", "ykshim", helm.CHART, "--kubeconfig", sandbox.kubeconfig, values=values)
    assert installed.returncode == 0, installed.stderr
    started = []
    try:
        for role in ("ok: leader", "ok: standby; the leader is"):
            started.append(Replica(sandbox, cluster, tmp_path))
            started[-1].process.wait_until(lambda role=role: started[-1].says(role))
        cluster.eventually(lambda: not started[-1].says("not yet elected"))
        # An endpoint cannot be on loopback.
        elsewhere = {"type": "ExternalName", "externalName": "127.0.0.1", "clusterIP": None, "clusterIPs": None}
        cluster.patch("Service", "yunikorn-service", {"spec": elsewhere}, "yunikorn")
        cluster.patch("APIService", API_SERVICE, {"spec": {"service": {"port": started[-1].visibility}}})
        cluster.eventually(
            lambda: cluster.get("APIService", API_SERVICE)["status"]["conditions"][0]["status"] == "True"
        )
        yield started
    finally:
        cluster.delete("APIService", API_SERVICE)
        for replica in started:
            replica.process.kill()
            print(replica.process.output())


def job(name, namespace, cpu, pods=1):
    pod = manifests.pod("-", cpu=cpu, labels={"applicationId": name})
    template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"] | {"restartPolicy": "Never"}}
    spec = {"parallelism": pods, "template": template}
    return {"kind": "Job", "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def viewer_of(sandbox, cluster, namespace):
    """A kubeconfig whose second context is that of someone with Kubernetes' own role `view` in one namespace."""
    metadata = {"name": "ada", "namespace": namespace}
    cluster.create({"kind": "ServiceAccount", "metadata": metadata})
    binding = {"roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": [{"kind": "ServiceAccount", **metadata}]}
    cluster.create({"kind": "RoleBinding", "metadata": metadata, **binding})
    path = sandbox.kubeconfig_for("ada", namespace)
    config = yaml.safe_load(path.read_text())
    config["contexts"].append({"name": "mine", "context": config["contexts"][0]["context"] | {"namespace": namespace}})
    path.write_text(yaml.safe_dump(config))
    return path


def test_an_admin_and_a_user_need_only_their_kubeconfigs(sandbox, cluster, replicas, tmp_path):
    def ykshim(*arguments, kubeconfig=sandbox.kubeconfig):
        arguments = [*map(str, arguments), "--kubeconfig", str(kubeconfig)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    for manifest in (manifests.node("n1"), manifests.namespace("vision"), manifests.namespace("rivals")):
        cluster.create(manifest)
    mine = viewer_of(sandbox, cluster, "vision")
    cluster.create(job("secret", "rivals", "2"))
    cluster.eventually(lambda: "Bound" in ykshim("pods"))
    cluster.create(job("train", "vision", "2", pods=2))
    cluster.eventually(lambda: ykshim("pods", "--waiting", "--queue", "ml").count("quota") == 2)
    assert "rivals/secret" in ykshim("explain", "node/n1")
    assert cluster.request("GET", f"{ROOT}/views/leader")["role"] == "leader"
    table = cluster.request("GET", f"{ROOT}/queues/root.teams.ml", accept=TABLE)
    assert table["rows"][0]["cells"][:4] == ["root.teams.ml", "Active", "1", "2"]

    as_ada = {"kubeconfig": mine}
    seen = [
        ykshim(*command, "--context", "mine", **as_ada) for command in (["explain", "job/train"], ["apps"], ["pods"])
    ]
    assert seen[0].startswith("Job vision/train has 2 pods (2 Waiting). 2 pods wait: waiting for quota")
    assert [("train" in text, "secret" in text) for text in seen] == [(True, False)] * 3
    listed = client_for(mine).request("GET", f"{ROOT}/namespaces/vision/applications")["items"]
    assert [each["status"]["waitingPods"] for each in listed] == [2]
    for command in (["pods", "-n", "rivals"], ["nodes", "-n", "vision"], ["audit", "--context", "mine"]):
        with pytest.raises(UserError, match=r"cannot (get|create) resource|whole cluster"):
            ykshim(*command, **as_ada)

    file = tmp_path / "queues.yaml"
    file.write_text(QUEUES % 1)
    with pytest.raises(UserError, match="nothing was written, as it conflicts with running work"):
        ykshim("config", "apply", file)
    for most in (4, 6):  # the first creates the ConfigMap
        file.write_text(QUEUES % most)
        assert ykshim("config", "apply", file).endswith("yunikorn/yunikorn-configs.\nIt is in force.\n")
        assert json.loads(ykshim("queues", "-o", "json"))["items"][-1]["max"] == {"vcore": most * 1000}
    cluster.eventually(lambda: "(2 Bound)" in ykshim("explain", "jobs.batch/vision/train"))

    leader, standby = replicas
    token = {"Authorization": f"Bearer {cluster.mint_token('ykshim-scheduler', 'yunikorn')}"}
    admin = {"Authorization": f"Bearer {yaml.safe_load(sandbox.kubeconfig.read_text())['users'][0]['user']['token']}"}
    assert [standby.get(standby.http, "/api/v1/pods", **who).status for who in ({}, token, admin)] == [401, 403, 200]
    assert standby.get(standby.http, "/ws/v1/partitions", **admin).headers["X-Ykshim-Role"] == "leader"
    gauges = [each.get(each.http, "/metrics", **admin).data.decode() for each in replicas]
    assert [("\nykshim_pods{" in text, "\nyunikorn_queue" in text) for text in gauges] == [(True, True), (False, False)]
    for headers in (admin, {"X-Remote-User": "admin"}, {"X-Ykshim-Forwarded": "plain"}):
        assert leader.get(leader.visibility, f"{ROOT}/views/pods", **headers).status == 401

    argv = [sys.executable, "-m", "shim", "dashboard", "--no-browser", "--kubeconfig", mine, "-n", "vision"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as relay:
        try:
            url = relay.stdout.readline().split()[-1]
            assert b"<title>" in urllib3.request("GET", url).data
            assert urllib3.request("GET", f"{url}api/v1/pods").json()["items"][0]["application"].endswith("train")
            assert urllib3.request("GET", url.rsplit("/", 2)[0] + "/api/v1/pods").status == 404
        finally:
            relay.terminate()

    leader.process.kill()
    with pytest.raises(UserError, match=r"standby, and the leader \S+ does not answer"):
        ykshim("queues")
