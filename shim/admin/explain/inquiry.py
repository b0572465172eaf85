"""One question about one object: what the cache knows of it, and what the core must be asked."""

from collections.abc import Collection, Generator
from difflib import get_close_matches
from heapq import nlargest
from operator import eq
from typing import Any, NamedTuple

from shim.queuedoc.problems import quote

Record = dict[str, Any]

MAX_COMPARED = 300
MAX_NEAR = 3


class Query(NamedTuple):
    name: str
    arguments: dict[str, object]


class Unanswered(Exception):
    """Thrown into an inquiry when the core is away, or has no such object."""


# It yields queries, is sent the core's record for each, and returns the explanation. So it needs no I/O of its own.
Inquiry = Generator[Query, Record, Record]


class Unknown(Exception):
    def __init__(self, kind: str, name: str, known: Collection[str], note: str = "") -> None:
        near = ", ".join(_near(name, known))
        super().__init__(f"there is no {kind} {quote(name)}{note}" + (f"; did you mean {near}?" if near else ""))


def ask_core(name: str, /, **arguments: object) -> Inquiry:
    """Without an answer, the cache's part must do."""
    try:
        return (yield Query(name, arguments))
    except Unanswered as trouble:
        return {"incomplete": str(trouble)}


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def commonest(reasons: list[Record]) -> str:
    """A sentence on the waiting pods, without its full stop."""
    first, waiting = reasons[0], sum(reason["pods"] for reason in reasons)
    share = f", {first['pods']} of them for this reason" if first["pods"] < waiting else ""
    return f"{plural(waiting, 'pod')} {'waits' if waiting == 1 else 'wait'}{share}: {first['text']}"


def _near(name: str, known: Collection[str]) -> list[str]:
    """The same name in another namespace, then longer names, then misspellings."""
    bare = name.rpartition("/")[2]
    longer = sorted((each for each in known if bare in each.rpartition("/")[2]), key=lambda each: (len(each), each))
    alike = nlargest(MAX_COMPARED, known, key=lambda each: sum(map(eq, each, name)))
    by_bare_name = {each.rpartition("/")[2]: each for each in reversed(alike)}
    misspelled = [by_bare_name[each] for each in get_close_matches(bare[:253], by_bare_name, MAX_NEAR)]
    return list(dict.fromkeys([*longer[:MAX_NEAR], *misspelled]))[:MAX_NEAR]
