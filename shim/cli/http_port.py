"""Asking a scheduler at its own HTTP port."""

import json
import os
import re
import ssl
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from pathlib import Path
from urllib.parse import urlsplit

from shim.cli.failures import NotListening, RequestError, Unavailable, failure
from shim.util.addresses import is_loopback
from shim.util.errors import UserError
from shim.util.text import shorten

TIMEOUT_SECONDS = 60.0
MAX_TOKEN_BYTES = 16_000

_TOKEN = re.compile(rb"[!-~]{1,%d}" % MAX_TOKEN_BYTES)


class HttpPort:
    """It is reached with the standard library, which is quick to import."""

    def __init__(self, server: str, token_file: Path | None = None, ca_file: Path | None = None) -> None:
        """`server` is a URL, or HOST:PORT for plain HTTP."""
        try:
            url = urlsplit(server if "://" in server else f"http://{server}")
            host, self._port = url.hostname or "", url.port
            self._host = host.encode("idna").decode()
            if url.scheme not in ("http", "https") or not host or url.username or url.query or url.fragment:
                raise ValueError
        except ValueError:
            raise UserError("--server must be a URL such as http://127.0.0.1:9080") from None
        self._prefix, self.url = url.path.rstrip("/"), url.geturl().rstrip("/")
        self._tls = _trusting(ca_file) if url.scheme == "https" else None
        self._headers = {"Accept": "application/json"}
        if token := _token(token_file):
            if not self._tls and not is_loopback(host):
                raise UserError(f"a token is not sent to {self.url} in plain text: give an https:// --server")
            self._headers["Authorization"] = f"Bearer {token}"

    def request(self, target: str, body: bytes | None = None) -> bytes:
        """A GET, or with a body a POST."""
        try:
            with closing(self._connection()) as connection:
                method = "GET" if body is None else "POST"
                connection.request(method, f"{self._prefix}/api/v1/{target}", body, self._headers)
                response = connection.getresponse()
                if response.status != HTTPStatus.OK:
                    raise self._error(response)
                return response.read()
        except ConnectionRefusedError:
            raise NotListening(f"nothing listens at {self.url}; check --server") from None
        except TimeoutError:
            raise Unavailable(f"{self.url} did not answer in {TIMEOUT_SECONDS:g} s") from None
        except IncompleteRead:
            raise Unavailable(f"the reply of {self.url} was cut off") from None
        except ssl.SSLCertVerificationError as error:
            raise UserError(f"{self.url} is not trusted ({error.verify_message}): see --ca-file") from None
        except OSError as error:
            # A port that speaks TLS hangs up on plain text.
            hint = (
                "; if it has --tls-cert, give https://" if isinstance(error, ConnectionError) and not self._tls else ""
            )
            raise Unavailable(f"cannot read from {self.url}: {error.strerror or error}{hint}") from None
        except (HTTPException, UnicodeError) as error:
            raise UserError(f"cannot speak HTTP with {self.url}: {shorten(str(error), 100)}") from None

    def _connection(self) -> HTTPConnection:
        if self._tls:
            return HTTPSConnection(self._host, self._port, timeout=TIMEOUT_SECONDS, context=self._tls)
        return HTTPConnection(self._host, self._port, timeout=TIMEOUT_SECONDS)

    def _error(self, response: HTTPResponse) -> RequestError:
        try:
            message = str(json.loads(response.read())["message"])
        except (ValueError, LookupError, TypeError, RecursionError):
            message = response.reason
        if message == response.reason:
            message = f"{self.url} answered {response.status} {message}; is that ykshim's --listen address?"
        elif response.status == HTTPStatus.UNAUTHORIZED:
            message += ": give one with --token-file or YKSHIM_TOKEN"
        return failure(message, response.status)


def _trusting(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise UserError(f"{ca_file} holds no certificate in PEM form") from None
    except OSError as error:
        raise UserError(f"cannot read {ca_file}: {error.strerror}") from None


def _token(path: Path | None) -> str:
    """No message names the file, as the token itself may have been given in its place."""
    text = os.fsencode(os.environ.get("YKSHIM_TOKEN", "")).strip()
    if path:
        try:
            with path.open("rb") as file:
                text = file.read(2 * MAX_TOKEN_BYTES).strip()
        except OSError as error:
            raise UserError(f"cannot read the --token-file: {error.strerror}") from None
    if (path or text) and not _TOKEN.fullmatch(text):
        source = "the --token-file" if path else "YKSHIM_TOKEN"
        raise UserError(f"{source} must hold one token, of at most {MAX_TOKEN_BYTES} ASCII characters")
    return text.decode()
