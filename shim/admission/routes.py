"""The webhook's HTTP routes: two for reviews, two for probes."""

from collections.abc import Awaitable, Callable
from functools import partial

import structlog
from aiohttp import web

from shim.admission.reviewer import Reviewer
from shim.admission.reviews import Consent, Refusal, Request, answer, read_review
from shim.util.http_server import probes
from shim.util.text import shorten

log = structlog.get_logger()

# The API server takes objects of up to 3 MiB, and the review of an update holds two.
MAX_BODY_BYTES = 8 * 2**20
MAX_LOGGED_LENGTH = 500


def application(reviewer: Reviewer, not_ready: Callable[[], str]) -> web.Application:
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes(probes(not_ready))
    for path, judge in (("/mutate", reviewer.mutate), ("/validate-conf", reviewer.validate)):
        app.router.add_post(path, partial(_review, judge, reviewer.not_ready))
    return app


async def _review(
    judge: Callable[[Request], Awaitable[Consent]], not_ready: Callable[[], str], http: web.Request
) -> web.Response:
    """An error status leaves the outcome to the webhook's failure policy."""
    if why := not_ready():
        raise web.HTTPServiceUnavailable(text=f"{why}\n")
    request = await _read(http)
    verdict: Consent | Refusal
    try:
        verdict = await judge(request)
    except Refusal as refusal:
        verdict = refusal
        log.info(
            "refused",
            kind=request.kind.kind,
            namespace=request.namespace,
            name=request.name,
            user=request.user_info.username,
            cause=shorten(str(refusal), MAX_LOGGED_LENGTH),
        )
    return web.Response(body=answer(request, verdict), content_type="application/json")


async def _read(http: web.Request) -> Request:
    if http.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="a review must be application/json\n")
    if (size := http.content_length or 0) > MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, size)
    try:
        return read_review(await http.read())
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"this is not an AdmissionReview: {error}\n") from None
