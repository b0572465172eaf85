"""What the HTTP server reads of the scheduler that it is part of."""

from typing import Any, Protocol

import grpc

from shim.dispatch.dispatcher import Dispatcher
from shim.kube.election import Election
from shim.kube.informer import Informer


class Configuration(Protocol):
    problem: str
    rejections: int


class Scheduler(Protocol):
    channel: grpc.aio.Channel
    dispatcher: Dispatcher
    election: Election | None

    @property
    def configuration(self) -> Configuration: ...

    @property
    def informers(self) -> list[Informer[Any]]: ...

    def not_ready(self) -> str: ...
