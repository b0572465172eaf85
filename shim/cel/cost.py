"""The worst-case cost of an evaluation, worked out beforehand because the library cannot be stopped midway."""

from collections.abc import Mapping

from shim.cel import tree
from shim.cel.errors import SelectorError
from shim.cel.functions import FUNCTIONS
from shim.cel.sizes import SCALAR, Size
from shim.cel.tree import Bind, Call, Constant, Loop, Name, Node

MAX_COST = 20_000_000
# The library's own limit, on all the loops of an evaluation together.
MAX_ITERATIONS = 10_000
_NODE_COST = 40
_ENTRY_COST = 32


def check_cost(node: Node, device: Size) -> int:
    """The most that the expression costs for a device of this size. Raises SelectorError if that passes the limit."""
    estimate = _Estimate()
    estimate.size_of(node, {tree.DEVICE: device}, 1)
    return estimate.cost


class _Estimate:
    def __init__(self) -> None:
        self.cost = 0

    def size_of(self, node: Node, scope: Mapping[str, Size], runs: int) -> Size:
        """Charges for evaluating the node `runs` times, and bounds its value."""
        self._charge(runs * _NODE_COST)
        match node:
            case Constant(value=str(value)):
                return Size(len(value.encode()))
            case Constant(value=bytes(value)):
                return Size(len(value))
            case Name(name):
                return scope.get(name, SCALAR)
            case Bind(name, value, body):
                return self.size_of(body, {**scope, name: self.size_of(value, scope, runs)}, runs)
            case Loop():
                return self._loop(node, scope, runs)
            case Call():
                return self._call(node, scope, runs)
        return SCALAR

    def _call(self, node: Call, scope: Mapping[str, Size], runs: int) -> Size:
        function = FUNCTIONS[node.function]
        args = [self.size_of(arg, scope, runs) for arg in node.args]
        result = _range(node.args[0]) if node.function == "lists.range" else function.result(*args)
        self._charge(runs * (function.work(*args) + result.chars + result.entries * _ENTRY_COST))
        return result

    def _loop(self, node: Loop, scope: Mapping[str, Size], runs: int) -> Size:
        source = self.size_of(node.source, scope, runs)
        initial = self.size_of(node.initial, scope, runs)
        inner = {**scope, **dict.fromkeys(node.variables, source.item), tree.ACCUMULATOR: initial}
        steps = min(runs * max(1, source.entries), MAX_ITERATIONS)
        self.size_of(node.condition, inner, steps)
        # An accumulator is a scalar, or starts empty and gains at each step what it gains at the first.
        gain = self.size_of(node.step, inner, steps)
        total = gain.item.times(source.entries * gain.entries) if gain.counts else gain
        # The library copies a list to append to it, and frees nothing until the evaluation ends.
        self._charge(steps * total.entries * _ENTRY_COST // 2)
        return self.size_of(node.result, {**scope, tree.ACCUMULATOR: total}, runs)

    def _charge(self, cost: int) -> None:
        self.cost += cost
        if self.cost > MAX_COST:
            raise SelectorError(
                f"the selector could cost more than the limit of {MAX_COST:,}: use fewer loops or smaller values"
            )


def _range(length: Node) -> Size:
    match length:
        case Constant("int", int(count)):
            return SCALAR.times(max(0, count))
    raise SelectorError("lists.range() takes only a literal int, as its cost must be known beforehand")
