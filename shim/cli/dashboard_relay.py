"""A local port that relays the dashboard's requests to the scheduler, with the user's credentials."""

import json
import mimetypes
import re
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from shim.admin.guards import SECURITY_HEADERS
from shim.cli.client import Client
from shim.cli.failures import RequestError
from shim.util.addresses import LOOPBACK
from shim.util.errors import UserError


class DashboardRelay(ThreadingHTTPServer):
    """Its address has a secret in it, which keeps out other sites' pages and other users of the machine."""

    def __init__(self, client: Client, port: int) -> None:
        try:
            super().__init__((LOOPBACK, port), _Handler)
        except OSError as error:
            raise UserError(f"cannot listen on {LOOPBACK}:{port}: {error.strerror}") from None
        self.client, self.secret = client, secrets.token_urlsafe(16)
        self.url = f"http://{LOOPBACK}:{self.server_port}/{self.secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: DashboardRelay
    timeout = 30

    def do_GET(self) -> None:
        try:
            target = self._target()
            is_file = target.startswith("dashboard/files/")
            content_type = f"{mimetypes.guess_type(target)[0] if is_file else 'application/json'}; charset=utf-8"
            status, body = int(HTTPStatus.OK), self.server.client.request(target)
        except UserError as error:
            status = error.status if isinstance(error, RequestError) else HTTPStatus.BAD_GATEWAY
            # The page would ask for a token, but here the credentials are not its to give.
            status = HTTPStatus.BAD_GATEWAY if status == HTTPStatus.UNAUTHORIZED else status
            content_type, body = "application/json", json.dumps({"message": str(error)}).encode()
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in {**SECURITY_HEADERS, "Content-Type": content_type}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass

    def _target(self) -> str:
        """Below the scheduler's /api/v1, and never anywhere else on the API server."""
        secret, _, rest = self.path.removeprefix("/").partition("/")
        climbs = ".." in unquote(rest.partition("?")[0]).replace("\\", "/").split("/")
        if secrets.compare_digest(secret.encode(), self.server.secret.encode()) and not climbs:
            if file := re.fullmatch(r"(?:ui/([\w.-]+))?", rest):
                return f"dashboard/files/{file[1] or 'index.html'}"
            if rest.startswith("api/v1/"):
                return rest.removeprefix("api/v1/")
        raise RequestError("open the address that `ykshim dashboard` printed", HTTPStatus.NOT_FOUND)
