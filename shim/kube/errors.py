"""How a request to the API server can fail."""

import time
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from http.client import responses

import msgspec

from shim.model.meta import Slim
from shim.util.text import printable, shorten

MAX_MESSAGE_LENGTH = 1000
MAX_RETRY_AFTER = 300.0


class KubeError(Exception):
    """A failed request. `transient` says whether the same request might succeed later."""

    transient = False
    status = 0  # of the server's refusal, if there was one
    pause = 0.0  # how long the server asked to be left alone

    def __str__(self) -> str:
        return shorten(printable(super().__str__()), MAX_MESSAGE_LENGTH)


class TransportError(KubeError):
    """No reply came, so the request may or may not have been applied."""

    transient = True


class UpgradeError(KubeError):
    """No WebSocket came about. The same request without one shows whether a proxy or the server is the cause."""


class ApiError(KubeError):
    """The server answered with a refusal."""

    def __init__(self, status: int, reason: str = "", message: str = "", pause: float = 0.0) -> None:
        self.status = status
        self.reason = reason or responses.get(status, "Unknown").replace(" ", "")
        self.message = message
        self.pause = pause
        self.transient = status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR
        super().__init__(f"{status} {self.reason}: {message}" if message else f"{status} {self.reason}")


class _Details(Slim, frozen=True):
    retry_after_seconds: int = 0


class _Status(Slim, frozen=True):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details = _Details()


def refusal(body: bytes, status: int = 0, retry_after: str | None = None) -> ApiError:
    """Read a Status object, or whatever a proxy sent in its place. Inside a watch only the body has a status code."""
    try:
        said = msgspec.json.decode(body, type=_Status)
    except (ValueError, RecursionError):
        said = _Status(message=" ".join(body[:MAX_MESSAGE_LENGTH].decode(errors="replace").split()))
    pause = _header_seconds(retry_after) if retry_after else said.details.retry_after_seconds
    return ApiError(
        status or said.code or HTTPStatus.INTERNAL_SERVER_ERROR.value,
        said.reason,
        said.message,
        max(0.0, min(pause, MAX_RETRY_AFTER)),
    )


def _header_seconds(header: str) -> float:
    """Retry-After holds either seconds or a date."""
    if header.isdecimal():
        return float(header)
    try:
        date = parsedate_tz(header)
        return mktime_tz(date) - time.time() if date else 0.0
    except (ValueError, OverflowError):
        return 0.0
