"""Queue documents from a ConfigMap or a file, and what they do to pods."""

from shim.sandbox import manifests
from tests.support.queues import config_map, document, queue, queued

CONFIGS = "yunikorn-configs"
INVALID = "partitions: [{name: default, queuez: []}]"


def capped(cpus):
    return document(queue("a", max={"vcore": cpus}), queue("private"), root={"submitacl": "nobody"})


def test_a_config_map_from_invalid_to_deleted(cluster, ykshim):
    def configure(queues):
        cluster.patch("ConfigMap", CONFIGS, {"data": {"queues.yaml": queues}}, "yunikorn")

    def complaints():
        return sum(event["count"] for event in cluster.list("Event", "yunikorn", fields="reason=InvalidConfiguration"))

    cluster.create(config_map(INVALID))
    cluster.create(manifests.node("n1"))
    cluster.create(queued("first", "a"))
    scheduler = ykshim(wait=False)
    cluster.eventually(lambda: complaints() == 1)
    readiness = scheduler.get("/readyz")
    assert (readiness.status, scheduler.get("/healthz").status) == (503, 200)
    assert b"queuez" in readiness.data
    assert cluster.node_of("first") is None

    configure(capped(1))
    cluster.wait_bound("first")
    cluster.create(queued("intruder", "private", user="eve"))
    cluster.wait_phase("intruder", "Failed")
    status = cluster.pod("intruder")["status"]
    assert (status["reason"], "ACL" in status["message"]) == ("ApplicationRejected", True)
    cluster.eventually(lambda: cluster.list("Event", fields="involvedObject.name=intruder,reason=TaskRejected"))

    cluster.eventually(lambda: cluster.find("ConfigMap", "ykshim-yunikorn-last-good", "yunikorn"))
    configure("")
    cluster.eventually(lambda: complaints() == 2)
    scheduler.kill()
    scheduler = ykshim()
    cluster.create(queued("second", "a"))
    assert cluster.wait_pending("second", "queue root.a")["reason"] == "SchedulingSkipped"
    assert scheduler.is_ready()

    configure(document(queue("a", max={"vcore": 1, "nvidia.com/gpus": 1})))
    cluster.eventually(lambda: cluster.list("Event", "yunikorn", fields="reason=UnknownResource"))

    cluster.delete("ConfigMap", CONFIGS, "yunikorn")
    cluster.eventually(lambda: scheduler.output().count("configuration loaded") == 3)
    cluster.create(queued("anyone", "private", user="eve"))
    assert cluster.wait_bound("anyone") == "n1"


def test_a_queue_file_is_followed(cluster, ykshim, tmp_path):
    (path := tmp_path / "queues.yaml").write_text(capped(1))
    cluster.create(manifests.node("n1"))
    cluster.create(queued("job", "a", cpu=2))
    ykshim("--queues", path)
    cluster.wait_pending("job", "maximum of 1 vcore")
    path.write_text(capped(2))
    assert cluster.wait_bound("job") == "n1"
