"""Spells the functions that the library lacks in terms of those it has, and refuses the rest.

List functions cannot be Python callbacks: the library crashes when it converts an optional, and a list may hold one.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from shim.cel import tree
from shim.cel.cost import FUNCTIONS
from shim.cel.formats import FORMATS
from shim.cel.tree import Bind, Call, Loop, Name, Node, call
from shim.cel.values import SelectorError

_MAX_NODES = 20_000

# Unlike ==, != never fails for a version or quantity.
_POSITIONS = "args[0].transformList(at, item, !(item != args[1]), at)"

# By name and arity. A definition sees only `args`, so no variable of the user's can change its meaning.
_DEFINITIONS = {
    (".includes", 2): "type(args[0]) == type([]) ? args[1] in args[0] : !(args[0] != args[1])",
    (".indexOf", 2): f"type(args[0]) == type([]) ? {_POSITIONS}.first().orValue(-1) : args[0].indexOf(args[1])",
    (".lastIndexOf", 2): f"type(args[0]) == type([]) ? {_POSITIONS}.last().orValue(-1) : args[0].lastIndexOf(args[1])",
    (".isSorted", 1): "args[0] == args[0].sort()",
    (".min", 1): "args[0] == [] ? fail('min() of an empty list') : args[0].sort()[0]",
    (".max", 1): "args[0] == [] ? fail('max() of an empty list') : args[0].sort().last().value()",
    (".sum", 1): "args[0] == [] ? 0 : total(args[0][0] - args[0][0], args[0])",
    (".validate", 2): "cel.bind(p, problem(args[0], args[1]), p == '' ? optional.none() : optional.of([p]))",
    ("format.named", 1): f"args[0] in {list(FORMATS)} ? optional.of(named(args[0])) : optional.none()",
    **{(f"format.{name}", 0): f"named('{name}')" for name in FORMATS},
}
_OWN_FUNCTIONS = {"fail": tree.FAIL, "emit": tree.EMIT, "named": tree.FORMAT, "problem": tree.FORMAT_PROBLEM}

# The library parses transformMap but cannot insert into a map, so the result is a literal with optional entries.
_MAX_PAIRS = 64
_ENTRIES = ", ".join(f"?args[0][?{at}][?0].orValue(0): args[0][?{at}][?1]" for at in range(_MAX_PAIRS))
_MAP_OF_PAIRS = f"size(args[0]) > {_MAX_PAIRS} ? fail('a macro makes over {_MAX_PAIRS} map entries') : {{{_ENTRIES}}}"

_AS_BOOL = "type(args[0]) == type(true) ? args[0] : fail('the result is not a bool')"
_AS_ATTRIBUTE = "type(args[0]) == type([]) ? args[0].all(item, emit(item)) : emit(args[0])"


class Rewriter:
    def __init__(self, parse: Callable[[str], Node]) -> None:
        self._definitions = {signature: _link(parse(source)) for signature, source in _DEFINITIONS.items()}
        self._map_of_pairs = _link(parse(_MAP_OF_PAIRS))
        self._as_bool, self._as_attribute = _link(parse(_AS_BOOL)), _link(parse(_AS_ATTRIBUTE))

    def rewrite(self, node: Node, is_selector: bool) -> Node:
        """An expression that the library can run, and from which only a bool or an error comes back."""
        rewritten = _apply(self._as_bool if is_selector else self._as_attribute, (self._expand(node),))
        if next(islice(tree.walk(rewritten), _MAX_NODES, None), None):
            raise SelectorError(f"the selector's macros and functions expand to over {_MAX_NODES:,} operations")
        return rewritten

    def _expand(self, node: Node) -> Node:
        if isinstance(node, Loop) and (step := _collecting_pairs(node.step)):
            pair_lists = self._expand(replace(node, initial=call(tree.LIST), step=step))
            return _apply(self._map_of_pairs, (call(".flatten", pair_lists),))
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
        case Call(function, args) if function in _OWN_FUNCTIONS:
            return Call(_OWN_FUNCTIONS[function], args)
        case Call("total", (zero, items)):
            total = Name(tree.ACCUMULATOR)
            return Loop(("item",), items, zero, tree.TRUE, call(tree.ADD, total, Name("item")), total)
        case linked:
            return linked


def _collecting_pairs(step: Node) -> Node | None:
    """For a loop's step that inserts into a map, one that appends a list of [key, value] pairs instead."""
    match step:
        case Call(tree.CONDITIONAL, (condition, kept, skipped)) if collecting := _collecting_pairs(kept):
            return call(tree.CONDITIONAL, condition, collecting, skipped)
        case Call(tree.MAP_INSERT, (accumulator, key, value)):
            return _appended(accumulator, call(tree.LIST, call(tree.LIST, key, value)))
        case Call(tree.MAP_INSERT, (accumulator, entries)):
            append = _appended(accumulator, call(tree.LIST, Name("key"), Name("value")))
            pairs = Loop(("key", "value"), entries, call(tree.LIST), tree.TRUE, append, accumulator)
            return _appended(accumulator, pairs)
    return None


def _appended(items: Node, item: Node) -> Node:
    return call(tree.ADD, items, call(tree.LIST, item))


def _check_supported(node: Call) -> None:
    function = FUNCTIONS.get(node.function)
    if function is not None and len(node.args) in function.arities:
        return
    is_method = node.function.startswith(".")
    described = f"{'method' if is_method else 'function'} {node.function.removeprefix('.')}()"
    if function is None and all(name != node.function for name, _ in _DEFINITIONS):
        raise SelectorError(f"the {described} is not supported")
    raise SelectorError(f"the {described} is not supported with {len(node.args) - is_method} argument(s)")
