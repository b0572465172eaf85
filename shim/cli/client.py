"""The client of a running scheduler's HTTP port. It uses only the standard library, which is quick to import."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from typing import Any
from urllib.parse import urlencode, urlsplit

from shim.errors import UserError
from shim.model.text import shorten

TIMEOUT_SECONDS = 60.0

_CONNECTIONS = {"http": HTTPConnection, "https": HTTPSConnection}


class Unavailable(UserError):
    """Asking again later may help."""


class Client:
    def __init__(self, server: str) -> None:
        """`server` is a URL, or HOST:PORT for plain HTTP."""
        try:
            url = urlsplit(server if "://" in server else f"http://{server}")
            host, self._port = url.hostname or "", url.port
            self._host = host.encode("idna").decode()
            if url.scheme not in _CONNECTIONS or not host or url.username or url.query or url.fragment:
                raise ValueError
        except ValueError:
            raise UserError("--server must be a URL such as http://127.0.0.1:9080") from None
        self._scheme, self._prefix = url.scheme, url.path.rstrip("/")
        self.url = url.geturl().rstrip("/")

    def get(self, path: str, parameters: Mapping[str, str] | None = None) -> Any:
        """The decoded reply. Empty parameters are left out."""
        given = {name: value for name, value in (parameters or {}).items() if value}
        with self.request("GET", f"{path}?{urlencode(given, errors='replace')}" if given else path) as response:
            return self._decode(response.read())

    @contextmanager
    def request(self, method: str, target: str, body: bytes | None = None) -> Iterator[HTTPResponse]:
        """A successful reply, to be read within the block."""
        try:
            with closing(_CONNECTIONS[self._scheme](self._host, self._port, timeout=TIMEOUT_SECONDS)) as connection:
                connection.request(method, self._prefix + target, body, {"Accept": "application/json"})
                response = connection.getresponse()
                if response.status != HTTPStatus.OK:
                    raise self._refusal(response)
                yield response
        except ConnectionRefusedError:
            raise Unavailable(f"nothing listens at {self.url}: start `ykshim run`, or give --server") from None
        except TimeoutError:
            raise Unavailable(f"{self.url} did not answer in {TIMEOUT_SECONDS:g} s") from None
        except IncompleteRead:
            raise Unavailable(f"the reply of {self.url} was cut off") from None
        except OSError as error:
            raise Unavailable(f"cannot read from {self.url}: {error.strerror or error}") from None
        except (HTTPException, UnicodeError) as error:
            raise UserError(f"cannot speak HTTP with {self.url}: {shorten(str(error), 100)}") from None

    def foreign(self) -> UserError:
        return UserError(f"the reply of {self.url} is not ykshim's")

    def _decode(self, body: bytes) -> Any:
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise self.foreign() from None

    def _refusal(self, response: HTTPResponse) -> UserError:
        try:
            message = str(json.loads(response.read())["message"])
        except (ValueError, LookupError, TypeError, RecursionError):
            message = response.reason
        if message == response.reason:
            message = f"{self.url} answered {response.status} {message}; is that ykshim's --listen address?"
        return (Unavailable if response.status == HTTPStatus.SERVICE_UNAVAILABLE else UserError)(message)
