"""What the HTTP server reads of the scheduler that it is part of."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

import grpc
from prometheus_client import Metric

from shim.config.configmaps import Settings
from shim.dispatch.dispatcher import Dispatcher
from shim.kube.client import KubeClient
from shim.kube.election import Election
from shim.kube.informer import Informer
from shim.model.scaling import GroupReport
from shim.model.usage import Question


class Configuration(Protocol):
    problem: str
    rejections: int
    current: Settings | None
    namespace: str
    queue_file: Path | None


class Auditor(Protocol):
    audits: int
    found: Counter[tuple[str, str]]
    unrepaired: int

    async def audit(self) -> dict[str, object]: ...


class Accountant(Protocol):
    async def report(self, question: Question) -> dict[str, object]: ...

    async def metrics(self) -> Iterable[Metric]: ...


class Journal(Protocol):
    size: int

    @property
    def recording(self) -> bool: ...


class Planner(Protocol):
    round_seconds: float

    def report(self) -> list[GroupReport]: ...

    def outlook(self, uid: str) -> str: ...


class Scheduler(Protocol):
    client: KubeClient
    channel: grpc.aio.Channel
    dispatcher: Dispatcher
    election: Election | None

    @property
    def configuration(self) -> Configuration: ...

    @property
    def planner(self) -> Planner | None: ...

    @property
    def informers(self) -> list[Informer[Any]]: ...

    @property
    def auditor(self) -> Auditor: ...

    @property
    def accountant(self) -> Accountant: ...

    @property
    def journal(self) -> Journal | None: ...

    def not_ready(self) -> str: ...
