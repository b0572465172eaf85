"""A `ykshim run` process under test."""

import json
import sys

import urllib3

from shim.sandbox.control_plane import free_port

TIMEOUT_SECONDS = 60
AUDIT_SECONDS = 15


class Scheduler:
    def __init__(self, sandbox, kubeconfig, extra_args):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        listen = [] if "--listen" in extra_args else ["--listen", address]
        flags = ["--kubeconfig", kubeconfig, *listen, "--log-format", "json", *extra_args]
        self.process = sandbox.spawn("ykshim", [sys.executable, "-m", "shim", "run", *flags])

    def get(self, path):
        """The reply of the admin server, with `.status`, `.data` and `.json()`."""
        return urllib3.request("GET", self.url + path, retries=False, timeout=TIMEOUT_SECONDS)

    def drift(self):
        """What an audit finds. Nothing if it cannot be had, as from a scheduler that is gone, cut off or not ready."""
        try:
            reply = urllib3.request("POST", f"{self.url}/api/v1/audit", retries=False, timeout=AUDIT_SECONDS)
        except urllib3.exceptions.HTTPError:
            return []
        assert reply.status != 500, reply.data
        return reply.json()["items"] if reply.status == 200 else []

    def is_ready(self):
        try:
            return self.get("/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def wait_ready(self):
        self.process.wait_until(self.is_ready, TIMEOUT_SECONDS)

    def output(self):
        return self.process.output()

    def logs(self):
        """The records logged so far, without a line that is still being written."""
        return [json.loads(line) for line in self.output().split("\n")[:-1] if line.startswith("{")]

    def wait(self):
        """The exit code, once the process has ended by itself."""
        return self.process.wait(TIMEOUT_SECONDS)

    def terminate(self):
        """Send SIGTERM and return the exit code."""
        return self.process.stop(TIMEOUT_SECONDS)

    def kill(self):
        self.process.kill()
