"""Recognises the API server by its client certificate, whose CA and names it publishes in a ConfigMap."""

import asyncio
from pathlib import Path
from typing import Any

import msgspec
import structlog

from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.informer import Informer
from shim.kube.objects import ConfigMap

log = structlog.get_logger()

NAMESPACE, NAME = "kube-system", "extension-apiserver-authentication"


class FrontProxy:
    def __init__(self, client: KubeClient, ca_file: Path) -> None:
        """It keeps the CA certificates in `ca_file`, for the TLS handshake."""
        self._ca_file = ca_file
        self._names: list[str] = []
        self.known = asyncio.Event()
        self.informer = Informer(
            client,
            kinds.CONFIG_MAP,
            ConfigMap,
            self._changed,
            namespace=NAMESPACE,
            field_selector=f"metadata.name={NAME}",
        )

    def presented(self, certificate: dict[str, Any] | None) -> bool:
        """The handshake has checked the CA. As in Kubernetes, an empty list allows every name."""
        if not certificate:
            return False
        names = [value for part in certificate["subject"] for key, value in part if key == "commonName"]
        return not self._names or any(name in self._names for name in names)

    def _changed(self, _: str, config_map: ConfigMap | None) -> None:
        data = config_map.data if config_map else {}
        if not (ca_certificates := data.get("requestheader-client-ca-file")):
            log.warning("the API server publishes no --requestheader-client-ca-file, so it cannot call this scheduler")
            return
        self._names = msgspec.json.decode(data.get("requestheader-allowed-names") or "[]", type=list[str] | None) or []
        self._ca_file.write_text(ca_certificates)
        self.known.set()
