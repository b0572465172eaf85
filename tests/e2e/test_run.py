"""How `ykshim run` starts, fails to start, and stops."""

import json
import os
import signal
import socket

import pytest

from shim.dispatch.binder import WRITES_IN_FLIGHT
from shim.sandbox import manifests
from tests.support.proxy import ALWAYS, Proxy, kubeconfig_of


@pytest.fixture
def refusing_address():
    """A port that nothing else can take, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def last_words(scheduler):
    """All that a scheduler which could not start says, apart from routine log records."""
    assert scheduler.wait() == 1
    (line,) = [line for line in scheduler.output().splitlines() if '"level":"info"' not in line]
    assert line.startswith("ykshim: ")
    return line


def test_each_obstacle_to_starting_is_one_line(sandbox, cluster, ykshim, refusing_address, tmp_path):
    (unreachable := tmp_path / "unreachable").write_text(
        json.dumps(kubeconfig_of({"server": f"http://{refusing_address}"}, {}))
    )
    (garbled := tmp_path / "garbled").write_text("clusters: [")
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "powerless"}})
    with socket.create_server(("127.0.0.1", 0)) as busy:
        taken = f"127.0.0.1:{busy.getsockname()[1]}"
        expected = {
            f"cannot reach the API server at http://{refusing_address}": ykshim(kubeconfig=unreachable, wait=False),
            str(garbled): ykshim(kubeconfig=garbled, wait=False),
            "lacks the RBAC permission to list": ykshim(kubeconfig=sandbox.kubeconfig_for("powerless"), wait=False),
            f"cannot listen on {taken}: Address already in use": ykshim("--listen", taken, wait=False),
            "absent: No such file": ykshim("--queues", tmp_path / "absent", wait=False),
        }
        for cause, scheduler in expected.items():
            assert cause in last_words(scheduler)


def test_sigterm_finishes_the_writes_in_flight_and_starts_no_more(sandbox, cluster, ykshim, tmp_path):
    cluster.create(manifests.node("n1"))
    for number in range(WRITES_IN_FLIGHT + 3):
        cluster.create(manifests.pod(f"p{number}"))
    with Proxy(sandbox.kubeconfig, tmp_path) as proxy:
        held = proxy.stall("POST .*/binding", times=ALWAYS)
        scheduler = ykshim(kubeconfig=proxy.kubeconfig)
        cluster.eventually(lambda: held.hits == WRITES_IN_FLIGHT)
        os.kill(scheduler.process.pid, signal.SIGTERM)
        cluster.eventually(lambda: '"stopping"' in scheduler.output())
        proxy.heal()
        assert scheduler.wait() == 0
    assert len(cluster.list("Pod", fields="spec.nodeName=n1")) == WRITES_IN_FLIGHT
    assert {json.loads(line)["level"] for line in scheduler.output().splitlines()} == {"info"}
