"""The server of `ykshim admission`: two routes for reviews, and two for probes."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import structlog
from aiohttp import web

from shim.admission.certificates import Certificates
from shim.admission.reviewer import AdmissionOptions, Reviewer
from shim.admission.reviews import Allowed, Denied, Request, answer, read_review
from shim.kube import api_service
from shim.kube.client import connect
from shim.util.http_server import listening, probes
from shim.util.text import shorten
from shim.util.tls import TlsFiles, http_server_context

log = structlog.get_logger()

# The API server takes objects of up to 3 MiB, and the review of an update holds two.
MAX_BODY_BYTES = 8 * 2**20
MAX_LOGGED_LENGTH = 500
IDLE_SECONDS = 120.0  # the API server drops its idle connections sooner, so none is closed under a review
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
            async with (
                listening(app, options.listen, context, idle_seconds=IDLE_SECONDS, finish_seconds=FINISH_SECONDS),
                asyncio.TaskGroup() as tasks,
            ):
                for part in parts:
                    tasks.create_task(part.run())
                if options.watch_visibility:
                    tasks.create_task(api_service.delete_when_unavailable(client))


def application(reviewer: Reviewer, not_ready: Callable[[], str]) -> web.Application:
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes(probes(not_ready))
    for path, handle in (("/mutate", reviewer.mutate), ("/validate-conf", reviewer.validate)):
        app.router.add_post(path, partial(_review, handle, reviewer.not_ready))
    return app


async def _review(
    handle: Callable[[Request], Awaitable[Allowed]], not_ready: Callable[[], str], http: web.Request
) -> web.Response:
    """An error status leaves the outcome to the webhook's failure policy."""
    if why := not_ready():
        raise web.HTTPServiceUnavailable(text=f"{why}\n")
    request = await _read(http)
    outcome: Allowed | Denied
    try:
        outcome = await handle(request)
    except Denied as denied:
        outcome = denied
        log.info(
            "refused",
            kind=request.kind.kind,
            namespace=request.namespace,
            name=request.name,
            user=request.user_info.username,
            cause=shorten(str(denied), MAX_LOGGED_LENGTH),
        )
    return web.Response(body=answer(request, outcome), content_type="application/json")


async def _read(http: web.Request) -> Request:
    if http.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="a review must be application/json\n")
    if (size := http.content_length or 0) > MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, size)
    try:
        return read_review(await http.read())
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"this is not an AdmissionReview: {error}\n") from None
