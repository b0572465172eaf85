"""The examples of gangs that need no controller but Kubernetes' own, against a real API server."""

from pathlib import Path

import pytest
import yaml

from shim.cache.gangs.gang import STATE
from shim.kube import kinds
from shim.sandbox import manifests
from tests.support.pod_groups import install, is_served, kind_of

EXAMPLES = Path(__file__).parents[2] / "conf" / "examples" / "gangs"
ZONE = {"topology.kubernetes.io/zone": "a"}


def submit(cluster, name):
    for manifest in yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text()):
        cluster.request("POST", kind_of(manifest).path("default"), manifest)


def pods_of(cluster, name):
    return cluster.list("Pod", labels=f"job-name={name}")


def bound(cluster, name):
    return sum("nodeName" in pod["spec"] for pod in pods_of(cluster, name))


def wait_status(cluster, kind, name, check):
    def status():
        return cluster.request("GET", kind.path("default", name)).get("status", {})

    cluster.eventually(lambda: check(status()), describe=status)


def shows(**wanted):
    """The condition of each type with that status and reason."""
    return lambda status: (
        {each["type"]: (each["status"], each["reason"]) for each in status.get("conditions", ())}.items()
        >= wanted.items()
    )


def test_the_examples_start_whole_and_their_groups_say_so(cluster, ykshim):
    names, plugins, volcano = (
        ["job", "kueue", "scheduler-plugins", "volcano"],
        kinds.COSCHEDULING_POD_GROUP,
        kinds.VOLCANO_POD_GROUP,
    )
    install(cluster, plugins)
    cluster.create(manifests.node("small", cpu=12, memory="1Ti", labels=ZONE))
    ykshim()
    install(cluster, volcano)  # which the scheduler must notice while it runs
    for name in names:
        submit(cluster, name)
    wait_status(cluster, plugins, "scheduler-plugins", lambda status: status.get("phase") == "Scheduling")
    wait_status(cluster, volcano, "volcano", shows(Unschedulable=("True", "NotEnoughResources")))
    assert [bound(cluster, name) for name in names] == [0] * 4

    cluster.create(manifests.node("large", cpu=64, memory="1Ti", labels=ZONE))
    cluster.eventually(lambda: [bound(cluster, name) for name in names] == [4] * 4)
    for kind, name in (plugins, "scheduler-plugins"), (volcano, "volcano"):
        wait_status(cluster, kind, name, lambda status: (status["phase"], status["running"]) == ("Running", 4))

    cluster.patch_status("Pod", pods_of(cluster, "kueue")[0]["metadata"]["name"], {"phase": "Succeeded"})
    cluster.eventually(lambda: sum(STATE in pod["metadata"]["annotations"] for pod in pods_of(cluster, "kueue")) == 3)


def test_kubernetes_pod_group_gets_its_conditions(cluster, ykshim):
    if not is_served(cluster, kinds.POD_GROUP):
        pytest.skip("PodGroup v1beta1 needs Kubernetes 1.37")
    cluster.create(manifests.node("n1", cpu=12, memory="1Ti"))
    cluster.create({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000})
    ykshim()
    submit(cluster, "podgroup")
    wait_status(cluster, kinds.POD_GROUP, "podgroup", shows(PodGroupInitiallyScheduled=("False", "Unschedulable")))
    assert bound(cluster, "podgroup") == 0
    cluster.create(manifests.node("n2", cpu=4, memory="1Ti"))
    wait_status(cluster, kinds.POD_GROUP, "podgroup", shows(PodGroupInitiallyScheduled=("True", "Scheduled")))
    assert bound(cluster, "podgroup") == 4
