"""How asking a scheduler can fail."""

from http import HTTPStatus

from shim.util.errors import UserError


class RequestError(UserError):
    def __init__(self, message: str, status: int = HTTPStatus.SERVICE_UNAVAILABLE) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(RequestError):
    """Asking again later may help."""


class NotListening(Unavailable):
    pass


def failure(message: str, status: int) -> RequestError:
    return (Unavailable if status == HTTPStatus.SERVICE_UNAVAILABLE else RequestError)(message, status)
