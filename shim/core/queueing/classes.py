"""Pending asks that must get the same answer form one class, so that a refusal costs the same for one as for many."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from shim.core.queueing.order import ask_rank
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.queues import Queue
from shim.util.ranking import Ranking


class EquivalenceClass:
    def __init__(self, key: Hashable, queue: Queue, urgent: bool, duration: float) -> None:
        self.key = key
        self.queue = queue
        self.urgent = urgent
        self.shared = urgent  # ranked by itself, and not within the one application that waits in it
        self.apps: Ranking[Application] = Ranking()
        self.asks: dict[Application, Ranking[Ask]] = {}
        self.size = 0
        self.duration = duration  # that its asks are expected to run; see `Runtimes`
        self.diagnosis: Diagnosis | None = None  # the latest refusal
        self.obstacle: Diagnosis | None = None  # the same, or for a gang that of the member which found no node
        self.unschedulable = False
        self.aside = False  # it gets no turn while its device selectors are evaluated
        self.rests_until = 0.0  # after a costly attempt
        self.tried: Ask | None = None  # the ask that the diagnosis was given for
        self.reported: Diagnosis | None = None
        self.reported_at = 0.0
        self.newcomers: dict[Ask, None] = {}  # their reason for waiting has not been sent yet

    def add(self, app: Application, ask: Ask) -> None:
        if app not in self.asks:
            self.asks[app] = Ranking()
        self.asks[app].set(ask, ask_rank(ask))
        self.newcomers[ask] = None
        self.size += 1

    def remove(self, app: Application, ask: Ask) -> None:
        self.asks[app].discard(ask)
        self.newcomers.pop(ask, None)
        self.size -= 1
        if not self.asks[app]:
            del self.asks[app]
            self.apps.discard(app)

    def head(self) -> tuple[Application, Ask]:
        app = self.apps.first()
        return app, self.asks[app].first()

    def __iter__(self) -> Iterator[Ask]:
        return (ask for app in self.apps for ask in self.asks[app])


class ClassClosed(NamedTuple):
    """An event: its last ask has left."""

    eclass: EquivalenceClass
