"""The chart's two replicas and roles, used from a kubeconfig alone. The API server calls the standby."""

import base64
import json
import ssl
import subprocess
import sys
from contextlib import closing

import pytest
import urllib3
import yaml
from typer.testing import CliRunner

from shim.admission.certificates import CONFIGURATIONS
from shim.cli.cluster import Cluster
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
        text = " ".join(container_args(cluster, "ykshim-scheduler"))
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


def container_args(cluster, name):
    return cluster.get("Deployment", name, "yunikorn")["spec"]["template"]["spec"]["containers"][0]["args"]


def availability(cluster):
    """The condition of the APIService, or None if there is no APIService."""
    found = cluster.find("APIService", API_SERVICE)
    return found and found["status"].get("conditions", [{"status": "Unknown"}])[0]["status"]


def route_to(cluster, replica):
    """Does what the Service would. A change also makes the API server check the replica at once."""
    cluster.patch("APIService", API_SERVICE, {"spec": {"service": {"port": replica.visibility}}})


@pytest.fixture
def start(sandbox, cluster, tmp_path):
    """Installs the chart. The function starts a replica, and waits until its /readyz has the words."""
    values = {"yunikornDefaults": {"queues.yaml": QUEUES % 3}, "leaseDuration": "1h", "replicas": 0}
    values["admission"] = {"replicas": 0}
    installed = helm.run("install", "ykshim", helm.CHART, "--kubeconfig", sandbox.kubeconfig, values=values)
    assert installed.returncode == 0, installed.stderr
    for kind in CONFIGURATIONS:  # nothing here serves them
        cluster.delete(kind.name, "ykshim-admission")
    # An endpoint cannot be on loopback.
    elsewhere = {"type": "ExternalName", "externalName": "127.0.0.1", "clusterIP": None, "clusterIPs": None}
    cluster.patch("Service", "yunikorn-service", {"spec": elsewhere}, "yunikorn")
    started = []

    def start(words):
        started.append(replica := Replica(sandbox, cluster, tmp_path))
        replica.process.wait_until(lambda: replica.says(words) and not replica.says("not yet elected"))
        cluster.eventually(lambda: availability(cluster) == "True")
        return replica

    yield start
    for replica in started:
        replica.process.kill()
        print(replica.process.output())
    if availability(cluster):
        cluster.delete("APIService", API_SERVICE)


@pytest.fixture
def replicas(cluster, start):
    leader, standby = start("ok: leader"), start("ok: standby")
    route_to(cluster, standby)
    return leader, standby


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

    cluster.eventually(lambda: "rivals" in ykshim("usage", "--since", "7d", "--by", "namespace"))
    assert "rivals" not in ykshim("usage", "--by", "namespace", "--context", "mine", **as_ada)
    with pytest.raises(UserError, match=f"127.0.0.1:{(unused := free_port())}"):
        ykshim("queues", "--server", f"http://127.0.0.1:{unused}")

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
    with closing(Cluster(str(sandbox.kubeconfig), None)) as open_dashboard:
        standby.process.stop()  # the last replica takes the APIService with it
        cluster.eventually(lambda: not open_dashboard.has_scheduler())
        with pytest.raises(UserError, match="reaches no ready replica"):
            open_dashboard.request("queues")


def test_namespaces_can_be_deleted_however_the_scheduler_goes_away(sandbox, cluster, start):
    assert availability(cluster) is None  # as when the image cannot be pulled
    leader, standby = start("ok: leader"), start("ok: standby")
    uid = cluster.get("APIService", API_SERVICE)["metadata"]["uid"]
    route_to(cluster, standby)
    assert leader.process.stop() == 0
    assert cluster.get("APIService", API_SERVICE)["metadata"]["uid"] == uid

    # The last replica is killed. Namespaces are stuck until the webhook steps in.
    standby.process.kill()
    route_to(cluster, leader)
    cluster.create(manifests.namespace("doomed"))
    cluster.delete("Namespace", "doomed")
    cluster.eventually(lambda: "DiscoveryFailed" in str(cluster.get("Namespace", "doomed")["status"]))
    (condition,) = cluster.get("APIService", API_SERVICE)["status"]["conditions"]
    overdue = condition | {"lastTransitionTime": "2020-01-01T00:00:00Z"}  # saves waiting for the grace period
    cluster.patch_status("APIService", API_SERVICE, {"conditions": [overdue]})
    flags = [*container_args(cluster, "ykshim-admission"), f"--listen=127.0.0.1:{free_port()}"]
    flags.remove("--listen=0.0.0.0:9089")
    account = sandbox.kubeconfig_for("ykshim-admission", "yunikorn")
    webhook = sandbox.spawn("admission", [sys.executable, "-m", "shim", *flags, "--kubeconfig", account])
    try:
        cluster.wait_gone("Namespace", "doomed")
    finally:
        webhook.kill()
        print(webhook.output())

    # An uninstall takes the permissions from a replica that still runs.
    start("ok: ")
    assert helm.run("uninstall", "ykshim", "--kubeconfig", sandbox.kubeconfig).returncode == 0
    cluster.wait_gone("APIService", API_SERVICE)
