"""YAML as people save it, read within stated limits into plain data or into nodes that know their line."""

import base64
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import NoneType

import yaml

from shim.util.text import shorten

MAX_SIZE = 64 * 2**20
MAX_DEPTH = 128
MAX_VALUES = 5_000_000
MAX_ALIASED_VALUES = 250_000
# A long scalar weighs as several values, so that aliases cannot multiply it unnoticed.
_CHARACTERS_PER_VALUE = 256

YES_WORDS = frozenset({"yes", "Yes", "YES", "on", "On", "ON"})
NO_WORDS = frozenset({"no", "No", "NO", "off", "Off", "OFF"})
_CONSTANTS: dict[str, bool | float | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE", *YES_WORDS), True),
    **dict.fromkeys(("false", "False", "FALSE", *NO_WORDS), False),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{f"{sign}.{word}": float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "Inf", "INF")},
}
_OCTAL = re.compile(r"[-+]?0[0-7]{1,64}")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,64}|0[oO][0-7]{1,64}|0[bB][01]{1,64}|0|[1-9][0-9]{0,63})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TAG = "tag:yaml.org,2002:"
_TAG_TYPES: dict[str, tuple[type, ...]] = {
    _TAG + "null": (NoneType,),
    _TAG + "bool": (bool,),
    _TAG + "int": (int,),
    _TAG + "float": (float, int),
    _TAG + "merge": (str,),
}

_USUAL_MISTAKES = (
    (re.compile(r"^ *\t"), "is indented with a tab, where YAML takes only spaces"),
    (re.compile("\N{NO-BREAK SPACE}"), "has a no-break space in place of a plain one"),
    (re.compile(r"^```"), "is a Markdown code fence"),
)


class YamlError(ValueError):
    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {reason}" if line else reason)
        self.reason = reason
        self.line = line


@dataclass(slots=True)
class Scalar:
    line: int
    text: str
    bare: bool = False  # unquoted, so that it may mean a number, a boolean or null
    literal: bool = False  # a `|` block, whose lines are the file's lines after `line`

    @property
    def value(self) -> str | bool | int | float | None:
        """What the text means to Go's YAML readers: `1e3` is a number, while `1:30` and dates are text."""
        if not self.bare:
            return self.text
        if self.text in _CONSTANTS:
            return _CONSTANTS[self.text]
        if self.text[0] not in "+-.0123456789":
            return self.text
        digits = self.text.replace("_", "")
        if _OCTAL.fullmatch(digits):
            return int(digits, 8)
        if _INTEGER.fullmatch(digits) and -(2**63) <= (integer := int(digits, 0)) < 2**64:
            return integer
        return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else self.text


@dataclass(slots=True)
class Seq:
    line: int
    items: list["Node"] = field(default_factory=list)


@dataclass(slots=True)
class Map:
    line: int
    entries: dict[str, "Node"] = field(default_factory=dict)  # with merge keys applied
    keys: dict[str, Scalar] = field(default_factory=dict)
    repeated: list[Scalar] = field(default_factory=list)


Node = Scalar | Seq | Map


def decode(data: bytes) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32, without a byte-order mark and with plain line ends."""
    _check_size(len(data))
    try:
        text = data.decode(json.detect_encoding(data))  # YAML and JSON tell their encodings apart in the same way
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise YamlError(f"this is not {error.encoding.upper()} text; save the file as UTF-8", line) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def load_all(text: str) -> list[object]:
    """Every document as plain data; an empty one is None. Keys are always strings."""
    return [to_plain(document) for document in parse(text)]


def to_plain(node: Node) -> object:
    if isinstance(node, Scalar):
        return node.value
    if isinstance(node, Seq):
        return [to_plain(item) for item in node.items]
    for key in node.repeated:
        raise YamlError(f"the key {shorten(key.text, 80)!r} appears twice", key.line)
    return {key: to_plain(value) for key, value in node.entries.items()}


def is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.bare and _CONSTANTS.get(node.text, False) is None


def parse(text: str, max_values: int = MAX_VALUES) -> Iterator[Node]:
    """Each document in turn. A later document's mistakes are raised only on reaching it."""
    _check_size(len(text))
    source = text.encode(errors="surrogatepass")
    try:
        yield from _Composer(yaml.parse(source, yaml.CSafeLoader), max_values).documents()
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text) from None
    except yaml.reader.ReaderError as error:
        line = source.count(b"\n", 0, error.position) + 1
        raise YamlError(f"not valid YAML: {error.reason}", line) from None


def _check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise YamlError(f"the input is larger than the limit of {MAX_SIZE >> 20} MiB")


def _explain(error: yaml.MarkedYAMLError, text: str) -> YamlError:
    reason = " ".join(filter(None, (error.problem, error.context)))
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if error.context_mark and error.context_mark.line + 1 != line:
        reason += f" that starts on line {error.context_mark.line + 1}"
    hint = "; put a * in quotes: '*'" if "scanning an alias" in reason else _hint_near(text, line)
    return YamlError(f"not valid YAML: {reason}{hint}", line)


def _hint_near(text: str, line: int) -> str:
    """Names a mistake that is hard to see, on the line where the parser gave up or just before it."""
    lines = text.split("\n", line)[:line]
    for number in range(len(lines), max(0, len(lines) - 2), -1):
        for pattern, mistake in _USUAL_MISTAKES:
            if pattern.search(lines[number - 1]):
                return f"; line {number} {mistake}"
    return ""


class _Composer:
    """Builds nodes from the parser's events. PyYAML's own composer has no limits, and overflows the C stack."""

    def __init__(self, events: Iterator[yaml.Event], max_values: int) -> None:
        self._events = events
        self._max_values = max_values
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # with the node's weight and height
        self._values = 0
        self._aliased = 0
        self._deepest = 0

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 1)

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", line, depth)
        if event.anchor is None:
            return self._content(event, line, depth)
        self._anchors.pop(event.anchor, None)
        values, deepest = self._values, self._deepest
        self._deepest = depth
        node = self._content(event, line, depth)
        self._anchors[event.anchor] = (node, self._values - values, self._deepest - depth)
        self._deepest = max(self._deepest, deepest)
        return node

    def _alias(self, anchor: str, line: int, depth: int) -> Node:
        if anchor not in self._anchors:
            raise YamlError(f"the alias *{shorten(anchor, 80)} has no complete anchor before it", line)
        node, weight, height = self._anchors[anchor]
        self._aliased += weight
        if self._aliased > MAX_ALIASED_VALUES:
            raise YamlError(f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values", line)
        self._count(weight, depth + height, line)
        return node

    def _content(self, event: yaml.NodeEvent, line: int, depth: int) -> Node:
        if isinstance(event, yaml.ScalarEvent):
            self._count(1 + len(event.value) // _CHARACTERS_PER_VALUE, depth, line)
            return _scalar(event, line)
        self._count(1, depth, line)
        children = []
        while isinstance(child := next(self._events), yaml.NodeEvent):
            children.append(self._node(child, depth + 1))
        return Seq(line, children) if isinstance(event, yaml.SequenceStartEvent) else _mapping(line, children)

    def _count(self, weight: int, depth: int, line: int) -> None:
        self._values += weight
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise YamlError(f"nesting is deeper than the limit of {MAX_DEPTH} levels", line)
        if self._values > self._max_values:
            raise YamlError(f"there are more than the limit of {self._max_values:,} values", line)


def _scalar(event: yaml.ScalarEvent, line: int) -> Scalar:
    if event.tag == _TAG + "binary":
        try:
            return Scalar(line, base64.b64decode(event.value).decode())
        except ValueError:
            raise YamlError("a !!binary value is not base64 of UTF-8 text", line) from None
    if event.tag in _TAG_TYPES:
        scalar = Scalar(line, event.value, bare=True)
        if type(scalar.value) not in _TAG_TYPES[event.tag]:
            raise YamlError(f"{shorten(event.value, 80)!r} is not a !!{event.tag.removeprefix(_TAG)}", line)
        return scalar
    return Scalar(line, event.value, bare=not event.style and event.tag in (None, "!"), literal=event.style == "|")


def _mapping(line: int, keys_and_values: list[Node]) -> Map:
    mapping = Map(line)
    merge: Node | None = None
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        if not isinstance(key, Scalar):
            raise YamlError("a key must be text, not a list or a mapping; is this an unrendered template?", key.line)
        is_merge = key.bare and key.text == "<<"
        if key.text in mapping.keys or (is_merge and merge):
            mapping.repeated.append(key)
        if is_merge:
            merge = value
        else:
            mapping.keys[key.text], mapping.entries[key.text] = key, value
    if merge:
        _merge_into(mapping, merge)
    return mapping


def _merge_into(mapping: Map, merge: Node) -> None:
    for source in merge.items if isinstance(merge, Seq) else [merge]:
        if not isinstance(source, Map):
            raise YamlError("the merge key << takes a mapping or a list of mappings", source.line)
        mapping.repeated += source.repeated
        for name, value in source.entries.items():
            if name not in mapping.keys:
                mapping.keys[name], mapping.entries[name] = source.keys[name], value
