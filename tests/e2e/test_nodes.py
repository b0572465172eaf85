"""Nodes and the sizes of pods, through the whole scheduler."""

from shim.sandbox import manifests


def events_of(cluster, name):
    return {event["reason"]: event for event in cluster.list("Event", fields=f"involvedObject.name={name}")}


def test_a_pod_says_why_it_waits_and_lands_when_a_node_is_restored(cluster, ykshim):
    cluster.create(manifests.node("cordoned", unschedulable=True))
    cluster.create(manifests.node("small", cpu=1))
    scheduler = ykshim("--scheduler-name", "batch")
    cluster.create(manifests.pod("not-ours"))
    cluster.create(manifests.pod("job", cpu=2, scheduler="batch"))

    condition = cluster.wait_pending("job", "0/2 nodes are available: 1 cordoned, 1 insufficient cpu")
    assert condition["reason"] == "Unschedulable"
    cluster.delete("Node", "small")
    cluster.create(manifests.node("small", cpu=1, ready=False))
    reworded = cluster.wait_pending("job", "1 not ready")
    assert reworded["lastTransitionTime"] == condition["lastTransitionTime"]
    cluster.patch("Node", "cordoned", {"spec": {"unschedulable": False}})
    assert cluster.wait_bound("job") == "cordoned"

    cluster.eventually(lambda: {"FailedScheduling", "Scheduled"} <= events_of(cluster, "job").keys())
    assert events_of(cluster, "job")["Scheduled"]["source"] == {"component": "batch"}
    assert "conditions" not in cluster.pod("not-ours")["status"]
    steps = [record for record in scheduler.logs() if record.get("object") == "node/cordoned"]
    assert [step["to"] for step in steps] == ["Recovering", "Accepted", "Draining", "Healthy"]
    assert (steps[-1]["event"], steps[-1]["from"], steps[-1]["cause"]) == ("RestoreNode", "Draining", "uncordoned")


def test_overhead_and_resizes_count(cluster, ykshim):
    runtime = {"metadata": {"name": "vm"}, "handler": "vm", "overhead": {"podFixed": {"cpu": "1"}}}
    cluster.create({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", **runtime})
    cluster.create(manifests.node("n1", cpu=4))
    ykshim()
    cluster.create(manifests.pod("tenant", cpu=3, runtimeClassName="vm"))
    cluster.wait_phase("tenant", "Running")
    cluster.create(manifests.pod("small", cpu=1))
    cluster.wait_pending("small", "insufficient cpu")

    def actuate(cpu):
        requests = {"cpu": cpu, "memory": "64Mi"}
        status = {"name": "main", "resources": {"requests": requests}, "allocatedResources": requests}
        cluster.patch_status("Pod", "tenant", {"containerStatuses": [status]})

    actuate("3")
    shrunk = cluster.pod("tenant")
    shrunk["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2"
    cluster.request("PUT", "/api/v1/namespaces/default/pods/tenant/resize", shrunk)
    cluster.create(manifests.pod("later", cpu=1))
    cluster.wait_pending("later", "insufficient cpu")
    assert cluster.node_of("small") is None
    actuate("2")
    assert cluster.wait_bound("small") == "n1"
    assert cluster.node_of("later") is None
