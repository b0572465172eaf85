"""Usage against a real API server: stored, and read back by the next scheduler."""

import csv
import json

from typer.testing import CliRunner

from shim.cli.main import app
from shim.sandbox import manifests
from tests.support.queues import config_map, document, queue, queued

HISTORY = "ykshim-yunikorn-usage-history"


def run(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_usage_and_fair_share_outlast_a_restart(cluster, ykshim, tmp_path):
    def items():
        return scheduler.get("/api/v1/usage?by=user").json()["items"]

    cluster.create(config_map(document(queue("a"), queue("b"))))
    cluster.create(manifests.node("n1", cpu=4))
    cluster.create(queued("old", "a", user="=cmd()", cpu=4))
    scheduler = ykshim()
    cluster.eventually(lambda: items() and items()[0]["usedHours"])
    (before,) = items()
    assert scheduler.terminate() == 0

    cluster.delete("Pod", "old")
    cluster.wait_gone("Pod", "old")
    for name in ("a-0", "a-1", "b-0"):
        cluster.create(queued(name, name[0], user="ada", cpu=4))
    scheduler = ykshim("--journal", str(tmp_path))
    cluster.wait_bound("b-0")
    server = ("--server", scheduler.url)
    rows = csv.DictReader(run("usage", "--by", "user", "-o", "csv", *server).stdout.splitlines())
    (old,) = (row for row in rows if row["user"] == "'=cmd()")
    assert (float(old["cpu hours used"]) >= before["usedHours"]["cpu"], old["pods"]) == (True, "1")
    assert "root.a" in run("usage", *server).stdout
    assert "it is next" in run("explain", "queue/a", *server).stdout
    cluster.eventually(lambda: b'ykshim_queue_wait_seconds_count{queue="root.b"} 1' in scheduler.get("/metrics").data)
    assert scheduler.terminate() == 0
    replayed = json.loads(run("replay", str(tmp_path), "-o", "json").stdout)
    assert (replayed["decisions"], replayed.get("divergence")) == (1, None)


def test_a_record_that_cannot_be_read_is_left_alone(cluster, ykshim):
    damaged = {"usage.json.gz": "bm8="}
    metadata = {"name": HISTORY, "namespace": "yunikorn"}
    cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": damaged})
    cluster.create(manifests.node("n1"))
    cluster.create(manifests.pod("p"))
    scheduler = ykshim()
    cluster.wait_bound("p")
    assert "it is damaged" in run("usage", "--server", scheduler.url).stderr
    assert scheduler.terminate() == 0
    assert cluster.find("ConfigMap", HISTORY, "yunikorn")["binaryData"] == damaged
