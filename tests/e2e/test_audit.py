"""The drift audit against a real API server."""

import json

from typer.testing import CliRunner

from shim.cli.main import app
from shim.sandbox import manifests
from tests.support.proxy import Proxy


def audit(scheduler, *flags):
    return CliRunner().invoke(app, ["audit", "--server", scheduler.url, *flags], catch_exceptions=False)


def test_dropped_watch_events_are_found_and_repaired(sandbox, cluster, ykshim, tmp_path):
    cluster.create(manifests.node("n1", cpu=2))
    cluster.create(manifests.pod("lost-deletion", cpu=2))
    with Proxy(sandbox.kubeconfig, tmp_path) as proxy:
        scheduler = ykshim(kubeconfig=proxy.kubeconfig)
        cluster.wait_bound("lost-deletion")
        cluster.create(manifests.pod("heir", cpu=2, nodeSelector={"pool": "batch"}))
        cluster.wait_pending("heir")
        cluster.eventually(lambda: proxy.count("watch=true") and audit(scheduler).exit_code == 0)

        dropped = proxy.drop_events("lost-|batch.*allocatable")
        cluster.delete("Pod", "lost-deletion", "default", grace_seconds=0)
        cluster.patch("Node", "n1", {"metadata": {"labels": {"pool": "batch"}}})
        cluster.create(manifests.gpu_class("lost-class"))
        cluster.eventually(lambda: dropped.hits >= 3)
        assert cluster.node_of("heir") is None

        result = audit(scheduler, "-o", "json")
        proxy.heal()

        found = {(item["kind"], item["name"]): item for item in json.loads(result.stdout)["items"]}
        assert found.keys() == {("Pod", "default/lost-deletion"), ("Node", "n1"), ("DeviceClass", "lost-class")}
        assert all(item["repaired"] and item["where"] == "cache" for item in found.values())
        assert found["Pod", "default/lost-deletion"]["expected"] == found["DeviceClass", "lost-class"]["found"]
        assert result.exit_code == 3
        assert cluster.wait_bound("heir") == "n1"
        assert b'ykshim_drift_total{kind="Node",where="cache"} 1.0' in scheduler.get("/metrics").data
        assert audit(scheduler).stdout.startswith("The API server, the cache and the core agree on")


def test_churn_raises_no_alarm(cluster, ykshim):
    scheduler = ykshim("--audit-interval", "1")
    cluster.create(manifests.gpu_class())
    for turn in range(12):
        cluster.create(manifests.node(f"n{turn}", cpu=4))
        cluster.create(manifests.gpu_slice(f"n{turn}", 2))
        for index in range(4):
            cluster.create(manifests.gpu_claim(name := f"p{turn}-{index}"))
            cluster.create(manifests.pod(name, claims=[name]))
        cluster.delete("Pod", f"p{turn}-0", "default", grace_seconds=0)
        if turn % 3 == 2:
            cluster.delete("Node", f"n{turn - 1}")
        assert audit(scheduler).exit_code == 0

    cluster.eventually(lambda: b"ykshim_audits_total 12.0" not in scheduler.get("/metrics").data)
    assert b"ykshim_drift_total" not in scheduler.get("/metrics").data
