"""Writes a queue configuration where a running scheduler reads it, with the user's own permissions."""

import base64
import gzip
import time
from contextlib import suppress
from http import HTTPStatus

import msgspec

from shim.cli.client import Client
from shim.cli.failures import RequestError, Unavailable
from shim.config.configmaps import CONFIGS_NAME
from shim.kube import kinds
from shim.model.meta import KubeObject
from shim.util.errors import UserError

POLL_SECONDS = 0.2
MAX_PLAIN_BYTES = 900_000  # a ConfigMap holds 1 MiB


class Target:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._state = state = client.get("configuration", expect="checksum")
        if state["file"]:
            raise UserError(f"the scheduler reads its queues from the file {state['file']}, so edit that instead")
        if not state["hotRefresh"]:
            raise UserError(
                "the scheduler would not load a new configuration, as service.enableConfigHotRefresh is off"
            )
        self.is_scheduling = bool(state["checksum"])
        self._namespace, self._cluster = state["namespace"], client.cluster
        if client.transport is not client.cluster:
            self._require_same_cluster()
        self._read = self._find(kinds.CONFIG_MAP.path(self._namespace, CONFIGS_NAME))

    def has(self, checksum: str) -> bool:
        return self._state["checksum"] == checksum and not self._state["problem"]

    def write(self, text: str) -> str:
        """Says what it wrote. It fails if someone has changed the ConfigMap since before the plan was made."""
        key, api = self._state["key"], self._cluster.api
        data: dict[str, str | None] = {key: text}
        binary: dict[str, str | None] = {key: None, f"{key}.gz": None}  # either would win over `data`
        if len(text.encode()) > MAX_PLAIN_BYTES:
            data[key], binary[f"{key}.gz"] = None, base64.b64encode(gzip.compress(text.encode())).decode()
        if self._read:
            guard = {"resourceVersion": self._read.metadata.resource_version}
            changes = {"metadata": guard, "data": data, "binaryData": binary}
            request = api.patch(kinds.CONFIG_MAP.path(self._namespace, CONFIGS_NAME), changes)
        else:
            created = {"metadata": {"name": CONFIGS_NAME}, "data": _set(data), "binaryData": _set(binary)}
            request = api.post(kinds.CONFIG_MAP.path(self._namespace), created)
        try:
            self._cluster.call(request)
        except RequestError as error:
            if error.status == HTTPStatus.CONFLICT:
                raise UserError(f"nothing was written, as {CONFIGS_NAME} has just changed; run this again") from None
            raise
        return f"{key} in ConfigMap {self._namespace}/{CONFIGS_NAME}"

    def wait_for(self, checksum: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.has(checksum):
            if time.monotonic() > deadline:
                cause = f": {self._state['problem']}" if self._state["problem"] else ""
                raise UserError(f"the ConfigMap is written, but is not loaded after {seconds:g} s{cause}")
            time.sleep(POLL_SECONDS)
            with suppress(Unavailable):
                self._state = self._client.get("configuration", expect="checksum")

    def _require_same_cluster(self) -> None:
        found = self._find(kinds.NAMESPACE.path(name=self._namespace))
        if found is None or self._state["namespaceUid"] not in ("", found.metadata.uid):
            raise UserError(f"the scheduler at {self._client.transport.url} does not schedule {self._cluster.url}")

    def _find(self, path: str) -> KubeObject | None:
        try:
            return msgspec.json.decode(self._cluster.get(path), type=KubeObject)
        except RequestError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None


def _set(entries: dict[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if value is not None}
