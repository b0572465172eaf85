"""Answers reviews from what it follows of the cluster: the two ConfigMaps and the namespaces' annotations."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import structlog

from shim.admission.mutation import Mutation
from shim.admission.policy import Policy, read_policy
from shim.admission.reviews import Allowed, Request
from shim.admission.validation import merged, validate
from shim.config.configmaps import Settings
from shim.dispatch.config_maps import config_informers
from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.informer import Informer, start_all
from shim.kube.objects import ConfigMap
from shim.model.meta import KubeObject
from shim.util import logs
from shim.util.addresses import Address
from shim.util.tls import TlsFiles

log = structlog.get_logger()

LOOKUP_SECONDS = 1.0


@dataclass(frozen=True)
class AdmissionOptions:
    kubeconfig: str | None
    scheduler_name: str
    namespace: str
    route: bool
    listen: Address
    name: str  # of the Secret and of both webhook configurations
    tls: TlsFiles | None  # where none are given, the webhook issues its own certificates
    watch_visibility: bool
    log_level: str | None  # where none is given, the ConfigMap's `log.level` counts


class Reviewer:
    def __init__(self, client: KubeClient, options: AdmissionOptions) -> None:
        self._client, self._options = client, options
        self._maps: dict[str, ConfigMap | None] = {}
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._settings: Settings | None = None
        self._policy = Policy()
        self._informers: list[Informer[Any]] = [
            Informer(client, kinds.NAMESPACE, KubeObject, self._namespace_changed),
            *config_informers(client, options.namespace, self._config_changed),
        ]

    def not_ready(self) -> str:
        return "" if self._settings else "still listing namespaces and configmaps"

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            await start_all(tasks, self._informers)
            self._apply(merged(self._maps))

    async def mutate(self, request: Request) -> Allowed:
        options = self._options
        may_route = options.route and request.namespace != options.namespace  # the scheduler cannot place itself
        annotations = await self._annotations(request.namespace) if may_route else {}
        return Mutation(request, self._policy, annotations, options.scheduler_name, may_route).review()

    async def validate(self, request: Request) -> Allowed:
        if request.namespace != self._options.namespace:
            return Allowed()
        # A large configuration takes seconds, during which pods must still be answered.
        return await asyncio.to_thread(validate, request, dict(self._maps))

    async def _annotations(self, namespace: str) -> Mapping[str, str]:
        """A namespace's first pod can arrive before the watch has reported the namespace."""
        if namespace in self._namespaces or not namespace:
            return self._namespaces.get(namespace, {})
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                reply = await self._client.get(kinds.NAMESPACE.path(name=namespace))
            return msgspec.json.decode(reply, type=KubeObject).metadata.annotations
        except (KubeError, TimeoutError, msgspec.DecodeError) as error:
            log.warning("cannot read a namespace, so only its name counts", namespace=namespace, cause=repr(error))
            return {}

    def _namespace_changed(self, name: str, namespace: KubeObject | None) -> None:
        if namespace:
            self._namespaces[name] = namespace.metadata.annotations
        else:
            self._namespaces.pop(name, None)

    def _config_changed(self, key: str, config_map: ConfigMap | None) -> None:
        self._maps[key.rpartition("/")[2]] = config_map
        if self._settings and (settings := merged(self._maps)) != self._settings:
            if self._settings.hot_refresh or settings.hot_refresh:
                self._apply(settings)
            else:
                log.info("the configuration changed, but service.enableConfigHotRefresh is off")

    def _apply(self, settings: Settings) -> None:
        self._settings, self._policy = settings, read_policy(settings)
        logs.set_level(self._options.log_level or settings.log_level)
        for key, fault in self._policy.faults.items():
            log.warning("a setting has a bad value", cause=f"{key}: ignored, as {fault}")
        log.info("configuration loaded")
