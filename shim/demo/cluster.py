"""A sandbox with ykshim running in it, and ways to wait for what a story expects."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import urllib3

from shim.demo.display import Display
from shim.sandbox import Sandbox, manifests
from shim.sandbox.control_plane import free_port
from shim.sandbox.manifests import Manifest
from shim.sandbox.visibility import Visibility
from shim.util.errors import UserError

T = TypeVar("T")

PATIENCE_SECONDS = 60
POLL_SECONDS = 0.1


class DemoCluster:
    def __init__(self, sandbox: Sandbox, display: Display) -> None:
        self.sandbox, self.api, self.display = sandbox, sandbox.api, display
        self.url = f"http://127.0.0.1:{free_port()}"
        self._transitions_shown = 0

    def start(self, queues: str, *flags: str) -> None:
        metadata = {"name": "yunikorn-configs", "namespace": "yunikorn"}
        self.create([manifests.namespace("yunikorn")])
        self.create([{"kind": "ConfigMap", "metadata": metadata, "data": {"queues.yaml": queues}}])
        own = ["--kubeconfig", str(self.sandbox.kubeconfig), "--listen", self.url.removeprefix("http://")]
        logging = ["--log-format", "json", "--log-level", "info"]
        visibility = Visibility(self.sandbox)
        argv = [sys.executable, "-m", "shim", "run", *own, *visibility.run_flags, *logging, *flags]
        self._scheduler = self.sandbox.spawn("ykshim", argv)
        self.until("ykshim is ready", self._is_ready)
        visibility.register()
        self.until("the API server reaches ykshim", visibility.is_available)

    def create(self, objects: Iterable[Manifest]) -> None:
        for manifest in objects:
            self.api.create(manifest)

    def until(self, what: str, look: Callable[[], T | None]) -> T:
        """The first true value that `look` gives."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        with self.display.waiting(what):
            while not (found := look()):
                self.sandbox.check()
                if time.monotonic() > deadline:
                    raise UserError(f"the demo waited {PATIENCE_SECONDS} s in vain until {what}")
                time.sleep(POLL_SECONDS)
        return found

    def require(self, holds: bool, what: str) -> None:
        if not holds:
            raise UserError(f"the demo expected that {what}")

    def ask(self, path: str) -> list[dict[str, Any]]:
        """A list from ykshim's own API."""
        return list(urllib3.request("GET", self.url + path, retries=False, timeout=PATIENCE_SECONDS).json()["items"])

    def pods(self, prefix: str = "") -> list[Manifest]:
        return [pod for pod in self.api.list("Pod", "default") if pod["metadata"]["name"].startswith(prefix)]

    def first_pod(self, prefix: str) -> str:
        return str(self.until(f"a pod of {prefix} exists", lambda: self.pods(prefix))[0]["metadata"]["name"])

    def running(self, prefix: str, count: int = 1) -> list[Manifest]:
        def look() -> list[Manifest] | None:
            pods = [pod for pod in self.pods(prefix) if pod["status"]["phase"] == "Running"]
            return pods if len(pods) == count else None

        return self.until(f"{count} pod(s) of {prefix} run", look)

    def show_why_waiting(self, name: str, saying: str) -> None:
        def look() -> str | None:
            conditions = self.api.get("Pod", name)["status"].get("conditions", ())
            return next((each["message"] for each in conditions if saying in each.get("message", "")), None)

        self.display.fact(f"{name} waits", self.until(f"{name} says why it waits", look))

    def show_event(self, name: str, reason: str) -> None:
        fields = f"involvedObject.name={name},reason={reason}"
        events = self.until(f"{name} has the event {reason}", lambda: self.api.list("Event", "default", fields=fields))
        self.display.fact(f"{name} {reason}", events[0]["message"])

    def show_pods(self, pods: list[Manifest]) -> None:
        self.display.pods([(pod, self.devices_of(pod)) for pod in pods])

    def devices_of(self, pod: Manifest) -> list[Manifest]:
        entries = [*pod["spec"].get("resourceClaims", ()), *pod["status"].get("resourceClaimStatuses", ())]
        claims = [self.api.get("ResourceClaim", name) for entry in entries if (name := entry.get("resourceClaimName"))]
        return [result for claim in claims for result in claim["status"]["allocation"]["devices"]["results"]]

    def show_transitions(self, final_states: dict[str, str]) -> None:
        """Those of nodes since the last call, once each of the named nodes has reached its state."""

        def look() -> list[dict[str, str]] | None:
            fresh = self._node_transitions()[self._transitions_shown :]
            reached = {step["object"].removeprefix("node/"): step["to"] for step in fresh}
            return fresh if final_states.items() <= reached.items() else None

        fresh = self.until(f"nodes are {' and '.join(dict.fromkeys(final_states.values()))}", look)
        self._transitions_shown += len(fresh)
        self.display.transitions(fresh)

    def _node_transitions(self) -> list[dict[str, str]]:
        records = (json.loads(line) for line in self._scheduler.output().split("\n")[:-1] if line.startswith("{"))
        return [record for record in records if record.get("object", "").startswith("node/")]

    def _is_ready(self) -> bool:
        try:
            return urllib3.request("GET", f"{self.url}/readyz", retries=False, timeout=5).status == 200
        except urllib3.exceptions.HTTPError:
            return False
