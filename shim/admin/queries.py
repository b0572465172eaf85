"""Asks the core for its views."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from http import HTTPStatus
from typing import Any, TypeVar

import grpc
import msgspec

from shim.admin.errors import Refusal
from si_proto.queries_pb2 import QueryRequest
from si_proto.queries_pb2_grpc import QueriesStub

T = TypeVar("T")

Record = dict[str, Any]
Batches = AsyncGenerator[list[bytes], None]

TIMEOUT_SECONDS = 120.0

_STATUS = {
    grpc.StatusCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    grpc.StatusCode.INVALID_ARGUMENT: HTTPStatus.BAD_REQUEST,
    grpc.StatusCode.UNIMPLEMENTED: HTTPStatus.NOT_IMPLEMENTED,
    grpc.StatusCode.INTERNAL: HTTPStatus.INTERNAL_SERVER_ERROR,
}


class Queries:
    """Every method raises Refusal, with status 503 while the core is away."""

    def __init__(self, channel: grpc.aio.Channel, rm_id: Callable[[], str], trouble: Callable[[], str]) -> None:
        """`trouble` says why the core cannot be asked, if it cannot."""
        self._stub, self._rm_id, self._trouble = QueriesStub(channel), rm_id, trouble

    async def batches(self, name: str, /, **arguments: object) -> Batches:
        """The records as they come, still encoded. No batch is empty."""
        if trouble := self._trouble():
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, trouble)
        call = self._stub.Query(_request(self._rm_id(), name, arguments), timeout=TIMEOUT_SECONDS)
        unfinished: list[bytes] = []
        try:
            async for chunk in call:
                *lines, rest = chunk.json_lines.split(b"\n")
                if lines:
                    lines[0], unfinished = b"".join([*unfinished, lines[0]]), []
                    yield lines
                unfinished.append(rest)
        except grpc.aio.AioRpcError as error:
            if status := _STATUS.get(error.code()):
                raise Refusal(status, error.details() or "") from None
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"the core did not answer: {error.details()}") from None
        finally:
            call.cancel()

    async def all(self, name: str, kind: type[T], /, **arguments: object) -> list[T]:
        decode = msgspec.json.Decoder(kind).decode
        async with aclosing(self.batches(name, **arguments)) as batches:
            return [decode(line) async for lines in batches for line in lines]

    async def one(self, name: str, kind: type[T], /, **arguments: object) -> T:
        (record,) = await self.all(name, kind, **arguments)
        return record


def _request(rm_id: str, name: str, arguments: dict[str, object]) -> QueryRequest:
    try:
        return QueryRequest(rm_id=rm_id, name=name, arguments=msgspec.json.encode(arguments))
    except UnicodeEncodeError:
        raise Refusal(HTTPStatus.BAD_REQUEST, "a name in the request is not UTF-8") from None
