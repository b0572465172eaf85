"""Following the two ConfigMaps of the configuration, and using those in which the scheduler stores its state."""

from collections.abc import Callable
from http import HTTPStatus
from typing import TypeVar

import msgspec

from shim.config.configmaps import CONFIGS_NAME, DEFAULTS_NAME
from shim.dispatch.retries import persist
from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.informer import Informer
from shim.kube.objects import ConfigMap
from shim.util.files import gunzip


class Versioned(msgspec.Struct):
    """The base of a stored document."""

    version: int


V = TypeVar("V", bound=Versioned)


def config_informers(
    client: KubeClient, namespace: str, handler: Callable[[str, ConfigMap | None], None]
) -> list[Informer[ConfigMap]]:
    """One for each name, so that no permission for the namespace's other ConfigMaps is needed."""
    selectors = (f"metadata.name={name}" for name in (DEFAULTS_NAME, CONFIGS_NAME))
    return [
        Informer(client, kinds.CONFIG_MAP, ConfigMap, handler, namespace=namespace, field_selector=selector)
        for selector in selectors
    ]


async def read_binary_data(client: KubeClient, namespace: str, name: str) -> dict[str, bytes] | None:
    """None if there is no such ConfigMap."""
    reply = await persist(lambda: client.get(kinds.CONFIG_MAP.path(namespace, name)), HTTPStatus.NOT_FOUND)
    return msgspec.json.decode(reply, type=ConfigMap).binary_data if reply else None


async def write_binary_data(client: KubeClient, namespace: str, name: str, data: dict[str, bytes]) -> None:
    body = {"metadata": {"name": name}, "binaryData": data}
    if not await persist(lambda: client.patch(kinds.CONFIG_MAP.path(namespace, name), body), HTTPStatus.NOT_FOUND):
        await client.post(kinds.CONFIG_MAP.path(namespace), body)


def decode_stored(content: bytes, model: type[V], version: int, limit: int) -> V:
    """From gzipped JSON of up to `limit` bytes. Raises ValueError."""
    try:
        text = gunzip(content, limit)
        if (found := msgspec.json.decode(text, type=Versioned).version) == version:
            return msgspec.json.decode(text, type=model)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is damaged: {error}") from None
    raise ValueError(f"it has version {found}, and this release reads only version {version}")
