"""A separate core that is late, killed and stopped."""

from shim.sandbox import manifests
from shim.sandbox.control_plane import free_port
from tests.support.core import CoreProcess
from tests.support.proxy import Proxy
from tests.support.queues import config_map, document, queue, queued


def test_no_pod_is_lost_or_bound_twice(sandbox, cluster, ykshim, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    cluster.create(config_map(document(queue("a", max={"vcore": 3}))))
    cluster.create(manifests.node("n1"))
    cluster.create(queued("early", "a"))
    with Proxy(sandbox.kubeconfig, tmp_path) as proxy:
        scheduler = ykshim("--core", address, kubeconfig=proxy.kubeconfig, wait=False)
        cluster.eventually(lambda: '"warning"' in scheduler.output())
        assert "Connection refused" in scheduler.get("/readyz").data.decode()

        with CoreProcess(tmp_path / "first.log", address):
            cluster.wait_bound("early")
            (complaint,) = [record for record in scheduler.logs() if record["level"] != "info"]
            assert address in complaint["cause"]
            held = proxy.stall("POST .*/binding")
            cluster.create(queued("in-flight", "a"))
            cluster.eventually(lambda: held.hits)
        cluster.eventually(lambda: not scheduler.is_ready())
        cluster.create(queued("too-much", "a", cpu=2))
        cluster.create(queued("meanwhile", "a"))

        with CoreProcess(tmp_path / "second.log", address) as core:
            cluster.wait_bound("meanwhile")
            cluster.wait_pending("too-much", "queue root.a")
            proxy.heal()
            cluster.wait_bound("in-flight")
            assert proxy.count("POST .*/binding") == 3
            assert core.terminate() == 0
        assert scheduler.terminate() == 0
    for output in (scheduler.output(), (tmp_path / "second.log").read_text()):
        assert [line for line in output.splitlines() if not line.startswith("{")] == []
