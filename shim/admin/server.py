"""The HTTP server."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from aiohttp import web

from shim.addresses import Address
from shim.admin import api, leadership, machines
from shim.admin.errors import refusals_as_json
from shim.admin.metrics import Metrics
from shim.admin.queries import Queries
from shim.admin.sources import Scheduler
from shim.admin.yunikorn import dumps, health, state
from shim.admin.yunikorn.config import Config
from shim.admin.yunikorn.events import Events
from shim.admin.yunikorn.history import History
from shim.errors import UserError

log = structlog.get_logger()


@asynccontextmanager
async def serving(address: Address, scheduler: Scheduler) -> AsyncIterator[None]:
    app = _application(scheduler)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise UserError(f"cannot listen on {address}: {cause}") from None
        log.info("listening", url=f"http://{Address(address.host, runner.addresses[0][1])}")
        yield
    finally:
        await runner.cleanup()


def _application(scheduler: Scheduler) -> web.Application:
    cache, link = scheduler.dispatcher.cache, scheduler.dispatcher.link
    queries = Queries(scheduler.channel, lambda: cache.rm_id, lambda: link.trouble and scheduler.not_ready())
    config, history = Config(queries), History(queries)

    async def record_history(_: web.Application) -> AsyncIterator[None]:
        recorder = asyncio.create_task(history.record())
        yield
        recorder.cancel()

    app = web.Application(middlewares=[refusals_as_json])
    app.cleanup_ctx.append(record_history)
    for routes in (
        _probes(scheduler),
        api.routes(queries, cache),
        machines.routes(cache),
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


def _probes(scheduler: Scheduler) -> list[web.RouteDef]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        why = scheduler.not_ready()
        election = scheduler.election
        ok = (
            f"ok: {leadership.role(scheduler)}; the leader is {election.leader or 'not yet elected'}"
            if election
            else "ok"
        )
        return web.Response(text=f"{why or ok}\n", status=503 if why else 200)

    return [web.get("/healthz", healthz), web.get("/readyz", readyz)]
