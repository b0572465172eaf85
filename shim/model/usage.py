"""Usage over time, as the core measures it and the shim stores it. Field names are part of the stored format."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

USAGE_QUERY = "usage"
OTHERS = "(others)"  # in place of the names that there is no space for

Amounts = dict[str, float]


def add_scaled(total: Amounts, amounts: Mapping[str, float], factor: float = 1.0) -> None:
    for name, amount in amounts.items():
        total[name] = total.get(name, 0.0) + amount * factor


class Average(msgspec.Struct, frozen=True, array_like=True):
    """What a queue, or one user in it, has held on average up to `time`. Older usage counts less."""

    queue: str
    user: str
    time: float
    amounts: Amounts


class EndedPod(msgspec.Struct, frozen=True, array_like=True):
    """A pod that ended while no core measured it, and the stretch of its run that nobody has been charged for."""

    app: str
    queue: str  # as it names it
    user: str
    groups: tuple[str, ...]
    tags: dict[str, str]  # of its application
    size: Mapping[str, int]
    claims: list[str]
    templates: list[str]  # of its other claims
    since: float
    until: float


class Checkpoint(msgspec.Struct, frozen=True):
    """What a new core needs to go on where the last one stopped."""

    until: float = 0.0  # all usage before this time is accounted for; zero if none ever was
    averages: list[Average] = []


class Resumption(Checkpoint, frozen=True):
    """The checkpoint as a new core is sent it."""

    ended: list[EndedPod] = []


class Reading(msgspec.Struct, omit_defaults=True):
    """What one application has used since its last reading, in resource-seconds."""

    queue: str
    namespace: str
    user: str
    app: str
    since: float
    until: float
    used: Amounts = {}
    reserved: Amounts = {}
    preempted: Amounts = {}  # all that its pods which were preempted had used
    preemptions: int = 0
    waits: list[float] = []  # in seconds, of each pod that was placed
    summary: str = ""  # YuniKorn's, once it has ended


class Receipt(msgspec.Struct):
    """The last record of the query, after every `Reading`."""

    registration: str
    serial: int  # the next query acknowledges the readings with this, or else gets them again
    checkpoint: Checkpoint


class Question(msgspec.Struct, frozen=True):
    """What a report is to show. An empty filter lets all through."""

    since: float
    until: float = 0.0  # zero is now
    by: Literal["queue", "user", "namespace", "app"] = "queue"
    queue: str = ""
    namespace: str = ""
    user: str = ""
    limit: Annotated[int, msgspec.Meta(ge=0)] = 0  # only so many of the largest
    chart: bool = False  # also the largest over time
