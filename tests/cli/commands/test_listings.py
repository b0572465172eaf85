"""`ykshim queues`, `nodes`, `apps` and `devices`."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from typer.testing import CliRunner

from shim.cli.commands import listings
from shim.cli.main import app
from shim.sandbox.control_plane import free_port
from shim.util.errors import UserError
from tests.support.views import QUEUES, busy_cluster

APP = {
    "id": "\x1b[31m[bold]a\nb",
    "queue": "root.a",
    "user": "ada",
    "state": "Running",
    "submitted": "2020-01-01T00:00:00Z",
    "used": {"vcore": 1500, "memory": 3 * 2**29},
    "placedPods": 1,
    "waitingPods": 0,
}


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def rows(*arguments):
    return [" ".join(line.split()) for line in run(*arguments).stdout.splitlines()]


@pytest.fixture
def answering():
    """Starts a server that gives these (status, body) replies in turn."""
    replies = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = replies.pop(0)
            if status is None:
                return
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def start(*given):
        replies.extend(given)
        return f"127.0.0.1:{server.server_port}"

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield start
        server.shutdown()


def test_the_commands_show_a_running_scheduler(cluster, ykshim, tmp_path, monkeypatch):
    (tmp_path / "queues.yaml").write_text(QUEUES)
    for manifest in busy_cluster():
        cluster.create(manifest)
    scheduler = ykshim("--queues", str(tmp_path / "queues.yaml"))
    cluster.wait_bound("train-0")
    cluster.wait_bound("web")
    cluster.wait_pending("train-1", "quota")
    monkeypatch.setenv("YKSHIM_SERVER", scheduler.url)

    ml = r"├─ ml Active 1/5 1 1 \d+% \d+% later cpu 1 2 4 1 50% of guarantee, 25% of max"
    assert any(re.fullmatch(ml, row) for row in rows("queues"))
    assert rows("nodes")[1:] == [
        "gpu-1 Healthy yes 3/110 3.1/8 192Mi/32Gi 2/4 2 0",
        "spare Draining yes 0/110 0/8 0/32Gi - - -",
    ]
    assert "Whole free nodes: 0 of 1. Largest job that fits: 1 x 2 GPUs." in run("nodes").stderr
    assert "waiting for quota" in rows("apps", "--queue", "root.ml", "-o", "wide")[1]
    assert rows("apps", "--ended")[1].startswith("stray root.ml eve Rejected")
    assert sum(row.endswith("default/first default/train-0") for row in rows("devices", "--node", "gpu-1")) == 2
    assert yaml.safe_load(run("queues", "-o", "yaml").stdout) == json.loads(run("queues", "-o", "json").stdout)

    cluster.eventually(lambda: "ykshim_bind_duration_seconds_count 2.0" in scheduler.get("/metrics").data.decode())
    metrics = scheduler.get("/ws/v1/metrics").data.decode()
    assert 'ykshim_watch_age_seconds{resource="pods"}' in metrics
    assert "yunikorn_scheduler_scheduling_latency_milliseconds_count 0.0" not in metrics


def test_names_stay_text(answering):
    _, row = rows("apps", "--server", answering((200, {"items": [APP]})))
    assert row.startswith(r"\x1b[31m[bold]a\nb root.a ada Running 1 0 ")
    assert row.endswith("d cpu=1.5,memory=1.5Gi")


def test_an_empty_list_is_said_on_stderr(answering):
    result = run("devices", "--server", answering((200, {"items": []})))
    assert (result.stdout, result.stderr) == ("", "No devices found.\n")


def test_watch_prints_changes_and_outlasts_an_absence(answering, monkeypatch):
    monkeypatch.setattr(listings, "WATCH_SECONDS", 0)
    first, second, away = (200, {"items": [1]}), (200, {"items": [2]}), (503, {"message": "away"})
    server = answering(first, first, away, away, second, (404, {"message": "Queue not found"}))
    result = CliRunner().invoke(app, ["apps", "--watch", "-o", "yaml", "--server", server])
    assert list(yaml.safe_load_all(result.stdout)) == [{"items": [1]}, {"items": [2]}]
    assert (result.stderr, str(result.exception)) == ("ykshim: away; still watching\n", "Queue not found")


@pytest.mark.parametrize(
    ("reply", "error"),
    [((200, b"<html>"), "is not ykshim's"), ((200, []), "is not ykshim's"), ((404, b""), "--listen address")],
)
def test_another_kind_of_server_is_named_as_such(answering, reply, error):
    with pytest.raises(UserError, match=error):
        run("nodes", "--server", answering(reply))


@pytest.mark.parametrize("server", ["ftp://127.0.0.1", "http://", "127.0.0.1:port", "http://[", "http://a..b"])
def test_a_malformed_server_is_refused(server):
    with pytest.raises(UserError, match="--server must be a URL"):
        run("nodes", "--server", server)


def test_a_server_that_hangs_up_may_want_tls(answering):
    with pytest.raises(UserError, match="give https://"):
        run("nodes", "--server", answering((None, b"")))


def test_an_absent_scheduler_is_explained():
    with pytest.raises(UserError, match="nothing listens at"):
        run("nodes", "--server", f"127.0.0.1:{free_port()}")


def test_without_a_cluster_the_local_scheduler_is_asked_unless_a_flag_named_the_cluster(
    answering, monkeypatch, tmp_path
):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setattr("shim.cli.client.LOCAL_SERVER", answering((200, {"items": [APP]})))
    assert "root.a ada Running" in rows("apps")[1]
    with pytest.raises(UserError, match="absent"):
        run("apps", "--context", "prod")
    monkeypatch.setattr("shim.cli.client.LOCAL_SERVER", f"127.0.0.1:{free_port()}")
    with pytest.raises(UserError, match=r"found no scheduler: .*absent.*nothing is at"):
        run("apps")
