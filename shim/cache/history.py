"""The latest transitions of each object, kept past its end, and the objects that are stuck on their way."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

import msgspec

from shim.cache.machines import Transition
from shim.cache.states import AppState, NodeState, TaskState
from shim.model.times import rfc3339_millis
from shim.util.text import shorten

# What users call each machine's objects.
MACHINES = {"node": "node", "pod": "task", "app": "application", "gang": "gang"}

STEPS_PER_OBJECT = 64
# Each machine has its own limit, so that no rush of pods pushes out what happened to a node.
OBJECTS_PER_MACHINE = 20_000
MAX_CAUSE = 500
MAX_COMPARED = 2_000

# The states that an object should soon leave, and after how many seconds in one it is stuck.
PASSING: dict[str, dict[str, float]] = {
    "node": {NodeState.RECOVERING: 60, NodeState.ACCEPTED: 60},
    "application": {AppState.SUBMITTED: 60, AppState.COMPLETING: 90},
    "task": {TaskState.ALLOCATED: 660},  # volumes and devices may each be awaited for ten minutes
    "gang": {},
}
_ENDS = (NodeState.REMOVED.value, AppState.COMPLETED.value, TaskState.COMPLETED.value)


class HistoryEntry(msgspec.Struct, frozen=True, gc=False):
    time: float
    event: str
    source: str
    target: str
    cause: str

    def as_json(self) -> dict[str, str]:
        time = rfc3339_millis(self.time)
        return {"time": time, "event": self.event, "from": self.source, "to": self.target, "cause": self.cause}


class Stuck(NamedTuple):
    kind: str
    name: str
    state: str
    seconds: float


class NoHistory(LookupError):
    pass


class History:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        # The object that has been still for longest comes first, and is the first to go.
        self._steps: dict[str, OrderedDict[str, list[HistoryEntry]]] = {kind: OrderedDict() for kind in PASSING}
        self._passing: dict[str, dict[str, HistoryEntry]] = {kind: {} for kind in PASSING}
        self.ended: dict[str, dict[str, HistoryEntry]] = {kind: {} for kind in PASSING}  # how, by machine and name

    def record(self, transition: Transition) -> None:
        kind, name, event, source, target, cause = transition
        step = HistoryEntry(self._clock(), event, source, target, shorten(cause, MAX_CAUSE))
        objects = self._steps[kind]
        if steps := objects.get(name):
            steps.append(step)
            del steps[:-STEPS_PER_OBJECT]
            objects.move_to_end(name)
        else:
            objects[name] = [step]
            if len(objects) > OBJECTS_PER_MACHINE:
                self.ended[kind].pop(objects.popitem(last=False)[0], None)
        if target in _ENDS:
            # What was rejected or failed completes once it is cleaned up, but that is not how it ended.
            self.ended[kind][name] = (
                steps[-2] if steps and kind != "node" and source in ("Rejected", "Failed") else step
            )
        else:
            self.ended[kind].pop(name, None)
        if target in PASSING[kind]:
            self._passing[kind][name] = step
        else:
            self._passing[kind].pop(name, None)

    def of(self, kind: str, name: str) -> list[HistoryEntry]:
        """Oldest first. Objects that had the same name one after another share a history. Raises NoHistory."""
        objects = self._steps[MACHINES[kind]]
        if name not in objects:
            near = _near(name, reversed(objects))
            hint = f"; did you mean {' or '.join(near)}?" if near else ""
            raise NoHistory(f"there is no history of {kind} {shorten(name, 320)}{hint}")
        return list(objects[name])

    def stuck(self) -> list[Stuck]:
        now = self._clock()
        return [
            Stuck(kind, name, step.target, now - step.time)
            for kind, objects in self._passing.items()
            for name, step in objects.items()
            if now - step.time > PASSING[kind][step.target]
        ]


def _near(name: str, known: Iterable[str]) -> list[str]:
    """The same name in another namespace, or else the closest among the most recent."""
    names, bare = list(known), name.rpartition("/")[2]
    elsewhere = (other for other in names if other.rpartition("/")[2] == bare)
    return list(islice(elsewhere, 3)) or get_close_matches(name[:100], names[:MAX_COMPARED], n=3, cutoff=0.75)
