"""`ykshim admission` as a process, called by the real API server and its controllers."""

import base64
import contextlib
import json
import ssl
import sys
from datetime import UTC, datetime

import pytest
import urllib3

from shim.admission import keyring
from shim.admission.certificates import CONFIGURATIONS
from shim.admission.policy import ENABLE
from shim.admission.webhook import MAX_BODY_BYTES
from shim.cache.submission import APP_ID
from shim.config.load import DEFAULT_TEXT
from shim.sandbox import manifests
from shim.sandbox.api import AdminError
from tests.support.cluster import client_for, eventually
from tests.support.reviews import USER_INFO, config_map, review_body, stamp

NAME = "ykshim-admission"
ADA = "system:serviceaccount:default:ada"
FORGED = stamp("bob", "ops")


class Webhook:
    def __init__(self, sandbox, kubeconfig, address, flags):
        self._address = address
        flags = ["--kubeconfig", kubeconfig, "--listen", address, "--log-level", "debug", *flags]
        self.process = sandbox.spawn("admission", [sys.executable, "-m", "shim", "admission", *flags])

    def request(self, method, path, trusting, body=None, **headers):
        context = ssl.create_default_context(cadata=trusting.decode())
        with urllib3.PoolManager(ssl_context=context, retries=False) as pool:
            headers = {"Content-Type": "application/json", **headers}
            return pool.request(method, f"https://{self._address}{path}", body=body, headers=headers)

    def is_ready(self, trusting):
        try:
            return bool(trusting) and self.request("GET", "/readyz", trusting).status == 200
        except urllib3.exceptions.HTTPError:
            return False


@pytest.fixture
def start(sandbox, cluster, kubeconfig, address):
    started = []

    def start(*flags):
        webhook = Webhook(sandbox, kubeconfig, address, flags)
        started.append(webhook.process)
        webhook.process.wait_until(lambda: webhook.is_ready(bundle(cluster)))
        eventually(lambda: is_called(cluster))
        return webhook

    # The sandbox's controllers act as its admin.
    settings = config_map(systemUsers="^admin$").data
    cluster.create(named("ConfigMap", "yunikorn-defaults", "yunikorn") | {"data": settings})
    yield start
    for process in started:
        process.kill()
        print(process.output())
        assert "PRIVATE KEY" not in process.output()


@pytest.fixture
def account(sandbox, cluster):
    """Makes the client of a service account that may edit workloads."""

    def account(name, namespace="default"):
        subject = {"kind": "ServiceAccount", "name": name, "namespace": namespace}
        cluster.create(named("ServiceAccount", name, namespace))
        role = {"kind": "ClusterRole", "name": "edit"}
        cluster.create(named("RoleBinding", name) | {"roleRef": role, "subjects": [subject]})
        return client_for(sandbox.kubeconfig_for(name, namespace))

    return account


def named(kind, name, namespace="default"):
    return {"kind": kind, "metadata": {"name": name, "namespace": namespace}}


def pod(name, **details):
    return manifests.pod(name, scheduler="default-scheduler", **details)


def workload(kind, name, annotations=None):
    template = {"metadata": {"labels": {"app": name}, "annotations": annotations}, "spec": pod(name)["spec"]}
    if kind == "Deployment":
        return named(kind, name) | {"spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}
    template["spec"]["restartPolicy"] = "Never"
    job = {"spec": {"template": template}}
    return named(kind, name) | (job if kind == "Job" else {"spec": {"schedule": "@yearly", "jobTemplate": job}})


def tried(client, manifest):
    """A pod or a ConfigMap as it would be stored."""
    path = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/{manifest['kind'].lower()}s"
    return client.request("POST", f"{path}?dryRun=All", manifest)


def is_called(cluster):
    """It is once the API server has heard of the webhook and of its CA bundle."""
    with contextlib.suppress(AdminError, KeyError):
        return user_of(tried(cluster, manifests.pod("probe", annotations={"a": "b"})))
    return False


def bundle(cluster):
    return base64.b64decode(
        cluster.get(CONFIGURATIONS[1].name, NAME)["webhooks"][0]["clientConfig"].get("caBundle", "")
    )


def user_of(admitted):
    return json.loads(admitted["metadata"]["annotations"][USER_INFO])["user"]


def test_pods_and_workloads_carry_their_real_user_and_an_outage_lets_in_no_forgery(cluster, start, account):
    ada, controller = account("ada"), account("controller", "kube-system")
    webhook = start()
    ada.create(pod("solo", labels={"app": "solo"}))
    ada.create(workload("Deployment", "web"))
    ada.create(workload("Job", "batch"))
    for app in ("solo", "web", "batch"):
        [made] = eventually(lambda app=app: cluster.list("Pod", labels=f"app={app}"))
        assert (user_of(made), made["spec"]["schedulerName"]) == (ADA, "yunikorn")
        assert made["metadata"]["labels"][APP_ID] == "yunikorn-default-autogen"
    assert user_of(ada.create(workload("CronJob", "yearly"))["spec"]["jobTemplate"]["spec"]["template"]) == ADA

    replaced = cluster.request("PUT", "/apis/apps/v1/namespaces/default/deployments/web", workload("Deployment", "web"))
    assert user_of(replaced["spec"]["template"]) == ADA
    assert len(cluster.list("ReplicaSet")) == 1

    forged = {"metadata": {"annotations": FORGED}}
    forgeries = [
        lambda: ada.create(pod("forged", annotations=FORGED)),
        lambda: ada.create(workload("Job", "forged", FORGED)),
        lambda: ada.create(workload("CronJob", "forged", FORGED)),
        lambda: ada.patch("Pod", "solo", forged),
        lambda: ada.patch("Deployment", "web", {"spec": {"template": forged}}),
        lambda: cluster.request("PATCH", "/api/v1/namespaces/default/pods/solo/status", forged),
    ]
    for forge in forgeries:
        with pytest.raises(AdminError, match=r"403.*denied the request.*user\.info"):
            forge()

    assert webhook.process.stop(30) == 0
    for forge in forgeries:
        with pytest.raises(AdminError, match="failed calling webhook"):
            forge()
    assert tried(ada, pod("plain"))["spec"]["schedulerName"] == "default-scheduler"
    assert ada.patch("Deployment", "web", {"spec": {"replicas": 0}})["spec"]["replicas"] == 0
    assert ada.patch("Pod", "solo", {"metadata": {"labels": {"a": "b"}}})["metadata"]["labels"]["a"] == "b"
    assert user_of(tried(controller, pod("replica", annotations=FORGED))) == "bob"
    for namespace in ("kube-system", "yunikorn"):
        assert tried(cluster, pod("system", namespace=namespace))["spec"]["schedulerName"] == "default-scheduler"


@pytest.mark.parametrize("values", [{}])
def test_by_default_our_pods_carry_their_real_user_and_other_pods_are_left_alone(cluster, start, account):
    ada = account("ada")
    role = {"kind": "ClusterRole", "name": "cluster-admin"}
    subject = {"kind": "ServiceAccount", "name": "ada", "namespace": "default"}
    cluster.create(named("ClusterRoleBinding", "ada") | {"roleRef": role, "subjects": [subject]})
    webhook = start("--no-route")
    theirs = ada.create(pod("theirs"))
    assert (theirs["spec"]["schedulerName"], "annotations" in theirs["metadata"]) == ("default-scheduler", False)
    assert user_of(ada.create(manifests.pod("ours"))) == ADA
    ada.create(workload("Deployment", "web"))
    moved = ada.patch("Deployment", "web", {"spec": {"template": {"spec": {"schedulerName": "yunikorn"}}}})
    assert user_of(moved["spec"]["template"]) == ADA
    bob = account("bob")
    for editor, name, change in (
        (bob, "ada", {"metadata": {"annotations": {"restartedAt": "now"}}}),
        (bob, "bob", {"spec": {"containers": [{"name": "main", "image": "another"}]}}),
        (ada, "ada", {"metadata": {"labels": {"queue": "root.another"}}}),
    ):
        edited = editor.patch("Deployment", "web", {"spec": {"template": change}})
        assert user_of(edited["spec"]["template"]) == f"system:serviceaccount:default:{name}"

    binding = {"metadata": {"name": "ours", "annotations": FORGED}, "target": {"name": "n1"}}
    for forge in (
        lambda: ada.request("POST", "/api/v1/namespaces/default/pods/ours/binding", binding),
        lambda: ada.request("POST", "/api/v1/namespaces/default/bindings", binding),
        lambda: tried(ada, manifests.pod("forged", namespace="kube-system", annotations=FORGED)),
        lambda: tried(ada, manifests.pod("forged", namespace="yunikorn", annotations=FORGED)),
    ):
        with pytest.raises(AdminError, match=r"403.*denied the request.*user\.info"):
            forge()

    assert webhook.process.stop(30) == 0
    assert tried(ada, pod("plain"))
    assert ada.patch("Pod", "ours", {"metadata": {"labels": {"a": "b"}}})
    with pytest.raises(AdminError, match="failed calling webhook"):
        tried(ada, manifests.pod("nameless"))


def test_settings_are_checked_and_followed(cluster, start):
    start()

    def scheduler_in(namespace):
        return tried(cluster, pod("probe", namespace=namespace))["spec"]["schedulerName"]

    configs = named("ConfigMap", "yunikorn-configs", "yunikorn")
    invalid = configs | {"data": {"queues.yaml": DEFAULT_TEXT.replace("name: tag", "name: unheard")}}
    with pytest.raises(AdminError, match=r"queues\.yaml: line \d+.*unheard"):
        eventually(lambda: not tried(cluster, invalid))  # Until the API server has heard of the bundle.
    cluster.create(configs | {"data": config_map(processNamespaces="^gpu-").data})
    eventually(lambda: scheduler_in("default") == "default-scheduler")
    cluster.create({"kind": "Namespace", "metadata": {"name": "keen", "annotations": {ENABLE: "true"}}})
    assert [scheduler_in("keen"), scheduler_in("yunikorn")] == ["yunikorn", "default-scheduler"]
    cluster.delete("ConfigMap", "yunikorn-configs", "yunikorn")
    eventually(lambda: scheduler_in("default") == "yunikorn")


def test_given_certificates_rotate_and_bad_requests_stop_nothing(cluster, start, tmp_path):
    old, new = (keyring.issue(["127.0.0.1"], datetime.now(UTC)) for _ in range(2))
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    certificate.write_bytes(old.pem)
    key.write_bytes(old.key)
    for kind in CONFIGURATIONS:
        webhooks = cluster.get(kind.name, NAME)["webhooks"]
        for each in webhooks:
            each["clientConfig"]["caBundle"] = base64.b64encode(old.pem + new.pem).decode()
        cluster.patch(kind.name, NAME, {"webhooks": webhooks})
    webhook = start("--tls-cert", certificate, "--tls-key", key)

    def status(body, **headers):
        return webhook.request("POST", "/mutate", old.pem, body, **headers).status

    deep = b'{"request": {"uid": "1", "object": ' + b"[" * 100_000
    assert [status(body) for body in (b"", b"\xff", b"{}", b'{"request": {"uid": 1}}', deep)] == [400] * 5
    assert status(b"{}", **{"Content-Type": "text/plain"}) == 415
    assert status(b"", **{"Content-Length": str(MAX_BODY_BYTES + 1)}) == 413
    assert status(review_body(pod("fine"), namespace="unknown")) == 200

    certificate.write_bytes(new.pem)
    key.write_bytes(new.key)
    eventually(lambda: webhook.is_ready(new.pem))
    assert "data" not in cluster.get("Secret", NAME, "yunikorn")
