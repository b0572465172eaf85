"""AdmissionReview v1: what the API server asks, and how it is answered."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

import msgspec

from shim.model.meta import Slim

T = TypeVar("T")
Operation = dict[str, object]  # one step of a JSON Patch

_NULL = msgspec.Raw(b"null")


class Denied(Exception):
    """The request is denied, and the message is shown to whoever made it."""


class Requester(Slim, frozen=True):
    username: str = ""
    groups: tuple[str, ...] = ()


class _Kind(Slim, frozen=True):
    kind: str = ""


class Request(Slim, frozen=True):
    uid: str
    kind: _Kind = _Kind()
    name: str = ""
    namespace: str = ""
    user_info: Requester = Requester()
    object: msgspec.Raw = _NULL
    old_object: msgspec.Raw = _NULL

    def objects(self, type: type[T]) -> tuple[T | None, T | None]:
        """The object before and after the request. A creation has no first, a deletion no second."""
        try:
            decode = msgspec.json.Decoder(type | None).decode
            return decode(self.old_object), decode(self.object)
        except (ValueError, RecursionError) as error:
            raise Denied(f"the {self.kind.kind} cannot be read: {error}") from None


class _Review(Slim, frozen=True):
    request: Request


@dataclass(frozen=True)
class Allowed:
    patch: tuple[Operation, ...] = ()
    warnings: tuple[str, ...] = ()


def read_review(body: bytes) -> Request:
    """Raises ValueError."""
    try:
        return msgspec.json.decode(body, type=_Review).request
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def answer(request: Request, outcome: Allowed | Denied) -> bytes:
    response: dict[str, object] = {"uid": request.uid, "allowed": isinstance(outcome, Allowed)}
    if isinstance(outcome, Denied):
        response["status"] = {"code": HTTPStatus.FORBIDDEN, "message": str(outcome)}
    else:
        response["warnings"] = outcome.warnings
        if outcome.patch:
            response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(outcome.patch)}
    return msgspec.json.encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


def add(path: str, value: object) -> Operation:
    """Sets a field, whether or not it has a value."""
    return {"op": "add", "path": path, "value": value}
