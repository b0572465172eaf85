"""Syntax trees to and from the form in which the CEL library serializes expressions."""

import itertools
from collections.abc import Iterator
from typing import Any

from shim.cel import tree
from shim.cel.cost import FUNCTIONS
from shim.cel.formats import FORMAT_FUNCTIONS
from shim.cel.messages import Packed
from shim.cel.tree import Bind, Call, Constant, Loop, Name, Node, call, text
from shim.cel.values import SelectorError

_TYPE_URL = "type.googleapis.com/cel.expr.ParsedExpr"
# cel.bind is a loop over nothing, with this variable, whose accumulator is the name being bound.
_BIND_MARK = "#unused"


def decode(serialized: bytes) -> Node:
    return _read(Packed.FromString(serialized).parsed.expr)


def encode(node: Node) -> bytes:
    packed = Packed(type_url=_TYPE_URL)
    _write(node, packed.parsed.expr, itertools.count(1))
    serialized: bytes = packed.SerializeToString()
    return serialized


def _read(expr: Any) -> Node:
    field, content = expr.ListFields()[-1]
    match field.name:
        case "constant":
            kind, value = content.ListFields()[0]
            return Constant(kind.name, value)
        case "ident":
            return Name(content.name)
        case "select":
            return call(tree.HAS if content.test_only else tree.SELECT, _read(content.operand), text(content.field))
        case "call":
            return _read_call(content)
        case "list":
            optional = set(content.optional_indices)
            return call(tree.LIST, *(_read_item(item, at in optional) for at, item in enumerate(content.elements)))
        case "struct":
            return _read_map(content)
    return _read_loop(content)


def _read_call(content: Any) -> Node:
    args = map(_read, content.args)
    if not content.HasField("target"):
        return call(content.function.removeprefix("."), *args)
    # The parser cannot tell a namespace, as in sets.contains(a, b), from a receiver.
    qualified = f"{content.target.ident.name}.{content.function}"
    if content.target.HasField("ident") and (qualified in FUNCTIONS or qualified in FORMAT_FUNCTIONS):
        return call(qualified, *args)
    return call(f".{content.function}", _read(content.target), *args)


def _read_item(expr: Any, optional: bool) -> Node:
    return call(tree.IF_PRESENT, _read(expr)) if optional else _read(expr)


def _read_map(content: Any) -> Node:
    if content.message_name:
        raise SelectorError(f"message literals such as {content.message_name}{{...}} are not supported")
    pairs = ((_read(entry.key), _read_item(entry.value, entry.optional)) for entry in content.entries)
    return call(tree.MAP, *itertools.chain.from_iterable(pairs))


def _read_loop(content: Any) -> Node:
    if content.variable == _BIND_MARK:
        return Bind(content.accumulator, _read(content.initial), _read(content.result))
    variables = tuple(filter(None, (content.variable, content.second_variable)))
    parts = (content.source, content.initial, content.condition, content.step, content.result)
    return Loop(variables, *map(_read, parts))


def _write(node: Node, expr: Any, ids: Iterator[int]) -> None:
    expr.id = next(ids)
    match node:
        case Constant(kind, value):
            setattr(expr.constant, kind, value)
        case Name(name):
            expr.ident.name = name
        case Call(tree.SELECT | tree.HAS as function, (operand, Constant(value=field))):
            expr.select.field, expr.select.test_only = field, function == tree.HAS
            _write(operand, expr.select.operand, ids)
        case Call(tree.LIST, items):
            _write_list(items, expr.list, ids)
        case Call(tree.MAP, items):
            _write_map(items, expr.struct, ids)
        case Call():
            _write_call(node, expr.call, ids)
        case Bind(name, value, body):
            loop = Loop((_BIND_MARK,), call(tree.LIST), value, Constant("bool", False), Name(name), body)
            _write_loop(loop, name, expr.loop, ids)
        case Loop():
            _write_loop(node, tree.ACCUMULATOR, expr.loop, ids)


def _write_call(node: Call, content: Any, ids: Iterator[int]) -> None:
    content.function = node.function.removeprefix(".")
    for at, arg in enumerate(node.args):
        _write(arg, content.target if at == 0 and node.function.startswith(".") else content.args.add(), ids)


def _write_item(node: Node, expr: Any, ids: Iterator[int]) -> bool:
    """Returns whether the item is marked as optional."""
    if isinstance(node, Call) and node.function == tree.IF_PRESENT:
        _write(node.args[0], expr, ids)
        return True
    _write(node, expr, ids)
    return False


def _write_list(items: tuple[Node, ...], content: Any, ids: Iterator[int]) -> None:
    content.SetInParent()
    for at, item in enumerate(items):
        if _write_item(item, content.elements.add(), ids):
            content.optional_indices.append(at)


def _write_map(items: tuple[Node, ...], content: Any, ids: Iterator[int]) -> None:
    content.SetInParent()
    for key, value in zip(items[::2], items[1::2], strict=True):
        entry = content.entries.add(id=next(ids))
        _write(key, entry.key, ids)
        entry.optional = _write_item(value, entry.value, ids)


def _write_loop(node: Loop, accumulator: str, content: Any, ids: Iterator[int]) -> None:
    content.accumulator = accumulator
    content.variable, content.second_variable = (*node.variables, "")[:2]
    for part in ("source", "initial", "condition", "step", "result"):
        _write(getattr(node, part), getattr(content, part), ids)
