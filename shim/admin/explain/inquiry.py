"""One question about one object: what the cache knows of it, and what the core must be asked."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from difflib import get_close_matches
from heapq import nlargest
from http import HTTPStatus
from operator import eq

from shim.admin.errors import Refusal
from shim.admin.namespaces import needs_cluster
from shim.admin.queries import Record
from shim.cache.cache import Cache
from shim.config.problems import quote
from shim.model.times import rfc3339

MAX_COMPARED = 300
MAX_NEAR = 3


@dataclass(frozen=True)
class Inquiry:
    cache: Cache
    query: Callable[[str, Record], Awaitable[Record]]  # of the core, by name and arguments; it may raise Refusal
    namespace: str
    confined: bool = False  # the user may see no other namespace

    def key(self, name: str) -> str:
        key = name if "/" in name else f"{self.namespace or 'default'}/{name}"
        if not self.visible([key]):
            raise needs_cluster("an object of another namespace")
        return key

    def visible(self, keys: Collection[str]) -> Collection[str]:
        return [key for key in keys if key.startswith(f"{self.namespace}/")] if self.confined else keys

    def past(self, machine: str, name: str, lead: str) -> Record | None:
        """What became of an object that has ended, if its history is still kept."""
        step = self.cache.history.ended[machine].get(name)
        if step is None:
            return None
        clause = {"Rejected": "was rejected", "Failed": "failed", "Removed": "was removed"}.get(step.target, "ended")
        summary = f"{lead} {name} {clause} at {rfc3339(step.time)}: {step.cause.removesuffix('.')}."
        return {"name": name, "state": step.target, "summary": summary}

    async def core_part(self, name: str, /, **arguments: object) -> Record:
        """Without an answer, the cache's part must do."""
        try:
            return await self.query(name, arguments)
        except Refusal as trouble:
            return {"incomplete": str(trouble)}


class Unknown(Refusal):
    def __init__(self, kind: str, name: str, known: Collection[str], note: str = "") -> None:
        near = ", ".join(_near(name, known))
        hint = f"; did you mean {near}?" if near else ""
        super().__init__(HTTPStatus.NOT_FOUND, f"there is no {kind} {quote(name)}{note}{hint}")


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
