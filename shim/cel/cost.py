"""The supported functions, and the worst-case cost of an evaluation, which the library cannot stop midway."""

from collections.abc import Callable, Container, Iterable, Mapping
from itertools import zip_longest
from math import prod
from typing import NamedTuple

from shim.cel import tree
from shim.cel.tree import Bind, Call, Constant, Loop, Name, Node
from shim.cel.values import SelectorError

# What a value weighs apart from its text.
_OVERHEAD = 24


class Size(NamedTuple):
    """`chars` bounds the bytes of every string within a value, and `counts` the entries at each level of nesting."""

    chars: int = 0
    counts: tuple[int, ...] = ()

    @property
    def entries(self) -> int:
        return self.counts[0] if self.counts else 0

    @property
    def item(self) -> "Size":
        """Any key, value or element."""
        return Size(self.chars, self.counts[1:])

    @property
    def weight(self) -> int:
        """About the bytes of a deep copy. A part that is shared counts each time, since a comparison visits it so."""
        values = 1
        for count in reversed(self.counts):
            values = 1 + count * values
        return values * (_OVERHEAD + self.chars)

    def times(self, count: int) -> "Size":
        """A list or map of `count` such values."""
        return Size(self.chars, (count, *self.counts))


SCALAR = Size()


def largest(sizes: Iterable[Size]) -> Size:
    """A bound on whichever of the values turns up."""
    distinct = dict.fromkeys(sizes)
    levels = zip_longest(*(size.counts for size in distinct), fillvalue=0)
    return Size(max((size.chars for size in distinct), default=0), tuple(map(max, levels)))


_ANY_NUMBER = range(2**31)
# Crossing into Python takes as long as touching this many bytes.
_CALLBACK = 2000
# The longest text of a quantity, of a number or time, and of one formatting clause such as %.1000f.
_QUANTITY_CHARS = 400
_SCALAR_CHARS = 48
_CLAUSE_CHARS = 1400
# The most bytes that quoting or formatting turns one byte into.
_ESCAPE_GROWTH = 6


class Function(NamedTuple):
    """`arities` counts a method's receiver. The bounds take the sizes of the arguments."""

    arities: Container[int]
    result: Callable[..., Size]
    work: Callable[..., int]


def _scalar(*args: Size) -> Size:
    return SCALAR


def _first(value: Size, *others: Size) -> Size:
    return value


def _item(container: Size, *others: Size) -> Size:
    return container.item


def _any_of(*args: Size) -> Size:
    return largest(args)


def _list(*items: Size) -> Size:
    return largest(items).times(len(items))


def _map(*keys_and_values: Size) -> Size:
    return largest(keys_and_values).times(len(keys_and_values) // 2)


def _sum(left: Size, right: Size) -> Size:
    # A size does not say whether it bounds a string or a list, so both may grow.
    chars = left.chars + right.chars
    if not (left.counts and right.counts):
        return Size(chars)
    return Size(chars, (left.entries + right.entries, *largest((left.item, right.item)).counts))


def _flattened(items: Size, depth: Size | None = None) -> Size:
    levels = 1 if depth is None else len(items.counts)
    elements = largest(Size(items.chars, items.counts[level + 1 :]) for level in range(levels + 1))
    return elements.times(prod(max(1, count) for count in items.counts[: levels + 1]))


def _text(value: Size, *others: Size) -> Size:
    return Size(value.chars + _SCALAR_CHARS)


def _quoted(value: Size) -> Size:
    return Size(_ESCAPE_GROWTH * value.chars + 2)


def _pieces(value: Size, *others: Size) -> Size:
    return Size(value.chars).times(value.chars + 1)


def _replaced(value: Size, old: Size, new: Size, *limit: Size) -> Size:
    return Size(value.chars + (value.chars + 1) * new.chars)


def _joined(items: Size, separator: Size = SCALAR) -> Size:
    return Size(items.entries * (items.chars + separator.chars))


def _formatted(template: Size, args: Size) -> Size:
    return Size(template.chars + args.entries * _CLAUSE_CHARS + _ESCAPE_GROWTH * args.weight)


def _query(url: Size) -> Size:
    return Size(url.chars, (url.chars // 2, url.chars // 2))


def _quantity(*args: Size) -> Size:
    return Size(_QUANTITY_CHARS)


def _shallow(*args: Size) -> int:
    return sum(arg.chars for arg in args)


def _deep(*args: Size) -> int:
    return sum(arg.weight for arg in args)


def _compare(left: Size, right: Size) -> int:
    return min(left.weight, right.weight)


def _search(value: Size, needle: Size, *others: Size) -> int:
    return (value.chars + 1) * (needle.chars + 1)


def _all_pairs(*lists: Size) -> int:
    return lists[0].entries * lists[-1].weight + lists[-1].entries * lists[0].weight


def _sorting(*lists: Size) -> int:
    return _deep(*lists) * (lists[0].entries.bit_length() + 1)


def _callback(*args: Size) -> int:
    return _CALLBACK + _shallow(*args)


def _address_callback(*args: Size) -> int:
    return 20 * _callback(*args)


def _callback_per_char(value: Size, *others: Size) -> int:
    return _CALLBACK * (value.chars + 1)


_TIME_PARTS = "FullYear Month Date DayOfMonth DayOfWeek DayOfYear Hours Minutes Seconds Milliseconds"
_ADDRESS_TESTS = ".isUnspecified .isLoopback .isLinkLocalMulticast .isLinkLocalUnicast .isGlobalUnicast"

_TABLE: list[tuple[str, Container[int], Callable[..., Size], Callable[..., int]]] = [
    # The language itself.
    ("!_ -_ @not_strictly_false size .size type", [1], _scalar, _shallow),
    (f"_&&_ _||_ _-_ _*_ _/_ _%_ _<_ _<=_ _>_ _>=_ {tree.HAS}", [2], _scalar, _shallow),
    (f"{tree.EQUALS} {tree.NOT_EQUALS}", [2], _scalar, _compare),
    (tree.IN, [2], _scalar, _deep),
    (tree.ADD, [2], _sum, _shallow),
    (tree.CONDITIONAL, [3], _any_of, _shallow),
    (f"{tree.SELECT} {tree.INDEX} {tree.OPTIONAL_SELECT} {tree.OPTIONAL_INDEX}", [2], _item, _shallow),
    # A literal pays for all that it holds, so that sharing cannot build a value too large to compare or print.
    (tree.LIST, _ANY_NUMBER, _list, _deep),
    (tree.MAP, _ANY_NUMBER, _map, _deep),
    ("bool int uint double duration timestamp", [1], _scalar, _shallow),
    ("dyn bytes", [1], _first, _shallow),
    ("string", [1], _text, _callback),
    # Time zones are left out: the library would open the file that the selector names.
    (" ".join(f".get{part}" for part in _TIME_PARTS.split()), [1], _scalar, _shallow),
    # Optionals.
    ("optional.none", [0], _scalar, _shallow),
    (".hasValue", [1], _scalar, _shallow),
    (f"optional.of optional.ofNonZeroValue .value {tree.IF_PRESENT}", [1], _first, _shallow),
    ("optional.unwrap .unwrapOpt", [1], _first, _deep),
    (".or .orValue", [2], _any_of, _shallow),
    (".first .last", [1], _item, _shallow),
    # Strings.
    (".startsWith .endsWith", [2], _scalar, _shallow),
    (".contains", [2], _scalar, _search),
    (".indexOf .lastIndexOf", [2, 3], _scalar, _search),
    (".lowerAscii .upperAscii .trim", [1], _first, _shallow),
    (".charAt", [2], _first, _shallow),
    (".substring", [2, 3], _first, _shallow),
    (".split", [2, 3], _pieces, _search),
    (".replace", [3, 4], _replaced, _search),
    (".join", [1, 2], _joined, _deep),
    (".format", [2], _formatted, _deep),
    ("strings.quote", [1], _quoted, _shallow),
    # Regular expressions, whose matching is metered as it runs.
    (tree.MATCHES, [2], _scalar, _callback),
    (".find", [2], _first, _callback),
    (".findAll", [2, 3], _pieces, _callback_per_char),
    # Lists and sets. The length of a range comes from its literal argument.
    ("lists.range", [1], _scalar, _shallow),
    (".reverse", [1], _first, _deep),
    (".slice", [3], _first, _deep),
    (".flatten", [1, 2], _flattened, _deep),
    (".distinct", [1], _first, _all_pairs),
    (".sort", [1], _first, _sorting),
    (".@sortByAssociatedKeys", [2], _first, _sorting),
    ("sets.contains sets.equivalent sets.intersects", [2], _scalar, _all_pairs),
    # Quantities and versions.
    ("quantity", [1], _quantity, _callback),
    (".add .sub", [2], _quantity, _callback),
    ("semver", [1, 2], _text, _callback),
    ("isSemver", [1, 2], _scalar, _callback),
    ("isQuantity sign .isInteger .asInteger .asApproximateFloat .major .minor .patch", [1], _scalar, _callback),
    (".compareTo .isLessThan .isGreaterThan", [2], _scalar, _callback),
    # Addresses.
    ("ip .ip cidr .masked", [1], _text, _address_callback),
    (f"isIP isCIDR ip.isCanonical .family .prefixLength {_ADDRESS_TESTS}", [1], _scalar, _address_callback),
    (".containsIP .containsCIDR", [2], _scalar, _address_callback),
    # URLs and formats.
    ("url .getScheme .getHost .getHostname .getPort", [1], _first, _address_callback),
    (".getEscapedPath", [1], _quoted, _address_callback),
    (".getQuery", [1], _query, _address_callback),
    ("isURL", [1], _scalar, _address_callback),
    (tree.FORMAT, [1], _first, _callback),
    (tree.FORMAT_PROBLEM, [2], _text, _address_callback),
    (f"{tree.FAIL} {tree.EMIT}", [1], _scalar, _callback),
]

FUNCTIONS = {name: Function(arities, result, work) for names, arities, result, work in _TABLE for name in names.split()}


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
