"""One mapping of a queue configuration, read field by field under the typing rules of Go's YAML reader."""

from collections.abc import Collection
from typing import TypeVar

from shim.config.literals import UINT64
from shim.config.problems import Findings, Problem, Severity, quote, suggestion
from shim.model.yamltext import NO_WORDS, YES_WORDS, Map, Node, Scalar, Seq, is_null

Shape = TypeVar("Shape", Scalar, Seq, Map)

_SHAPE_NAMES = {Scalar: "a single value", Seq: "a list", Map: "a mapping"}
# A boolean field takes these even in quotes, though not a quoted "true".
_FLAG_WORDS = dict.fromkeys((*YES_WORDS, "y", "Y"), True) | dict.fromkeys((*NO_WORDS, "n", "N"), False)


class Section:
    """A field of the wrong type is reported and then read as absent, so that one pass finds every mistake."""

    def __init__(self, node: Map, findings: Findings, queue: str = "") -> None:
        self.node = node
        self.findings = findings
        self.queue = queue
        self.data: dict[str, object] = {}  # what has been read, as plain data
        self.mistyped = False  # if so, what looks absent may have been given

    def report(self, severity: Severity, at: str | Node, message: str) -> None:
        """Note a problem at a node, or at a key; for a key that is absent, at the start of the section."""
        if severity is Severity.UNLOADABLE:
            message = f"cannot be loaded: {message}"
        node = self.node.keys.get(at, self.node) if isinstance(at, str) else at
        self.findings.add(severity, Problem(node.line, self.queue, message))

    def error(self, at: str | Node, message: str) -> None:
        self.report(Severity.ERROR, at, message)

    def refuse(self, at: str | Node, message: str) -> None:
        self.report(Severity.UNLOADABLE, at, message)

    def warn(self, at: str | Node, message: str) -> None:
        self.report(Severity.WARNING, at, message)

    def expect(self, known: Collection[str]) -> "Section":
        for name, key in self.node.keys.items():
            if name not in known and not is_null(key) and self.findings.accepts_more(Severity.ERROR):
                hint = suggestion(name, known) or f"; the keys here are {', '.join(known)}"
                self.error(key, f"unknown key {quote(name)}{hint}")
        self._check_repeats()
        return self

    def has(self, key: str) -> bool:
        return key in self.node.entries and not is_null(self.node.entries[key])

    def text(self, key: str) -> str:
        scalar = self._field(key, Scalar)
        if scalar is None or not scalar.text:
            return ""
        self.data[key] = scalar.text
        return scalar.text

    def flag(self, key: str, default: bool = False) -> bool:
        if (scalar := self._field(key, Scalar)) is None:
            return default
        value = _FLAG_WORDS.get(scalar.text, scalar.value)
        if not isinstance(value, bool):
            self._mistyped(key, f"{key} must be true or false, without quotes, not {quote(scalar.text)}")
            return default
        self.data[key] = value
        return value

    def number(self, key: str) -> float:
        if (scalar := self._field(key, Scalar)) is None:
            return 0
        value = scalar.value
        if isinstance(value, bool) or not isinstance(value, int | float):
            self._mistyped(key, f"{key} must be a number, without quotes, not {quote(scalar.text)}")
            return 0
        if value:
            self.data[key] = value
        return value

    def count(self, key: str) -> int:
        number = self.number(key)
        # Go's reader refuses a negative integer, but lets a negative float wrap around to a huge count.
        if not number <= UINT64.stop or (isinstance(number, int) and number not in UINT64):
            self._mistyped(key, f"{key} must be a whole number from 0 to {UINT64[-1]}")
            return 0
        count = UINT64[-1] if number <= -1 else min(int(number), UINT64[-1])
        if count != number:
            self.warn(key, f"{key} is not a count, and is read as {count}")
        self.data.pop(key, None)
        if count:
            self.data[key] = count
        return count

    def texts(self, key: str) -> list[Scalar]:
        scalars = self._items(key, Scalar)
        if self.has(key):
            self.data[key] = [scalar.text for scalar in scalars]
        return scalars

    def section(self, key: str) -> "Section":
        """The mapping under a key; an empty one where there is none."""
        node = self._field(key, Map)
        section = Section(node or Map(self.node.line), self.findings, self.queue)
        if node:
            self.data[key] = section.data
        return section

    def sections(self, key: str) -> list["Section"]:
        sections = [Section(node, self.findings, self.queue) for node in self._items(key, Map)]
        if sections:
            self.data[key] = [section.data for section in sections]
        return sections

    def free_keys(self) -> list[str]:
        """The keys of a mapping whose keys are the user's to choose."""
        self._check_repeats()
        return [name for name, key in self.node.keys.items() if not is_null(key)]

    def _mistyped(self, at: str | Node, message: str) -> None:
        self.mistyped = True
        self.error(at, message)

    def _check_repeats(self) -> None:
        for key in self.node.repeated:
            self.error(key, f"the key {quote(key.text)} appears twice")

    def _field(self, key: str, shape: type[Shape]) -> Shape | None:
        node = self.node.entries.get(key)
        if node is None or is_null(node):
            return None
        if isinstance(node, shape):
            return node
        self._mistyped(key, f"{key} must be {_SHAPE_NAMES[shape]}, not {_SHAPE_NAMES[type(node)]}")
        return None

    def _items(self, key: str, shape: type[Shape]) -> list[Shape]:
        sequence = self._field(key, Seq)
        items = []
        for node in sequence.items if sequence else ():
            if is_null(node):
                continue
            if isinstance(node, shape):
                items.append(node)
            else:
                self._mistyped(node, f"each of {key} must be {_SHAPE_NAMES[shape]}, not {_SHAPE_NAMES[type(node)]}")
        return items
