"""The syntax tree of an expression, with its macros expanded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

DEVICE = "device"

# Functions under the names that CEL's parser gives them.
ADD = "_+_"
CONDITIONAL = "_?_:_"
EQUALS = "_==_"
NOT_EQUALS = "_!=_"
IN = "@in"
INDEX = "_[_]"
OPTIONAL_INDEX = "_[?_]"
OPTIONAL_SELECT = "_?._"
MAP_INSERT = "cel.@mapInsert"
ACCUMULATOR = "@result"

# Our own functions, which only rewrites can spell.
MATCHES = "@matches"  # a metered matches()
FAIL = "@fail"  # an error with the given message
EMIT = "@emit"  # hands one value of a derived attribute to Python
FORMAT = "@format"  # the format of that name
FORMAT_PROBLEM = "@formatProblem"  # why a string does not have a format, or else ""

# Syntax that we treat as calls, so that a pass over the tree has few cases.
SELECT = "@select"  # operand, field name
HAS = "@has"  # operand, field name
LIST = "@list"  # elements
MAP = "@map"  # key, value, key, value, ...
IF_PRESENT = "@ifPresent"  # an element or value marked with ?


@dataclass(frozen=True, slots=True)
class Constant:
    kind: str
    value: bool | int | float | str | bytes


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Call:
    """A method's name starts with a dot, and its receiver is the first argument."""

    function: str
    args: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Bind:
    name: str
    value: "Node"
    body: "Node"


@dataclass(frozen=True, slots=True)
class Loop:
    """A fold over a list or map. The accumulator is hidden from users: only the macro itself builds on it."""

    variables: tuple[str, ...]
    source: "Node"
    initial: "Node"
    condition: "Node"
    step: "Node"
    result: "Node"


Node = Constant | Name | Call | Bind | Loop

TRUE = Constant("bool", True)


def call(function: str, *args: Node) -> Call:
    return Call(function, args)


def text(value: str) -> Constant:
    return Constant("string", value)


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        match node:
            case Call(_, args):
                pending += args
            case Bind(_, value, body):
                pending += (value, body)
            case Loop(_, source, initial, condition, step, result):
                pending += (source, initial, condition, step, result)


def map_children(node: Node, change: Callable[[Node], Node]) -> Node:
    match node:
        case Call(function, args):
            return Call(function, tuple(map(change, args)))
        case Bind(name, value, body):
            return Bind(name, change(value), change(body))
        case Loop(variables, source, initial, condition, step, result):
            return Loop(variables, *map(change, (source, initial, condition, step, result)))
    return node
