"""Errors, in YuniKorn's form on every route."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

import msgspec
from aiohttp import hdrs, web

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

JSON = "application/json; charset=UTF-8"


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def encode(self) -> bytes:
        return msgspec.json.encode({"status_code": self.status, "message": str(self), "description": str(self)})


def as_refusal(error: Refusal | web.HTTPClientError) -> Refusal:
    return error if isinstance(error, Refusal) else Refusal(error.status, HTTPStatus(error.status).phrase)


@web.middleware
async def refusals_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    headers = {hdrs.CONTENT_TYPE: JSON}
    try:
        return await handler(request)
    except (Refusal, web.HTTPClientError) as error:
        refusal = as_refusal(error)
        if isinstance(error, web.HTTPMethodNotAllowed):
            headers[hdrs.ALLOW] = error.headers[hdrs.ALLOW]
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
    return web.Response(status=refusal.status, body=refusal.encode() + b"\n", headers=headers)
