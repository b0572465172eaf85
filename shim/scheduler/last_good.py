"""The last good configuration, kept in a ConfigMap so that a restart under an invalid one can go on with it."""

import gzip
import io
import zlib
from http import HTTPStatus

import msgspec
import structlog

from shim.config.configmaps import Settings, last_good_name, merge
from shim.config.load import MAX_SIZE, load
from shim.dispatch.retries import persist, retrying
from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.objects import ConfigMap

log = structlog.get_logger()

KEY = "configuration.json.gz"
VERSION = 1
MAX_STORED_SIZE = 8 * MAX_SIZE


class _Stored(msgspec.Struct):
    version: int
    data: dict[str, str] = {}  # the two ConfigMaps, merged


class LastGood:
    """A failure is logged and costs only the protection, as the namespace or the permissions may be missing."""

    def __init__(self, client: KubeClient, namespace: str, scheduler_name: str) -> None:
        self._client, self.namespace, self._name = client, namespace, last_good_name(scheduler_name)
        self._path = kinds.CONFIG_MAP.path(namespace, self._name)

    async def read(self) -> Settings | None:
        try:
            reply: bytes | None = await retrying()(persist, lambda: self._client.get(self._path), HTTPStatus.NOT_FOUND)
            return _decode(msgspec.json.decode(reply, type=ConfigMap).binary_data.get(KEY, b"")) if reply else None
        except (KubeError, ValueError, msgspec.DecodeError, OSError, EOFError, zlib.error) as error:
            log.warning("cannot read the last good configuration", configmap=self._name, cause=str(error))
            return None

    async def write(self, settings: Settings) -> None:
        data = settings.extra | ({settings.queue_key: settings.queue_text} if settings.queue_text else {})
        stored = gzip.compress(msgspec.json.encode(_Stored(VERSION, data)), mtime=0)
        try:
            await retrying()(self._put, {"metadata": {"name": self._name}, "binaryData": {KEY: stored}})
        except KubeError as error:
            log.warning("cannot save the configuration for a restart", configmap=self._name, cause=str(error))

    async def _put(self, body: object) -> None:
        if not await persist(lambda: self._client.patch(self._path, body), HTTPStatus.NOT_FOUND):
            await self._client.post(kinds.CONFIG_MAP.path(self.namespace), body)


def _decode(content: bytes) -> Settings:
    with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
        stored = msgspec.json.decode(stream.read(MAX_STORED_SIZE), type=_Stored)
    if stored.version != VERSION:
        raise ValueError(f"it has version {stored.version}, and this release reads only version {VERSION}")
    settings = merge(None, ConfigMap(data=stored.data))
    if settings.unreadable:
        raise ValueError(settings.unreadable)
    load(settings.queue_text)
    return settings
