"""`GET /api/v1/configuration`: where the queue configuration comes from, and which one is in force."""

from contextlib import suppress

from aiohttp import web

from shim.admin.errors import Refusal
from shim.admin.queries import Queries, Record
from shim.admin.replies import json_reply
from shim.admin.sources import Scheduler
from shim.config.configmaps import Settings
from shim.model.meta import KubeObject


def routes(queries: Queries, scheduler: Scheduler) -> list[web.RouteDef]:
    async def describe(request: web.Request) -> web.Response:
        configuration, checksum = scheduler.configuration, ""
        with suppress(Refusal):
            checksum = (await queries.one("configuration", Record))["checksum"]
        settings = configuration.current or Settings()
        namespace = scheduler.dispatcher.cache.mirror.get("Namespace", configuration.namespace, KubeObject)
        return json_reply(
            request,
            {
                "checksum": checksum,
                "problem": configuration.problem,
                "file": str(configuration.queue_file or ""),
                "namespace": configuration.namespace,
                "namespaceUid": namespace.metadata.uid if namespace else "",
                "key": settings.queue_key,
                "hotRefresh": settings.hot_refresh,
            },
        )

    return [web.get("/api/v1/configuration", describe)]
