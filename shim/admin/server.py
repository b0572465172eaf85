"""The HTTP server."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

import structlog
from aiohttp import web

from shim.addresses import Address
from shim.errors import UserError

log = structlog.get_logger()


class Status(Protocol):
    def not_ready(self) -> str: ...


@asynccontextmanager
async def serving(address: Address, status: Status) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        why = status.not_ready()
        return web.Response(text=f"{why or 'ok'}\n", status=503 if why else 200)

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz)])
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
