"""User and group limits: each entry, a queue's list of them, and how they narrow down the tree."""

from collections import ChainMap
from dataclasses import dataclass

from shim.config.amounts import excesses, read_amounts, tightest
from shim.config.names import NAME_FORMS, NAMES
from shim.config.problems import quote
from shim.config.section import Section
from shim.config.spec import WILDCARD, Limit
from shim.model.resources import Resources
from shim.model.yamltext import Scalar

_KEYS = ("limit", "users", "groups", "maxresources", "maxapplications")


@dataclass(frozen=True)
class Cap:
    resources: Resources
    applications: int


Caps = ChainMap[tuple[str, str], Cap]  # by "users" or "groups", and name


class LimitList:
    """Reads the limits of one queue, which may not exceed that queue's own cap or the limits above it."""

    def __init__(self, queue_cap: Cap, inherited: Caps) -> None:
        self._queue_cap = queue_cap
        self._inherited = inherited
        self._own: dict[tuple[str, str], Cap] = {}
        self._has_named_group = False

    @property
    def caps(self) -> Caps:
        """What the limits further down are held to."""
        return self._inherited.new_child(self._own) if self._own else self._inherited

    def read(self, owner: Section) -> tuple[Limit, ...]:
        return tuple(self._read_entry(entry.expect(_KEYS)) for entry in owner.sections("limits"))

    def _read_entry(self, entry: Section) -> Limit:
        entry.text("limit")  # a description, which only has to be text
        names = {kind: entry.texts(kind) for kind in NAMES}
        if not any(names.values()) and not entry.mistyped:
            entry.error("limit", "the limit names no user and no group")
        cap = self._read_cap(entry)
        for kind, listed in names.items():
            for name in listed:
                self._check_name(entry, kind, name)
                self._own[kind, name.text] = self._narrow(entry, kind, name.text, cap)
        users, groups = (tuple(name.text for name in listed) for listed in names.values())
        self._has_named_group |= any(group != WILDCARD for group in groups)
        if WILDCARD in groups and not self._has_named_group:
            entry.error("groups", "a limit for the group * needs a limit for a named group before it")
        return Limit(users, groups, cap.resources, cap.applications)

    def _read_cap(self, entry: Section) -> Cap:
        amounts = entry.section("maxresources")
        cap = Cap(read_amounts(amounts), entry.count("maxapplications"))
        given = len(amounts.free_keys())
        if not given and not cap.applications and not entry.mistyped:
            entry.error("limit", "the limit sets neither maxresources nor maxapplications")
        if given and given == len(cap.resources) and not any(cap.resources.values()):
            entry.error("maxresources", "maxresources is all zeros")
        if 0 < (most := self._queue_cap.applications) < cap.applications:
            entry.error("maxapplications", f"the limit's maxapplications {cap.applications} exceeds the queue's {most}")
        for name, amount, ceiling in excesses(cap.resources, self._queue_cap.resources):
            amounts.error(name, f"the limit's {name} {amount} exceeds the queue's max of {ceiling}")
        return cap

    def _check_name(self, entry: Section, kind: str, name: Scalar) -> None:
        who = _who(kind, name.text)
        if name.text != WILDCARD and not NAMES[kind].fullmatch(name.text):
            entry.error(name, f"{who} is neither * nor a name: {NAME_FORMS[kind]}")
        elif (kind, name.text) in self._own:
            entry.error(name, f"{who} appears twice in the queue's limits")
        elif (kind, WILDCARD) in self._own:
            entry.error(name, f"{who} follows *, which must come last in the queue's limits")

    def _narrow(self, entry: Section, kind: str, name: str, cap: Cap) -> Cap:
        holder = name if (kind, name) in self._inherited else WILDCARD
        if (above := self._inherited.get((kind, holder))) is None:
            return cap
        who, source = _who(kind, name), f"that a queue above gives {_who(kind, holder)}"
        for resource, amount, ceiling in excesses(cap.resources, above.resources):
            entry.error("maxresources", f"{who} gets {resource} {amount}, more than the {ceiling} {source}")
        if above.applications and not 0 < cap.applications <= above.applications:
            entry.error("maxapplications", f"{who} needs maxapplications from 1 to the {above.applications} {source}")
        return Cap(tightest(above.resources, cap.resources), cap.applications) if holder == name else cap


def _who(kind: str, name: str) -> str:
    return f"{kind.removesuffix('s')} {quote(name)}"
