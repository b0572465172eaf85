"""Registers a scheduler on this machine as the sandbox's aggregated API, as the Helm chart does in a real cluster."""

import base64

from shim.model.visibility import API_SERVICE, GROUP, VERSION
from shim.sandbox.control_plane import Sandbox, free_port
from shim.sandbox.credentials import write_certificate
from shim.util.addresses import LOOPBACK

_SERVICE = {"name": "ykshim", "namespace": "default"}


class Visibility:
    def __init__(self, sandbox: Sandbox) -> None:
        self._api, self._port, folder = sandbox.api, free_port(), sandbox.kubeconfig.parent
        self._certificate, key = folder / "visibility.crt", folder / "visibility.key"
        write_certificate(self._certificate, key, ["{name}.{namespace}.svc".format(**_SERVICE)])
        self.run_flags = [
            f"--visibility-listen={LOOPBACK}:{self._port}",
            f"--visibility-tls-cert={self._certificate}",
            f"--visibility-tls-key={key}",
        ]

    def register(self) -> None:
        """Once the scheduler listens, or the API server would find it unavailable and back off."""
        # Only a Service of this type can lead to loopback.
        service = {"type": "ExternalName", "externalName": LOOPBACK}
        self._api.create({"kind": "Service", "metadata": _SERVICE, "spec": service})
        spec = {
            "group": GROUP,
            "version": VERSION,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": _SERVICE | {"port": self._port},
            "caBundle": base64.b64encode(self._certificate.read_bytes()).decode(),
        }
        self._api.create({"kind": "APIService", "metadata": {"name": API_SERVICE}, "spec": spec})

    def is_available(self) -> bool:
        conditions = self._api.get("APIService", API_SERVICE)["status"].get("conditions", ())
        return any(each["status"] == "True" for each in conditions)
