"""Keeps other sites' pages and floods of requests away from the routes."""

from http import HTTPStatus

from aiohttp import hdrs, web
from yarl import URL

from shim.admin.errors import Handler, Refusal
from shim.util.addresses import Address, is_loopback
from shim.util.http_server import PROBE_PATHS

MAX_REQUESTS = 256

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    hdrs.CACHE_CONTROL: "no-store",
}
_PREFLIGHT_HEADERS = {
    hdrs.ACCESS_CONTROL_ALLOW_METHODS: "GET, HEAD, POST",
    hdrs.ACCESS_CONTROL_ALLOW_HEADERS: "Authorization, Content-Type",
    hdrs.ACCESS_CONTROL_MAX_AGE: "600",
}


class Guards:
    def __init__(self, address: Address, origins: frozenset[str]) -> None:
        self._on_loopback, self._origins = is_loopback(address.host), origins
        self._origin_hosts = {URL(origin).raw_host for origin in origins}
        self._open_requests = 0

    def install(self, app: web.Application) -> None:
        app.middlewares.append(self._admit)
        app.on_response_prepare.append(self._add_headers)

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in PROBE_PATHS:
            return await handler(request)
        if self._on_loopback and not self._is_own_host(request.headers.get(hdrs.HOST, "localhost")):
            raise Refusal(HTTPStatus.FORBIDDEN, "the Host header must be localhost, or the host of an --allow-origin")
        if request.headers.get(hdrs.ORIGIN) in self._origins:
            if request.method == hdrs.METH_OPTIONS:
                return web.Response(status=HTTPStatus.NO_CONTENT, headers=_PREFLIGHT_HEADERS)
        elif request.method not in (hdrs.METH_GET, hdrs.METH_HEAD) and _is_cross_origin(request):
            raise Refusal(HTTPStatus.FORBIDDEN, "a request from another site needs that site in --allow-origin")
        if self._open_requests >= MAX_REQUESTS:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"the limit of {MAX_REQUESTS} open requests is reached")
        self._open_requests += 1
        try:
            return await handler(request)
        finally:
            self._open_requests -= 1

    def _is_own_host(self, header: str) -> bool:
        """A page whose name was pointed at 127.0.0.1 is of the same origin, and only its Host header tells."""
        try:
            host = URL.build(authority=header).raw_host or ""
        except ValueError:
            return False
        return is_loopback(host) or host in self._origin_hosts

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        for name, value in SECURITY_HEADERS.items():
            response.headers.setdefault(name, value)
        if self._origins:
            response.headers.add(hdrs.VARY, hdrs.ORIGIN)
        if (origin := request.headers.get(hdrs.ORIGIN, "")) in self._origins:
            response.headers[hdrs.ACCESS_CONTROL_ALLOW_ORIGIN] = origin


def _is_cross_origin(request: web.Request) -> bool:
    """Browsers send Sec-Fetch-Site only to HTTPS and loopback. Other clients send neither header."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get(hdrs.ORIGIN)
    return origin is not None and origin.partition("://")[2] != request.headers.get(hdrs.HOST)
