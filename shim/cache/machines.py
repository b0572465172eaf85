"""Runs a table of transitions for any number of objects, and logs each step."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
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


class _Edge(transitions.Transition):
    """Our tables have no conditions or callbacks, and looking for them would take most of a transition's time."""

    def execute(self, event_data: transitions.EventData) -> bool:
        assert self.dest
        event_data.machine.set_state(self.dest, event_data.model)
        return True


class _Machine(transitions.Machine):
    transition_cls = _Edge


class StateMachine:
    """Objects are not registered with the `transitions` machine, as that costs more with each one."""

    def __init__(self, table: Table, observers: list[Observer]) -> None:
        self._kind, self._observers = table.kind, observers
        states = [state.value for state in table.states]
        self._machine = _Machine(
            model=None,
            states=states,
            initial=states[0],
            transitions=[[event, str(source), str(target)] for event, source, target in table.edges()],
            auto_transitions=False,
        )

    def fire(self, subject: Stateful, event: str, cause: str) -> None:
        source = subject.state
        try:
            self._machine.events[event].trigger(subject)
        except (transitions.MachineError, KeyError):
            raise IllegalEvent(f"{self._kind} {subject.name}: {event} is illegal in state {source} ({cause})") from None
        announce(Transition(self._kind, subject.name, event, source, subject.state, cause), self._observers)


def announce(step: Transition, observers: list[Observer]) -> None:
    kind, name, event, source, target, cause = step
    logs.transition(f"{kind}/{name}", event, source, target, cause)
    for observe in observers:
        observe(step)
