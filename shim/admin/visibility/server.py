"""Serves the routes of /api/v1 as resources of the aggregated API, for the whole cluster and for each namespace."""

import asyncio
import ssl
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

from aiohttp import web

from shim.admin import namespaces
from shim.admin.errors import Handler, Refusal, as_refusal
from shim.admin.exposure import Visibility
from shim.admin.queries import Queries
from shim.admin.replies import json_reply
from shim.admin.sources import Scheduler
from shim.admin.standby import Forwarder
from shim.admin.visibility import resources
from shim.admin.visibility.front_proxy import FrontProxy
from shim.cache.cache import Cache
from shim.kube.api_service import Registration
from shim.kube.client import KubeClient
from shim.model.visibility import ROOT, resource_of
from shim.util.http_server import listening
from shim.util.tls import http_server_context

IDLE_SECONDS = 120.0  # the API server drops its idle connections sooner, so none is closed under a request

_API = "/api/v1/"


async def serve(
    port: Visibility, client: KubeClient, scheduler: Scheduler, queries: Queries, routes: Sequence[web.RouteDef]
) -> None:
    """Until it is cancelled."""
    with tempfile.TemporaryDirectory(prefix="ykshim-") as folder:
        files = replace(port.tls, ca=Path(folder, "front-proxy.crt"))
        assert files.ca
        front_proxy = FrontProxy(client, files.ca)
        # Every replica answers for discovery, as namespaces cannot be deleted while that fails.
        forwarder = Forwarder(scheduler, "visibility", port.tls, stays=lambda path: not path.startswith(f"{ROOT}/"))

        @web.middleware
        async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
            if not (front_proxy.presented(request.get_extra_info("peercert")) or forwarder.is_from_replica(request)):
                raise Refusal(HTTPStatus.UNAUTHORIZED, "only the cluster's API server may call this port")
            return await handler(request)

        app = application(scheduler.dispatcher.cache, queries, routes)
        app.middlewares.append(admit)
        forwarder.install(app)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(front_proxy.informer.run())
            await front_proxy.known.wait()
            context = http_server_context(files)
            context.verify_mode = ssl.CERT_OPTIONAL  # a standby proves itself with a header
            service = {"namespace": scheduler.configuration.namespace, "name": port.service, "port": port.address.port}
            registration = Registration(client, service, port.tls.cert) if port.service else None
            try:
                async with listening(app, port.address, context, idle_seconds=IDLE_SECONDS, finish_seconds=0.5):
                    await (registration.run(scheduler.not_ready) if registration else asyncio.Future())
            finally:
                if registration:
                    await registration.leave()


def application(cache: Cache, queries: Queries, routes: Sequence[web.RouteDef]) -> web.Application:
    app = web.Application(middlewares=[_refusals_as_status])
    app.add_routes([*resources.routes(queries, cache), *_mounted(routes, cache)])
    return app


def _mounted(routes: Sequence[web.RouteDef], cache: Cache) -> Iterator[web.RouteDef]:
    for route in routes:
        if route.path.startswith(_API):
            name = route.path.removeprefix(_API)
            resource = resource_of(name, route.method)
            yield web.route(route.method, f"{ROOT}/{resource}", route.handler)
            confined = namespaces.confined(name, route.handler, cache)
            yield web.route(route.method, f"{ROOT}/{namespaces.PREFIX}/{resource}", confined)


@web.middleware
async def _refusals_as_status(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (Refusal, web.HTTPClientError) as error:
        refusal = as_refusal(error)
    reason = HTTPStatus(refusal.status).phrase.replace(" ", "")
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": reason, "code": refusal.status}
    response = json_reply(request, status | {"message": str(refusal)})
    response.set_status(refusal.status)
    return response
