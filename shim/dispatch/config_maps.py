"""Following the two ConfigMaps that configure the scheduler and the webhook."""

from collections.abc import Callable

from shim.config.configmaps import CONFIGS_NAME, DEFAULTS_NAME
from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.informer import Informer
from shim.kube.objects import ConfigMap


def config_informers(
    client: KubeClient, namespace: str, handler: Callable[[str, ConfigMap | None], None]
) -> list[Informer[ConfigMap]]:
    """One for each name, so that no right to the namespace's other ConfigMaps is needed."""
    selectors = (f"metadata.name={name}" for name in (DEFAULTS_NAME, CONFIGS_NAME))
    return [
        Informer(client, kinds.CONFIG_MAP, ConfigMap, handler, namespace=namespace, field_selector=selector)
        for selector in selectors
    ]
