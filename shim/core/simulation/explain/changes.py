"""A change that might let a pod run, and the situation for which one is sought."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from shim.core.partition import Partition
from shim.core.simulation.query import Record
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.nodes import Node


class Size(IntEnum):
    """How much a change asks of the user, and of others."""

    TRIFLE = 0
    POD = 1  # the pod gives up something that it asked for
    CLUSTER = 2  # an admin must act
    DRASTIC = 3  # the pod does without a claim, or other work ends


@dataclass(frozen=True)
class Change:
    """Both functions are called inside a dry run."""

    action: str
    text: str
    size: Size
    fields: Record = field(default_factory=dict)
    edit: Callable[[Ask], Ask] | None = None  # of the pod, or of each pod of its task group
    apply: Callable[[], None] | None = None
    subject: str = ""  # a later change with the same action and subject replaces this one
    node: Node | None = None  # where it aims, if that is not the situation's node

    def record(self) -> Record:
        return {"action": self.action, **self.fields, "text": self.text}


@dataclass(frozen=True)
class Situation:
    partition: Partition
    app: Application
    pod: Ask  # as it is
    member: Ask  # as the changes so far have made it
    members: list[Ask]  # all that must be placed together
    cause: Cause
    node: Node | None  # one that the cause removed
    runners_up: list[Node]  # others that it removed, the closest first


Remedy = Callable[[Situation], Iterator[Change]]
