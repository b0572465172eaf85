"""The real kube-scheduler's feasible nodes for each pod.

It hands an extender the nodes that passed all of its own filters. Ours notes them and turns them all down, so no pod
is ever bound, and none disturbs the answer for another.
"""

import json
import threading
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from shim.sandbox import components
from shim.util.addresses import LOOPBACK
from tests.support.cluster import eventually

SCHEDULER_NAME = "yunikorn"  # so that both schedulers take the very same pods for their own
# Not DRAConsumableCapacity, with which kube-scheduler 1.34 panics on some of our claims.
GATES = {"DRADeviceTaints": True}


class _Filter(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.feasible[request["Pod"]["metadata"]["name"]] = set(request["NodeNames"])
        self.send_response(HTTPStatus.OK)
        self.end_headers()
        self.wfile.write(b'{"NodeNames": []}')

    def log_message(self, *_):
        pass


class _Extender(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((LOOPBACK, 0), _Filter)
        self.feasible = {}

    def handle_error(self, *_):
        """kube-scheduler is killed in the middle of its retries."""


@contextmanager
def _extender():
    with _Extender() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _start(sandbox, folder, extender):
    config = components.scheduler_config(sandbox.kubeconfig, SCHEDULER_NAME)
    url = f"http://{LOOPBACK}:{extender.server_port}"
    config["extenders"] = [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}]
    # What follows a refusal would change the cluster: evictions, and giving up claims' devices.
    config["profiles"][0]["plugins"] = {"postFilter": {"disabled": [{"name": "*"}]}}
    path = folder / "kube-scheduler.json"
    path.write_text(json.dumps(config))
    flags = components.scheduler_flags(path, GATES)
    return sandbox.spawn("kube-scheduler", [sandbox.binaries["kube-scheduler"], *flags])


def _refusals(sandbox):
    """Each unbound pod's condition, once they all have one."""
    pods = sandbox.api.list("Pod", fields="spec.nodeName=")
    if all(pod["status"].get("conditions") for pod in pods):
        return {pod["metadata"]["name"]: pod["status"]["conditions"][0]["message"] for pod in pods}
    return None


def ask_kube_scheduler(sandbox, folder):
    """Its feasible nodes and its words, by pod name. It starts afresh, so it has seen every object by then."""
    with _extender() as extender:
        process = _start(sandbox, folder, extender)
        try:
            refusals = eventually(lambda: process.check() or _refusals(sandbox), describe=process.output)
        finally:
            process.kill()
    return {name: (extender.feasible.get(name, set()), message) for name, message in refusals.items()}
