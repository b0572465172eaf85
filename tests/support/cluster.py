"""The sandbox as tests see it: its admin client, ways to wait for an outcome, and a way to start afresh."""

import os
import signal
import time
from contextlib import contextmanager
from http import HTTPStatus

import yaml

from shim.cache.tasks import FINISHED_PHASES
from shim.sandbox.api import AdminClient, AdminError

TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.05


def eventually(predicate, timeout=TIMEOUT_SECONDS, describe=None):
    """The predicate's first true value. `describe()` says what was wrong if there is none in time."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"after {timeout} s: {describe() if describe else f'still {value!r}'}")
        time.sleep(POLL_SECONDS)
    return value


@contextmanager
def paused(process):
    os.kill(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)


def has_ended(pod):
    """Its resources are free from then on, though a kubelet removes a deleted pod only afterwards."""
    return pod is None or pod["status"]["phase"] in FINISHED_PHASES


def client_for(kubeconfig):
    config = yaml.safe_load(kubeconfig.read_text())
    server = config["clusters"][0]["cluster"]
    return AdminClient(server["server"], config["users"][0]["user"]["token"], server["certificate-authority"])


class Cluster:
    """Has every method of the admin client. A pod is given as a manifest, as `name` or as `namespace/name`."""

    eventually = staticmethod(eventually)

    def __init__(self, api):
        self._api = api
        # A default account that came after the snapshot would be wiped and put back forever.
        namespaces = api.list("Namespace")
        eventually(lambda: len(api.list("ServiceAccount", fields="metadata.name=default")) == len(namespaces))
        self._built_in = set(self._objects())

    def __getattr__(self, name):
        return getattr(self._api, name)

    def is_at_least(self, minor):
        """Whether the server is Kubernetes 1.`minor` or newer."""
        return int(self.request("GET", "/version")["minor"].rstrip("+")) >= minor

    def pod(self, pod):
        """The pod as it is now."""
        if isinstance(pod, str):
            namespace, _, name = pod.rpartition("/")
        else:
            namespace, name = pod["metadata"].get("namespace"), pod["metadata"]["name"]
        return self.get("Pod", name, namespace or "default")

    def node_of(self, pod):
        return self.pod(pod)["spec"].get("nodeName")

    def wait_bound(self, pod):
        """The name of the node that the pod gets."""
        return eventually(lambda: self.node_of(pod), describe=lambda: self._describe(pod))

    def wait_pending(self, pod, saying=""):
        """The pod's condition PodScheduled, once it is False with `saying` in its message."""

        def refusal():
            current = self.pod(pod)
            assert "nodeName" not in current["spec"], self._describe(pod)
            for condition in current["status"].get("conditions", ()):
                if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
                    return condition if saying in condition.get("message", "") else None
            return None

        return eventually(refusal, describe=lambda: self._describe(pod))

    def wait_phase(self, pod, phase):
        eventually(lambda: self.pod(pod)["status"]["phase"] == phase, describe=lambda: self._describe(pod))

    def wait_gone(self, kind, name, namespace="default"):
        eventually(lambda: not self.find(kind, name, namespace), describe=lambda: f"{kind} {name} still exists")

    def wipe(self):
        """Remove all that the cluster did not start with, until controllers have stopped putting things back."""
        eventually(lambda: not self._sweep(), describe=lambda: f"cannot remove {self._sweep()}")

    def _describe(self, pod):
        current = self.pod(pod)
        return f"{current['metadata']['name']} has node {current['spec'].get('nodeName')} and {current['status']}"

    def _objects(self):
        return {
            (kind, item["metadata"].get("namespace"), item["metadata"]["name"]): item
            for kind, served in self.discover().items()
            if "list" in served.verbs and "delete" in served.verbs
            for item in self._list_if_served(served)
        }

    def _list_if_served(self, served):
        try:
            return self.request("GET", served.path())["items"] or []
        except AdminError as error:
            if error.status != HTTPStatus.NOT_FOUND:  # Discovery lags behind the removal of a custom kind.
                raise
            return []

    def _sweep(self):
        added = {key: item for key, item in self._objects().items() if key not in self._built_in}
        inhabited = {namespace for _, namespace, _ in added}
        # Namespaces go last, to be finalized before their controller starts on what may be the next test's objects.
        for (kind, namespace, name), item in sorted(added.items(), key=lambda entry: entry[0][0] == "Namespace"):
            try:
                self._remove(kind, namespace, name, item)
                if kind == "Namespace" and name not in inhabited:  # Objects in a lost namespace cannot be edited.
                    self._finalize_namespace(name)
            except AdminError as error:
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise
        return list(added)

    def _remove(self, kind, namespace, name, item):
        if item["metadata"].get("finalizers"):
            self.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
        self.delete(kind, name, namespace, grace_seconds=0)

    def _finalize_namespace(self, name):
        """Its controller would take five seconds."""
        self.request("PUT", f"/api/v1/namespaces/{name}/finalize", self.get("Namespace", name) | {"spec": {}})
