"""Starts the parts of `ykshim admission`, and stops them."""

import asyncio
import os
import ssl
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import structlog
from aiohttp import web

from shim.addresses import Address
from shim.admission.certificates import Certificates
from shim.admission.options import AdmissionOptions
from shim.admission.reviewer import Reviewer
from shim.admission.routes import application
from shim.errors import UserError
from shim.kube.client import connect
from shim.tls import TlsFiles, http_server_context

log = structlog.get_logger()

FINISH_SECONDS = 5.0


async def run(options: AdmissionOptions) -> None:
    with tempfile.TemporaryDirectory(prefix="ykshim-") as folder:
        async with await connect(options.kubeconfig) as client:
            await client.check()
            own_file = Path(folder, "tls.pem")
            reviewer = Reviewer(client, options)
            parts: list[Reviewer | Certificates] = [reviewer]
            if not options.tls:
                parts.append(Certificates(client, options.namespace, options.name, own_file))
            app = application(reviewer, lambda: "; ".join(filter(None, (part.not_ready() for part in parts))))
            context = http_server_context(options.tls or TlsFiles(own_file, own_file))
            async with _serving(app, options.listen, context), asyncio.TaskGroup() as tasks:
                for part in parts:
                    tasks.create_task(part.run())


@asynccontextmanager
async def _serving(app: web.Application, address: Address, context: ssl.SSLContext) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=FINISH_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port, ssl_context=context).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise UserError(f"cannot listen on {address}: {cause}") from None
        log.info("listening", url=f"https://{Address(address.host, runner.addresses[0][1])}")
        yield
    finally:
        await runner.cleanup()
