"""An application: the pods that share a queue, a user and a place in line."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

from shim.core.state.asks import Ask
from shim.model.wire import APP_NAMESPACE_TAG

if TYPE_CHECKING:
    from shim.core.state.accounts import Account
    from shim.core.state.client_gangs import ClientGang
    from shim.core.state.pod_groups import Gang
    from shim.core.state.queues import Queue


class AppState(StrEnum):
    NEW = "New"
    ACCEPTED = "Accepted"
    RUNNING = "Running"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    RESUMING = "Resuming"
    FAILING = "Failing"
    FAILED = "Failed"
    REJECTED = "Rejected"


@dataclass(slots=True, eq=False)
class Application:
    id: str
    queue: Queue
    user: str
    groups: tuple[str, ...]
    tags: Mapping[str, str]
    submitted: float
    arrival: int
    sequence: int = 0  # of the request that added it; zero for a client that numbers nothing

    gangs: dict[str, Gang] = field(default_factory=dict)  # by name
    client_gang: ClientGang | None = None
    state: AppState = AppState.NEW
    state_log: list[tuple[float, AppState]] = field(default_factory=list)
    asks: dict[str, Ask] = field(default_factory=dict)  # pending and placed
    allocated: dict[str, int] = field(default_factory=dict)
    reserved: dict[str, int] = field(default_factory=dict)  # the part of that which placeholders hold
    peak: dict[str, int] = field(default_factory=dict)
    # Resource-seconds of its ended pods: by whether they were used, preempted or placeholders, then by instance type.
    history: dict[tuple[str, str], dict[str, int]] = field(default_factory=dict)
    pending: dict[str, int] = field(default_factory=dict)
    group: str = ""  # the one group whose limits it is charged to
    accounts: tuple[Account, ...] = ()  # of every queue on its path, and of its user and group in each

    @property
    def running(self) -> bool:
        return self.state is AppState.RUNNING

    @property
    def namespace(self) -> str:
        return self.tags.get(APP_NAMESPACE_TAG, "")

    @property
    def parts(self) -> list[object]:
        return [*self.gangs.values(), *([self.client_gang] if self.client_gang else [])]

    def __repr__(self) -> str:
        return self.id
