"""The Helm chart and `ykshim doctor`, against the real API server."""

import json
import subprocess
import sys

import pytest

from shim.autoscale.specs import parse_specs
from shim.doctor.permissions import ALWAYS, Permission, group_permissions, permissions_by_flag
from shim.sandbox import manifests
from tests.support import helm

QUEUES = (
    "partitions: [{name: default, placementrules: [{name: fixed, value: all}], queues: [{name: all, submitacl: '*'}]}]"
)
CUSTOM_KINDS = ("ServiceMonitor", "Certificate")


def doctor(kubeconfig, *flags):
    argv = [sys.executable, "-m", "shim", "doctor", "--kubeconfig", kubeconfig, "-o", "json", *flags]
    result = subprocess.run(argv, capture_output=True, text=True, check=False)
    return result.returncode, json.loads(result.stdout)["items"]


def granted(values, name="ykshim-scheduler"):
    roles = [each for each in helm.render(values) if each["metadata"]["name"] == name and "rules" in each]
    return {
        Permission(verb, group, resource, role["metadata"].get("namespace", ""), name)
        for role in roles
        for rule in role["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
    }


@pytest.mark.parametrize(
    ("values", "features"),
    [
        ({}, ["--preempt-by eviction", "--auth kubernetes"]),
        ({"preemptBy": "delete", "http": {"authenticate": False}}, ["--preempt-by delete"]),
        (
            {"gangPlaceholderPods": True},
            ["--preempt-by eviction", "--gang-placeholder-pods", "--auth kubernetes"],
        ),
        ({"autoscaling": {"nodes": ["0:3:a.b"]}}, ["--preempt-by eviction", "--nodes", "--auth kubernetes"]),
    ],
)
def test_it_grants_exactly_the_permissions_of_the_features_that_are_on(values, features):
    needed = permissions_by_flag("yunikorn", "yunikorn")
    assert granted(values) == {each for feature in (ALWAYS, "--leader-elect", *features) for each in needed[feature]}


def test_it_grants_exactly_what_the_api_service_needs():
    needed = permissions_by_flag("yunikorn", "yunikorn")["--visibility-service"]
    assert granted({}, "visibility.ykshim.io") == set(needed)


def test_it_grants_exactly_what_the_node_groups_need():
    nodes = ["0:3:a.pool.z1", "1:2:a.other", "0:1:b.pool"]
    needed = group_permissions(parse_specs(nodes))
    assert granted({"autoscaling": {"nodes": nodes}}, "ykshim-scheduler-groups") == set(needed)


@pytest.mark.parametrize(("http", "closed"), [({}, True), ({"authenticate": False}, False)])
def test_the_port_needs_a_token_and_tls_until_one_value_opens_it(http, closed):
    objects = {(each["kind"], each["metadata"]["name"]): each for each in helm.render({"http": http})}
    (container,) = objects["Deployment", "ykshim-scheduler"]["spec"]["template"]["spec"]["containers"]
    flags = {flag.partition("=")[0] for flag in container["args"]}
    assert ("--auth" in flags, "--tls-cert" in flags) == (closed, closed)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"admision": {"enabled": True}}, "admision"),
        ({"http": {"authenticat": False}}, "authenticat"),
        ({"imagePullSecrets": [{"name": "registry"}]}, "imagePullSecrets: use image.pullSecrets"),
    ],
)
def test_it_refuses_a_value_that_it_would_not_read(values, words):
    result = helm.run("template", "ykshim", helm.CHART, values=values)
    assert (result.returncode, words in result.stderr) == (1, True)


def test_every_object_passes_strict_validation_and_the_pods_the_restricted_standard(cluster):
    values = helm.EVERY_FEATURE | {
        "admission": {"enabled": True, "issuerRef": {"name": "ca"}},
        "serviceMonitor": {"enabled": True},
        "journal": {"enabled": True},
        "podAnnotations": {"a": "b"},
        "podLabels": {"team": "ops"},
        "yunikornDefaults": {"kubernetes.qps": 2_000_000, "service.disableGangScheduling": True},
    }
    objects = helm.render(values)
    assert set(CUSTOM_KINDS) <= {manifest["kind"] for manifest in objects}
    cluster.create(manifests.namespace("restricted", labels={"pod-security.kubernetes.io/enforce": "restricted"}))
    for manifest in objects:
        if manifest["kind"] == "Deployment":
            spec = manifest["spec"]["template"]["spec"] | {"serviceAccountName": None}
            metadata = {"name": manifest["metadata"]["name"], "namespace": "restricted"}
            cluster.eventually(lambda: cluster.find("ServiceAccount", "default", "restricted"))
            cluster.create({"kind": "Pod", "metadata": metadata, "spec": spec})
        if manifest["kind"] not in CUSTOM_KINDS:
            cluster.create(manifest)
    data = cluster.get("ConfigMap", "yunikorn-defaults", "yunikorn")["data"]
    assert data == {"kubernetes.qps": "2000000", "service.disableGangScheduling": "true"}


def test_an_installation_is_sound_schedules_with_its_own_flags_and_account_and_uninstalls(sandbox, cluster, ykshim):
    target = ("--kubeconfig", sandbox.kubeconfig)
    values = {
        "yunikornDefaults": {"queues.yaml": QUEUES},
        "http": {"authenticate": False},
        "admission": {"verifyUsers": False},
        "visibility": {"enabled": False},
    }
    installed = helm.run("install", "ykshim", helm.CHART, *target, values=values)
    assert installed.returncode == 0, installed.stderr
    status, findings = doctor(sandbox.kubeconfig, "--service-account", "ykshim-scheduler")
    assert (status, {finding["status"] for finding in findings}) == (0, {"ok", "note"})

    (container,) = cluster.get("Deployment", "ykshim-scheduler", "yunikorn")["spec"]["template"]["spec"]["containers"]
    flags = [flag for flag in container["args"][1:] if not flag.startswith("--listen")]
    scheduler = ykshim(*flags, kubeconfig=sandbox.kubeconfig_for("ykshim-scheduler", "yunikorn"))
    for manifest in (
        manifests.node("n1"),
        manifests.gpu_class(),
        manifests.gpu_slice("n1", 1),
        manifests.gpu_claim("c"),
    ):
        cluster.create(manifest)
    assert cluster.wait_bound(cluster.create(manifests.pod("p", claims=["c"]))) == "n1"
    assert scheduler.get("/ws/v1/partition/default/queue/root.all").json()["allocatedResource"]["pods"] == 1

    assert helm.run("uninstall", "ykshim", *target).returncode == 0
    assert not cluster.find("ClusterRole", "ykshim-scheduler")


def test_the_doctor_names_missing_permissions_and_a_bad_configuration_and_how_to_fix_them(sandbox, cluster):
    metadata = {"name": "yunikorn-configs", "namespace": "yunikorn"}
    cluster.create({"kind": "ConfigMap", "metadata": metadata, "data": {"queues.yaml": "partitons: []"}})
    status, findings = doctor(sandbox.kubeconfig, "--service-account", "default")
    errors = {finding["check"]: finding for finding in findings if finding["status"] == "error"}
    assert status == 1
    assert "create pods/binding" in errors["rights"]["message"]
    assert "partitons" in errors["configuration"]["message"]
    assert all(finding["fix"] for finding in errors.values())
