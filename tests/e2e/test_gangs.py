"""The example gangs and placeholder pods, against a real API server."""

import re
from pathlib import Path

import yaml

from shim.cache.placeholders import PLACEHOLDER
from shim.sandbox import manifests
from shim.sandbox.playground import initial_objects
from tests.support.gangs import Gang, group
from tests.support.proxy import ALWAYS, Proxy

EXAMPLES = Path(__file__).parents[2] / "conf" / "examples"
FLAG = "--gang-placeholder-pods"


def nodes_of(cluster, prefix):
    pods = [pod for pod in cluster.list("Pod") if pod["metadata"]["name"].startswith(prefix)]
    return sorted(pod["spec"].get("nodeName", "") for pod in pods)


def wait_on(cluster, prefix, nodes):
    cluster.eventually(lambda: nodes_of(cluster, prefix) == nodes, describe=lambda: nodes_of(cluster, prefix))


def test_the_examples_run_in_the_sandbox(cluster, ykshim):
    for manifest in initial_objects(cpu_nodes=3, gpu_nodes=2, gpus_per_node=4):
        if manifest["kind"] != "Namespace":
            cluster.create(manifest)
    scheduler = ykshim()
    for name in ("pytorch", "spark"):
        for manifest in yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text()):
            cluster.create(manifest)

    cluster.eventually(lambda: nodes_of(cluster, "pytorch") in (["gpu-node-1"] * 4, ["gpu-node-2"] * 4))
    cluster.wait_bound("spark-pi-driver")
    spark = scheduler.get("/ws/v1/partition/default/application/spark-pi").json()
    assert sum("placeholder" in allocation for allocation in spark["allocations"]) == 3
    assert not nodes_of(cluster, "tg-")

    cluster.patch("Job", "spark-pi-exec", {"spec": {"suspend": False}})
    cluster.eventually(lambda: sum(map(bool, nodes_of(cluster, "spark-pi-exec"))) == 3)
    cluster.eventually(lambda: cluster.list("Event", fields="reason=GangScheduling"))


def test_a_placeholder_goes_before_its_capacity_is_used_whatever_is_refused(sandbox, cluster, ykshim, tmp_path):
    cluster.create(manifests.node("n1"))
    good = Gang("good", group(size=2))
    with Proxy(sandbox.kubeconfig, tmp_path) as proxy:
        proxy.answer("DELETE .*/pods/", 403, times=ALWAYS)
        scheduler = ykshim(FLAG, kubeconfig=proxy.kubeconfig)
        cluster.create(Gang("bad", group(size=2, labels={"not a label": ""})).pod(0))
        cluster.create(good.pod(0))
        cluster.wait_bound("bad-0")
        wait_on(cluster, "tg-", ["n1"])
        warnings = cluster.eventually(lambda: cluster.list("Event", fields="reason=GangScheduling,type=Warning"))
        assert "cannot write a placeholder for task group w" in warnings[0]["message"]

        cluster.wait_bound(cluster.create(good.pod(1)))
        scheduler.kill()
    assert re.search("/tg-good-w-[^ ]*/eviction.*/good-1/binding", " ".join(proxy.requests))
    assert not nodes_of(cluster, "tg-")


def test_placeholder_pods_follow_the_reservations_and_are_always_removed(cluster, ykshim):
    spread = {"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    rules = {"topologySpreadConstraints": [spread], "tolerations": [{"operator": "Exists"}], "labels": {"role": "w"}}
    gang = Gang("job", group("driver", 1), group("Work_ers", 3, **rules))
    cluster.create(manifests.node("n1", cpu=2))
    cluster.create(manifests.pod("tg-of-yunikorn", annotations={PLACEHOLDER: "true"}, nodeName="n1", cpu=2))
    driver = cluster.create(gang.pod("driver", imagePullSecrets=[{"name": "registry"}]))
    scheduler = ykshim(FLAG)
    wait_on(cluster, "tg-", [""] * 3)
    first = cluster.list("Pod", labels="role=w")[0]
    assert cluster.wait_pending(first)["reason"] == "Unschedulable"
    assert first["metadata"]["name"].startswith("tg-job-work-ers-")
    assert first["metadata"]["ownerReferences"][0]["uid"] == driver["metadata"]["uid"]
    assert first["spec"]["imagePullSecrets"] == [{"name": "registry"}]

    cluster.patch_status("Node", "n1", {"capacity": {"cpu": "4"}, "allocatable": {"cpu": "4"}})
    wait_on(cluster, "tg-", ["n1"] * 3)
    cluster.wait_bound(cluster.create(gang.pod(0, "Work_ers")))
    assert nodes_of(cluster, "tg-") == ["n1"] * 2

    scheduler.kill()
    cluster.create(gang.pod(1, "Work_ers"))
    scheduler = ykshim(FLAG)
    cluster.wait_bound("job-1")
    wait_on(cluster, "tg-", ["n1"])

    scheduler.kill()
    ykshim()
    wait_on(cluster, "tg-", [])
