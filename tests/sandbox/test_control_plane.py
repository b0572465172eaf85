"""Starting a control plane, and what it lets its clients do."""

import socket

import pytest

from shim.sandbox import Sandbox, control_plane, manifests
from shim.sandbox.api import AdminError
from shim.util.errors import UserError
from tests.support.cluster import client_for


def test_a_free_port_is_given_out_once_and_can_be_listened_on():
    ports = [control_plane.free_port() for _ in range(500)]  # Enough for a repeat, if they were picked at random.
    assert len(set(ports)) == len(ports)
    socket.create_server(("127.0.0.1", ports[0])).close()


def test_a_taken_port_is_replaced_and_an_exception_leaves_nothing(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as rival:
        ports = [control_plane.free_port(), rival.getsockname()[1]]
        monkeypatch.setattr(control_plane, "free_port", ports.pop)
        with pytest.raises(AdminError, match="no kind 'Unicorn'"), Sandbox(kubelet=False) as sandbox:
            sandbox.api.list("Unicorn")
    assert not ports
    assert not sandbox.kubeconfig.parent.exists()


@pytest.mark.parametrize(
    ("gate", "complaint"),
    [
        ("Bogus", r"kube-apiserver exited with status 1; .*unrecognized feature gate: Bogus"),
        ("Bogus=maybe", "'Bogus=maybe' is not of the form"),
    ],
)
def test_a_bad_feature_gate_is_named(gate, complaint):
    with pytest.raises(UserError, match=complaint), Sandbox([gate]):
        pass


def test_a_service_account_has_only_the_permissions_it_is_given(sandbox, cluster):
    cluster.create({"kind": "ServiceAccount", "metadata": {"name": "reader"}})
    reader = client_for(sandbox.kubeconfig_for("reader"))

    with pytest.raises(AdminError, match="system:serviceaccount:default:reader") as refusal:
        reader.list("Pod")
    assert refusal.value.status == 403


def test_a_misspelt_field_is_refused(cluster):
    with pytest.raises(AdminError, match=r'unknown field "spec\.nodeSelecter"'):
        cluster.create(manifests.pod("typo", nodeSelecter={}))


def test_a_wipe_removes_finalized_objects_namespaces_and_what_controllers_made(cluster):
    namespaces = {each["metadata"]["name"] for each in cluster.list("Namespace")}
    cluster.create(manifests.namespace("team"))
    claim = manifests.gpu_claim("held", namespace="team")
    claim["metadata"]["finalizers"] = ["example.com/forever"]
    cluster.create(claim)
    template = {"metadata": {"labels": {"app": "web"}}, "spec": manifests.pod("")["spec"]}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    cluster.create({"kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
    cluster.eventually(lambda: len(cluster.list("Pod", labels="app=web")) == 2)

    cluster.wipe()

    assert [cluster.list(kind) for kind in ("Pod", "ReplicaSet", "ResourceClaim")] == [[], [], []]
    assert {each["metadata"]["name"] for each in cluster.list("Namespace")} == namespaces
