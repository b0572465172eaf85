"""The HTTP server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from shim.admin import audit, groups, leadership, listings, machines
from shim.admin.access import Access
from shim.admin.dashboard import routes as dashboard
from shim.admin.errors import refusals_as_json
from shim.admin.explain import route as explain
from shim.admin.exposure import OPEN, Exposure
from shim.admin.guards import Guards
from shim.admin.metrics import Metrics
from shim.admin.plan import route as plan
from shim.admin.queries import Queries
from shim.admin.sources import Scheduler
from shim.admin.turnstile import Turnstile
from shim.admin.yunikorn import dumps, health, state
from shim.admin.yunikorn.config import Config
from shim.admin.yunikorn.events import Events
from shim.admin.yunikorn.history import History
from shim.kube.client import KubeClient
from shim.util.addresses import Address
from shim.util.http_server import listening, probes
from shim.util.tls import http_server_context

IDLE_SECONDS = 30.0


@asynccontextmanager
async def serving(
    address: Address, scheduler: Scheduler, exposure: Exposure = OPEN, reviewer: KubeClient | None = None
) -> AsyncIterator[None]:
    """With a `reviewer`, requests need a token that its cluster accepts."""
    app = application(scheduler)
    Guards(address, exposure.origins).install(app)
    if reviewer:
        app.middlewares.append(Access(reviewer).check)
    tls = http_server_context(exposure.tls) if exposure.tls else None
    async with listening(app, address, tls, idle_seconds=IDLE_SECONDS, finish_seconds=0.5):
        yield


def application(scheduler: Scheduler) -> web.Application:
    cache, link = scheduler.dispatcher.cache, scheduler.dispatcher.link
    queries = Queries(scheduler.channel, lambda: cache.rm_id, lambda: link.trouble and scheduler.not_ready())
    config, history, turnstile = Config(queries), History(queries), Turnstile()

    async def record_history(_: web.Application) -> AsyncIterator[None]:
        recorder = asyncio.create_task(history.record())
        yield
        recorder.cancel()

    app = web.Application(middlewares=[refusals_as_json])
    app.cleanup_ctx.append(record_history)
    for routes in (
        probes(scheduler.not_ready, lambda: leadership.when_ready(scheduler)),
        listings.routes(queries, cache),
        machines.routes(cache),
        dashboard.routes(queries, scheduler),
        groups.routes(scheduler),
        audit.routes(scheduler),
        explain.routes(queries, scheduler, turnstile),
        plan.routes(queries, cache, turnstile),
        Metrics(queries, scheduler).routes(),
        state.routes(queries),
        health.routes(queries, scheduler),
        config.routes(),
        history.routes(),
        Events(queries).routes(),
        dumps.routes(queries, config, history),
    ):
        app.add_routes(routes)
    leadership.install(app, scheduler)
    return app
