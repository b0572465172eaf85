"""Pods on the sandbox's fake nodes."""

import pytest

from shim.sandbox import manifests
from shim.sandbox.manifests import RUN_SECONDS, SLOW_EXIT


@pytest.fixture
def start(cluster):
    """Creates a pod on a node that exists, and waits until it runs."""
    cluster.create(manifests.node("worker"))

    def start(name, **fields):
        cluster.create(manifests.pod(name, nodeName="worker", **fields))
        cluster.wait_phase(name, "Running")

    return start


def is_ready(pod):
    return any(each["type"] == "Ready" and each["status"] == "True" for each in pod["status"]["conditions"])


def test_a_pod_runs_ends_when_told_and_goes_when_deleted(cluster, start):
    start("brief")
    assert is_ready(cluster.pod("brief"))

    cluster.patch("Pod", "brief", {"metadata": {"annotations": {RUN_SECONDS: "0.1"}}})
    cluster.wait_phase("brief", "Succeeded")
    assert not is_ready(cluster.pod("brief"))

    start("endless")
    cluster.delete("Pod", "endless", grace_seconds=3600)
    cluster.wait_gone("Pod", "endless")


def test_a_pod_waits_for_its_node(cluster, start):
    cluster.create(manifests.pod("early", nodeName="late"))
    start("witness")
    assert cluster.pod("early")["status"]["phase"] == "Pending"

    cluster.create(manifests.node("late"))
    cluster.wait_phase("early", "Running")


def test_a_slow_pod_stays_until_its_annotation_is_removed(cluster, start):
    start("slow", annotations={SLOW_EXIT: "true"})
    cluster.delete("Pod", "slow")
    start("witness")
    assert cluster.pod("slow")["status"]["phase"] == "Running"

    cluster.patch("Pod", "slow", {"metadata": {"annotations": None}})
    cluster.wait_gone("Pod", "slow")


def test_a_given_status_and_unusable_run_times_are_left_alone(cluster, start):
    for name in ("soon", "nan", "inf"):
        start(name, annotations={RUN_SECONDS: name})
    cluster.create(manifests.pod("failed", nodeName="worker") | {"status": {"phase": "Failed"}})
    start("witness")

    phases = [cluster.pod(name)["status"]["phase"] for name in ("soon", "nan", "inf", "failed")]
    assert phases == ["Running", "Running", "Running", "Failed"]


def test_a_job_completes(cluster):
    cluster.create(manifests.node("worker"))
    template = {
        "metadata": {"annotations": {RUN_SECONDS: "0"}},
        "spec": manifests.pod("", nodeName="worker", restartPolicy="Never")["spec"],
    }
    cluster.create({"kind": "Job", "metadata": {"name": "batch"}, "spec": {"template": template}})

    assert cluster.eventually(lambda: cluster.get("Job", "batch")["status"].get("succeeded")) == 1
