"""Runs a table of transitions for any number of objects, and logs each step."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple, Protocol

import transitions

from shim.util import logs


@dataclass(frozen=True)
class Table:
    kind: str
    states: type[StrEnum]  # the first is the initial one
    events: Mapping[str, tuple[tuple[StrEnum, ...], StrEnum]]  # event: (from any of these, to this)

    def edges(self) -> Iterator[tuple[str, str, str]]:
        return ((event, source, target) for event, (sources, target) in self.events.items() for source in sources)


class Stateful(Protocol):
    state: str

    @property
    def name(self) -> str: ...


class Transition(NamedTuple):
    kind: str
    name: str
    event: str
    source: str
    target: str
    cause: str


Observer = Callable[[Transition], None]


class IllegalEvent(Exception):
    pass


class StateMachine:
    """Objects are not registered with the `transitions` machine, as that costs more with each one."""

    def __init__(self, table: Table, observers: list[Observer]) -> None:
        self._kind, self._observers = table.kind, observers
        states = [state.value for state in table.states]
        self._machine = transitions.Machine(
            model=None,
            states=states,
            initial=states[0],
            transitions=[[event, str(source), str(target)] for event, source, target in table.edges()],
            auto_transitions=False,
        )
        self._target = cache(self._trigger)

    def fire(self, subject: Stateful, event: str, cause: str) -> None:
        source = subject.state
        try:
            subject.state = self._target(event, source)
        except (transitions.MachineError, KeyError):
            raise IllegalEvent(f"{self._kind} {subject.name}: {event} is illegal in state {source} ({cause})") from None
        announce(Transition(self._kind, subject.name, event, source, subject.state, cause), self._observers)

    def _trigger(self, event: str, source: str) -> str:
        """The tables have no conditions or callbacks, so the machine's answer holds for every object in that state."""
        model = SimpleNamespace(state=source)
        self._machine.events[event].trigger(model)
        return str(model.state)


def announce(step: Transition, observers: list[Observer]) -> None:
    kind, name, event, source, target, cause = step
    logs.transition(f"{kind}/{name}", event, source, target, cause)
    for observe in observers:
        observe(step)
