"""The HTTP server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from shim.admin import audit, configuration, groups, leadership, listings, machines, usage
from shim.admin.access import Access
from shim.admin.concurrency import ConcurrencyLimit
from shim.admin.dashboard import routes as dashboard
from shim.admin.errors import refusals_as_json
from shim.admin.explain import route as explain
from shim.admin.exposure import OPEN, Exposure
from shim.admin.guards import Guards
from shim.admin.metrics import Metrics
from shim.admin.plan import route as plan
from shim.admin.queries import Queries
from shim.admin.sources import Scheduler
from shim.admin.standby import Forwarder, advertise
from shim.admin.visibility import server as visibility
from shim.admin.yunikorn import dumps, health, state
from shim.admin.yunikorn.config import Config
from shim.admin.yunikorn.events import EventRoutes
from shim.admin.yunikorn.history import TotalsHistory
from shim.kube.client import KubeClient
from shim.util.addresses import Address
from shim.util.http_server import PROBE_PATHS, listening, probes
from shim.util.tls import http_server_context

IDLE_SECONDS = 30.0

# These are about the replica that is asked. A standby passes every other request on to the leader.
_OF_EACH_REPLICA = (*PROBE_PATHS, "/", "/metrics", "/ws/v1/metrics", "/api/v1/leader", "/api/v1/audit", "/debug/stack")
QUERIES = web.AppKey("queries", Queries)
ROUTES = web.AppKey("routes", list[web.RouteDef])


@asynccontextmanager
async def serving(
    address: Address, scheduler: Scheduler, exposure: Exposure = OPEN, client: KubeClient | None = None
) -> AsyncIterator[None]:
    """Tokens and the aggregated API need a `client`, which must be free to write on a standby too."""
    app = application(scheduler)
    Guards(address, exposure.origins).install(app)
    if exposure.needs_token:
        assert client
        app.middlewares.append(Access(client).check)
    Forwarder(scheduler, "http", exposure.tls, lambda path: path in _OF_EACH_REPLICA or path[:4] == "/ui/").install(app)
    if scheduler.election:
        advertise(scheduler.election, address, exposure)
    tls = http_server_context(exposure.tls) if exposure.tls else None
    async with listening(app, address, tls, idle_seconds=IDLE_SECONDS, finish_seconds=0.5):
        if not (exposure.visibility and client):
            yield
            return
        async with asyncio.TaskGroup() as tasks:
            port = visibility.serve(exposure.visibility, client, scheduler, app[QUERIES], app[ROUTES])
            aggregated = tasks.create_task(port)
            yield
            aggregated.cancel()


def application(scheduler: Scheduler) -> web.Application:
    cache, link = scheduler.dispatcher.cache, scheduler.dispatcher.link
    queries = Queries(scheduler.channel, lambda: cache.rm_id, lambda: link.trouble and scheduler.not_ready())
    config, history, events, limit = Config(queries), TotalsHistory(queries), EventRoutes(queries), ConcurrencyLimit()

    async def record_history(_: web.Application) -> AsyncIterator[None]:
        recorder = asyncio.create_task(history.record())
        yield
        recorder.cancel()

    app = web.Application(middlewares=[refusals_as_json])
    app.cleanup_ctx.append(record_history)
    app[QUERIES], app[ROUTES] = queries, []
    for routes in (
        leadership.routes(scheduler),
        configuration.routes(queries, scheduler),
        probes(scheduler.not_ready, lambda: leadership.when_ready(scheduler)),
        listings.routes(queries, cache),
        machines.routes(queries, cache),
        dashboard.routes(queries, scheduler),
        groups.routes(scheduler),
        usage.routes(scheduler),
        audit.routes(scheduler),
        explain.routes(queries, scheduler, limit),
        plan.routes(queries, cache, scheduler.client, limit),
        Metrics(queries, scheduler).routes(),
        state.routes(queries),
        health.routes(queries, scheduler),
        config.routes(),
        history.routes(),
        events.routes(),
        dumps.routes(queries, cache, config, history, events),
    ):
        app[ROUTES] += routes
    app.add_routes(app[ROUTES])
    leadership.mark_replies(app, scheduler)
    return app
