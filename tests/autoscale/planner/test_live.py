"""`ykshim run --nodes` against the real API server and the stand-in for MCM."""

import json

from typer.testing import CliRunner

from shim.autoscale.mcm.view import LAST_DECISION
from shim.autoscale.planner.marks import DRAINING_TAINT, NOTE
from shim.cli.main import app
from shim.sandbox import manifests
from tests.support.cluster import eventually, has_ended
from tests.support.gangs import Gang, group
from tests.support.mcm import names, replicas, roll
from tests.support.planning import gpu_pods, pods
from tests.support.proxy import Proxy
from tests.support.queues import config_map, document, queue, queued

EAGER = ("--scale-down-unneeded-time=0", "--scale-down-delay-after-add=0")
DEVICES = {
    "version": 1,
    "groups": {"default.gpu": {"slices": [{"driver": manifests.GPU_DRIVER, "devices": [{"name": "gpu", "count": 4}]}]}},
}


def create(cluster, *objects):
    for manifest in objects:
        cluster.create(manifest)


def report(scheduler, name):
    return next(each for each in scheduler.get("/api/v1/groups").json()["items"] if each["id"] == f"default.{name}")


def wait_explained(scheduler, subject, text):
    def explanation():
        return scheduler.get(f"/api/v1/explain/{subject}").json().get("nodeGroups", "")

    eventually(lambda: text in explanation(), describe=explanation)


def wait_for_a_round(cluster, scheduler):
    cluster.create(manifests.pod("probe", cpu=999))
    wait_explained(scheduler, "pod/probe", "no node group's nodes could hold it")


def replica_set(name, node):
    """Of one pod, which would rather be on the node."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
    spec = manifests.pod(name, affinity={"nodeAffinity": wish})["spec"]
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


def nodes_of(cluster, name):
    return [pod["spec"].get("nodeName") for pod in cluster.list("Pod", labels=f"app={name}") if not has_ended(pod)]


def test_a_dra_gang_grows_a_group_from_zero_once_and_within_quota(cluster, mcm, ykshim, tmp_path):
    (tmp_path / "groups.yaml").write_text(json.dumps(DEVICES))
    mcm.add_group("gpu", gpus=4, slice_seconds=3600)
    create(cluster, manifests.gpu_class(), config_map(document(queue("default"), queue("poor", max={"vcore": 1}))))
    create(cluster, *gpu_pods(Gang("job", group(size=4)).pod, "m", 3, 2), queued("over", "poor", cpu=8))
    scheduler = ykshim("--nodes=0:9:default.gpu", f"--node-groups={tmp_path}/groups.yaml")
    wait_explained(scheduler, "pod/job-m-0", "nodes of group default.gpu are on their way")
    wait_explained(scheduler, "pod/over", "no node will be added: waiting for quota")
    eventually(lambda: replicas(cluster, "gpu") == 2)

    mcm.settle()
    eventually(lambda: len(scheduler.get("/api/v1/nodes").json()["items"]) == 2)
    wait_for_a_round(cluster, scheduler)
    listing = CliRunner().invoke(app, ["groups", "--server", scheduler.url]).output
    assert listing.splitlines()[1].split()[:9] == ["default.gpu", "Growing", "0", "9", "2", "0", "2", "0", "added"]
    assert b'ykshim_node_group_nodes{group="default.gpu",state="upcoming"} 2.0' in scheduler.get("/metrics").data

    create(cluster, *(manifests.gpu_slice(node, 4) for node in names(cluster, "Node")))
    assert len({cluster.wait_bound(f"job-m-{index}") for index in range(3)}) == 2
    eventually(lambda: report(scheduler, "gpu")["ready"] == 2)
    assert (replicas(cluster, "gpu"), report(scheduler, "gpu")["nodesAdded"]) == (2, 2)
    assert "added 2 nodes" in cluster.get("MachineDeployment", "gpu")["metadata"]["annotations"][LAST_DECISION]


def test_a_stock_out_or_an_error_is_given_back_and_another_group_serves(cluster, mcm, ykshim):
    mcm.add_group("broken", labels={"image": "new"}, cpu=64, error="Internal: image not found")
    cluster.create(manifests.pod("picky", nodeSelector={"image": "new"}))
    mcm.add_group("best", cpu=8, stock=1)
    mcm.add_group("next", cpu=12)
    create(cluster, *pods("p", 2, cpu=8))
    with mcm:
        scheduler = ykshim("--nodes=0:9:default.best", "--nodes=0:9:default.next", "--nodes=0:9:default.broken")
        wait_explained(scheduler, "pod/picky", "could not be created: image not found")
        assert sorted(cluster.wait_bound(f"p-{index}")[:4] for index in range(2)) == ["best", "next"]
        eventually(lambda: len(names(cluster, "Machine")) == 2)
    assert (replicas(cluster, "best"), replicas(cluster, "next")) == (1, 1)
    assert report(scheduler, "best")["state"] == "BackedOff"
    assert (replicas(cluster, "broken"), "image not found" in report(scheduler, "broken")["reason"]) == (0, True)


def test_a_rollout_without_surge_that_waits_for_a_drain_gets_one_more_node(cluster, mcm, ykshim):
    mcm.add_group("pool", replicas=2)
    mcm.settle()
    stuck = {manifests.SLOW_EXIT: "true"}
    create(cluster, *(manifests.pod(node, cpu=8, nodeName=node, annotations=stuck) for node in names(cluster, "Node")))
    strategy = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    cluster.patch("MachineDeployment", "pool", {"spec": {"strategy": strategy}})
    roll(cluster, "pool", "newer")
    mcm.settle()
    assert len(names(cluster, "Machine")) == 2
    cluster.create(manifests.pod("evicted", cpu=8))
    scheduler = ykshim("--nodes=0:9:default.pool")
    eventually(lambda: replicas(cluster, "pool") == 3)
    wait_for_a_round(cluster, scheduler)
    with mcm:
        cluster.wait_bound("evicted")
    assert replicas(cluster, "pool") == 3


def test_the_right_machine_goes_once_no_budget_or_rollout_holds_it(cluster, mcm, ykshim):
    mcm.add_group("pool", replicas=3)
    mcm.add_group("rolls", replicas=1, taints=[{"key": "apart", "effect": "NoSchedule"}])
    mcm.settle()
    first, middle, last, idle = names(cluster, "Node")
    roll(cluster, "rolls", "newer", join_seconds=3600)
    mcm.settle()
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    create(
        cluster, {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": budget}
    )
    create(cluster, *(manifests.pod(f"busy-{node}", cpu=6, nodeName=node) for node in (first, last)))
    web = replica_set("web", middle)
    web["spec"]["template"]["spec"]["nodeName"] = middle
    cluster.create(web)
    eventually(lambda: nodes_of(cluster, "web") == [middle])
    cluster.patch("ReplicaSet", "web", {"spec": {"template": {"spec": {"nodeName": None}}}})

    with mcm:
        scheduler = ykshim("--nodes=0:9:default.pool", "--nodes=0:9:default.rolls", *EAGER)
        wait_explained(scheduler, f"node/{middle}", "the disruption budget web, which has nothing to spare")
        wait_explained(scheduler, f"node/{idle}", "a rolling update is in progress")
        cluster.delete("PodDisruptionBudget", "web")
        cluster.wait_gone("Node", middle)
    eventually(lambda: nodes_of(cluster, "web") in ([first], [last]))
    assert (replicas(cluster, "pool"), replicas(cluster, "rolls")) == (2, 1)
    assert names(cluster, "Node") == [first, last, idle]
    assert [event["reason"] for event in cluster.list("Event", fields="reason=ScaleDown")] == ["ScaleDown"]


def test_a_kill_between_any_two_writes_loses_and_repeats_nothing(sandbox, cluster, mcm, ykshim, tmp_path):
    def run_until(condition=None, *, before=None, in_body=b"", meanwhile=lambda: None):
        """Kills it once the condition holds, or while the write `before` is held back."""
        fault = before and proxy.stall(before, in_body=in_body)
        scheduler = ykshim("--nodes=0:9:default.pool", *EAGER, kubeconfig=proxy.kubeconfig)
        meanwhile()
        eventually(lambda: fault.hits if fault else condition())
        scheduler.kill()
        proxy.heal()

    def end_the_big_pod():
        eventually(lambda: cluster.node_of("big") and nodes_of(cluster, "web") == [node])
        cluster.delete("Pod", "big", grace_seconds=0)

    def is_draining(node):
        current = cluster.get("Node", node)
        tainted = any(taint["key"] == DRAINING_TAINT for taint in current["spec"].get("taints", []))
        assert tainted == (NOTE in current["metadata"].get("annotations", {}))
        return tainted

    mcm.add_group("pool")
    create(cluster, manifests.node("other", cpu=1), manifests.pod("big", cpu=6))
    with Proxy(sandbox.kubeconfig, tmp_path) as proxy:
        run_until(before="PATCH .*/machinedeployments/", in_body=b'"replicas"')
        run_until(lambda: replicas(cluster, "pool"))
        mcm.settle()
        _, node = names(cluster, "Node")
        cluster.create(replica_set("web", node))
        run_until(before="POST .*/eviction", meanwhile=end_the_big_pod)
        assert (is_draining(node), replicas(cluster, "pool"), nodes_of(cluster, "web")) == (True, 1, [node])
        run_until(before="PATCH .*/machinedeployments/", in_body=b'"replicas"')
        assert (is_draining(node), replicas(cluster, "pool"), node in nodes_of(cluster, "web")) == (True, 1, False)
        run_until(lambda: not replicas(cluster, "pool"))

    scheduler = ykshim("--nodes=0:9:default.pool", *EAGER)
    wait_for_a_round(cluster, scheduler)
    assert (is_draining(node), replicas(cluster, "pool")) == (True, 0)
    mcm.settle()
    assert (names(cluster, "Node"), names(cluster, "Machine"), nodes_of(cluster, "web")) == (["other"], [], ["other"])
