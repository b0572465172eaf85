"""A small synchronous client that reads and writes objects of any kind as plain dicts."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from shim.kube.kinds import Kind
from shim.sandbox.manifests import Manifest
from shim.util.errors import UserError

_TIMEOUT_SECONDS = 60
_PROBE_SECONDS = 2
_JSON = "application/json"
_DISCOVERY = f"{_JSON};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_STRICT = "?fieldValidation=Strict"


class AdminError(UserError):
    """A request failed. `status` is the HTTP status, or None if there was no reply."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class ServedKind(Kind):
    verbs: Sequence[str] = ()


class AdminClient:
    """Kinds are named as in manifests ("Pod"). A namespace is ignored where the kind has none."""

    def __init__(self, url: str, token: str, certificate: Path) -> None:
        self._authorization = {"Authorization": f"Bearer {token}"}
        self._kinds: dict[str, ServedKind] = {}
        self._pool = urllib3.connection_from_url(
            url, ca_certs=str(certificate), timeout=_TIMEOUT_SECONDS, retries=False
        )

    def close(self) -> None:
        self._pool.close()

    def create(self, manifest: Manifest) -> Manifest:
        """Create the object, with its status if it has one. `apiVersion` may be left out."""
        served = self._served(manifest["kind"])
        namespace = manifest["metadata"].get("namespace", "default")
        created = self.request(
            "POST", served.path(namespace) + _STRICT, {"apiVersion": served.group_version, **manifest}
        )
        if "status" in manifest and served.name != "Node":  # Only a node keeps the status that it is created with.
            return self.patch_status(served.name, created["metadata"]["name"], manifest["status"], namespace)
        return created

    def get(self, kind: str, name: str, namespace: str = "default") -> Manifest:
        return self.request("GET", self._served(kind).path(namespace, name))

    def find(self, kind: str, name: str, namespace: str = "default") -> Manifest | None:
        try:
            return self.get(kind, name, namespace)
        except AdminError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def list(self, kind: str, namespace: str = "", *, labels: str = "", fields: str = "") -> list[Manifest]:
        """The objects that match the label and field selectors, in every namespace unless one is given."""
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        return self.request("GET", f"{self._served(kind).path(namespace)}?{query}")["items"] or []

    def patch(self, kind: str, name: str, changes: Manifest, namespace: str = "default") -> Manifest:
        """Apply a JSON merge patch: None removes a field, and a list replaces the old one."""
        return self.request("PATCH", self._served(kind).path(namespace, name) + _STRICT, changes)

    def patch_status(self, kind: str, name: str, status: Manifest, namespace: str = "default") -> Manifest:
        return self.request("PATCH", self._served(kind).path(namespace, name, "status") + _STRICT, {"status": status})

    def delete(self, kind: str, name: str, namespace: str = "default", *, grace_seconds: int | None = None) -> None:
        options = {"gracePeriodSeconds": grace_seconds, "propagationPolicy": "Background"}
        self.request("DELETE", self._served(kind).path(namespace, name), options)

    def mint_token(self, service_account: str, namespace: str = "default") -> str:
        path = self._served("ServiceAccount").path(namespace, service_account, "token")
        return str(self.request("POST", path, {"spec": {}})["status"]["token"])

    def is_ready(self) -> bool:
        try:
            reply = self._pool.urlopen("GET", "/readyz", headers=self._authorization, timeout=_PROBE_SECONDS)
        except urllib3.exceptions.HTTPError:
            return False
        return reply.status == HTTPStatus.OK

    def request(self, method: str, path: str, body: Manifest | None = None, *, accept: str = _JSON) -> Manifest:
        content_type = "application/merge-patch+json" if method == "PATCH" else _JSON
        headers = {**self._authorization, "Accept": accept, "Content-Type": content_type}
        try:
            reply = self._pool.urlopen(method, path, None if body is None else json.dumps(body), headers)
        except urllib3.exceptions.HTTPError as error:
            raise AdminError(f"{method} {path} got no reply: {error}") from error
        if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise AdminError(f"{method} {path} failed with {reply.status}: {_message(reply.data)}", reply.status)
        return dict(reply.json())

    def discover(self) -> dict[str, ServedKind]:
        """Every kind that the server has now, in its preferred version."""
        kinds: dict[str, ServedKind] = {}
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, accept=_DISCOVERY)["items"]:
                for served in _kinds_of(group):
                    kinds.setdefault(served.name, served)
        self._kinds = kinds
        return kinds

    def _served(self, kind: str) -> ServedKind:
        served = self._kinds.get(kind) or self.discover().get(kind)
        if served is None:
            raise AdminError(f"the sandbox has no kind {kind!r}", HTTPStatus.NOT_FOUND)
        return served


def _kinds_of(group: dict[str, Any]) -> Iterator[ServedKind]:
    for version in group["versions"]:
        api_version = f"{group['metadata'].get('name', '')}/{version['version']}".removeprefix("/")
        for resource in version.get("resources", ()):
            kind, namespaced = resource["responseKind"]["kind"], resource["scope"] == "Namespaced"
            yield ServedKind(kind, api_version, resource["resource"], namespaced, verbs=resource["verbs"])


def _message(reply: bytes) -> str:
    try:
        return str(json.loads(reply)["message"])
    except (ValueError, KeyError):
        return reply.decode(errors="replace")
