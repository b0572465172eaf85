"""Spells the functions that the library lacks in terms of those it has, and refuses the rest.

List functions cannot be Python callbacks: the library crashes when it converts an optional, and a list may hold one.
"""

from collections.abc import Callable
from dataclasses import replace

from shim.core.devices.cel import tree
from shim.core.devices.cel.errors import SelectorError
from shim.core.devices.cel.functions import FUNCTIONS
from shim.core.devices.cel.tree import Bind, Call, Constant, Loop, Name, Node, call

_POSITIONS = "args[0].transformList(at, item, item == args[1], at)"

# By name and arity. A definition sees only `args`, so no variable of the user's can change its meaning.
_DEFINITIONS = {
    (".includes", 2): "type(args[0]) == type([]) ? args[1] in args[0] : args[0] == args[1]",
    (".indexOf", 2): f"type(args[0]) == type([]) ? {_POSITIONS}.first().orValue(-1) : args[0].indexOf(args[1])",
    (".lastIndexOf", 2): f"type(args[0]) == type([]) ? {_POSITIONS}.last().orValue(-1) : args[0].lastIndexOf(args[1])",
    (".isSorted", 1): "args[0] == args[0].sort()",
    (".min", 1): "args[0] == [] ? fail('min() of an empty list') : args[0].sort()[0]",
    (".max", 1): "args[0] == [] ? fail('max() of an empty list') : args[0].sort().last().value()",
    (".sum", 1): "args[0] == [] ? 0 : total(args[0][0] - args[0][0], args[0])",
}
_VERDICT = "type(args[0]) == type(true) ? args[0] : fail('the result is not a bool')"


class Rewriter:
    def __init__(self, parse: Callable[[str], Node]) -> None:
        self._definitions = {signature: _link(parse(source)) for signature, source in _DEFINITIONS.items()}
        self._verdict = _link(parse(_VERDICT))

    def rewrite(self, node: Node) -> Node:
        """An expression that the library can run, and from which only a bool or an error comes back."""
        return _apply(self._verdict, (self._expand(node),))

    def _expand(self, node: Node) -> Node:
        if isinstance(node, Loop) and (step := _collecting_pairs(node.step)):
            return self._expand(_map_of(replace(node, initial=call(tree.LIST), step=step)))
        expanded = tree.map_children(node, self._expand)
        if not isinstance(expanded, Call):
            return expanded
        if definition := self._definitions.get((expanded.function, len(expanded.args))):
            return _apply(definition, expanded.args)
        if expanded.function in ("matches", ".matches") and len(expanded.args) == 2:
            return Call(tree.MATCHES, expanded.args)
        _check_supported(expanded)
        return expanded


def _apply(definition: Node, args: tuple[Node, ...]) -> Node:
    return Bind("args", Call(tree.LIST, args), definition)


def _link(node: Node) -> Node:
    """Fills in what a definition cannot say in CEL."""
    match tree.map_children(node, _link):
        case Call("fail", args):
            return Call(tree.FAIL, args)
        case Call("total", (zero, items)):
            return _fold("item", items, zero, call(tree.ADD, Name(tree.ACCUMULATOR), Name("item")))
        case linked:
            return linked


def _fold(variable: str, source: Node, initial: Node, step: Node) -> Loop:
    return Loop((variable,), source, initial, tree.TRUE, step, Name(tree.ACCUMULATOR))


def _collecting_pairs(step: Node) -> Node | None:
    """For the step of transformMapEntry, which merges maps, one that lists their [key, value] pairs instead."""
    match step:
        case Call(tree.CONDITIONAL, (condition, kept, skipped)) if collecting := _collecting_pairs(kept):
            return call(tree.CONDITIONAL, condition, collecting, skipped)
        case Call(tree.MAP_INSERT, (accumulator, entries)):
            append = call(tree.ADD, accumulator, call(tree.LIST, call(tree.LIST, Name("key"), Name("value"))))
            pairs = Loop(("key", "value"), entries, call(tree.LIST), tree.TRUE, append, accumulator)
            return call(tree.ADD, accumulator, call(tree.LIST, pairs))
    return None


def _map_of(pair_lists: Node) -> Node:
    key, value = (call(tree.INDEX, Name("pair"), Constant("int", at)) for at in (0, 1))
    insert = call(tree.MAP_INSERT, Name(tree.ACCUMULATOR), key, value)
    return _fold("pair", call(".flatten", pair_lists), call(tree.MAP), insert)


def _check_supported(node: Call) -> None:
    function = FUNCTIONS.get(node.function)
    if function is not None and len(node.args) in function.arities:
        return
    is_method = node.function.startswith(".")
    described = f"{'method' if is_method else 'function'} {node.function.removeprefix('.')}()"
    if function is None and all(name != node.function for name, _ in _DEFINITIONS):
        raise SelectorError(f"the {described} is not supported")
    raise SelectorError(f"the {described} is not supported with {len(node.args) - is_method} argument(s)")
