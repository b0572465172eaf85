"""The last good configuration, kept in a ConfigMap so that a restart under an invalid one can go on with it."""

import gzip

import msgspec
import structlog

from shim.config.configmaps import Settings, last_good_name, merge
from shim.config.load import MAX_SIZE, load
from shim.dispatch.config_maps import Versioned, decode_stored, read_binary_data, write_binary_data
from shim.dispatch.retries import retrying
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.objects import ConfigMap

log = structlog.get_logger()

KEY = "configuration.json.gz"
VERSION = 1
MAX_STORED_SIZE = 8 * MAX_SIZE


class _Stored(Versioned):
    data: dict[str, str] = {}  # the two ConfigMaps, merged


class LastGood:
    """A failure is logged and costs only the protection, as the namespace or the permissions may be missing."""

    def __init__(self, client: KubeClient, namespace: str, scheduler_name: str) -> None:
        self._client, self.namespace, self._name = client, namespace, last_good_name(scheduler_name)

    async def read(self) -> Settings | None:
        try:
            data: dict[str, bytes] | None = await retrying()(read_binary_data, self._client, self.namespace, self._name)
            return None if data is None else _decode(data.get(KEY, b""))
        except (KubeError, ValueError, RecursionError) as error:
            log.warning("cannot read the last good configuration", configmap=self._name, cause=str(error))
            return None

    async def write(self, settings: Settings) -> None:
        data = settings.extra | ({settings.queue_key: settings.queue_text} if settings.queue_text else {})
        stored = gzip.compress(msgspec.json.encode(_Stored(VERSION, data)), mtime=0)
        try:
            await retrying()(write_binary_data, self._client, self.namespace, self._name, {KEY: stored})
        except KubeError as error:
            log.warning("cannot save the configuration for a restart", configmap=self._name, cause=str(error))


def _decode(content: bytes) -> Settings:
    stored = decode_stored(content, _Stored, VERSION, MAX_STORED_SIZE)
    settings = merge(None, ConfigMap(data=stored.data))
    if settings.unreadable:
        raise ValueError(settings.unreadable)
    load(settings.queue_text)
    return settings
