"""Follows the `device` variable through an expression, to learn what is read and to give unknown domains a default."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shim.cel import tree
from shim.cel.tree import Bind, Call, Constant, Loop, Name, Node, call, text
from shim.cel.values import SelectorError

ATTRIBUTES = "attributes"
CAPACITY = "capacity"
_SCALAR_FIELDS = ("driver", "allowMultipleAllocations")
_TYPE_NAMES = "bool bytes double google int list map null_type optional_type string type uint".split()  # noqa: SIM905
_LOOKUPS = (tree.SELECT, tree.INDEX, tree.OPTIONAL_SELECT, tree.OPTIONAL_INDEX, tree.HAS)
_OWN_TYPES = ("Semver", "Quantity", "IP", "CIDR", "URL")
_MAY_GIVE_OWN_TYPE = (
    *(tree.SELECT, tree.INDEX, tree.CONDITIONAL, ".value", ".orValue"),
    *("semver", "quantity", ".add", ".sub", "ip", ".ip", "cidr", ".masked", "url"),
)

# The keys that lead from `device` to a value: at most a field, a domain and a name.
_Path = tuple[str, ...]
# The variables in scope, each with its path if it is an alias for a part of the device.
_Scope = Mapping[str, _Path | None]


@dataclass(frozen=True)
class Reads:
    """The attributes and capacities that an expression names, as domain/name."""

    # Each with the string literals that it is compared with, or with None if anything else is done with its value.
    attributes: Mapping[str, tuple[str, ...] | None]
    capacity: tuple[str, ...]
    # Whether it is proven to read no others.
    complete: bool


def resolve_device(node: Node) -> tuple[Node, Reads]:
    """The expression with Kubernetes' rules for `device` spelled out, and what it reads."""
    resolver = _Resolver()
    resolved = resolver.value(node, {**dict.fromkeys(_TYPE_NAMES), tree.DEVICE: ()})
    return resolved, Reads(resolver.names[ATTRIBUTES], tuple(resolver.names[CAPACITY]), resolver.complete)


class _Resolver:
    def __init__(self) -> None:
        self.names: dict[str, dict[str, tuple[str, ...] | None]] = {ATTRIBUTES: {}, CAPACITY: {}}
        self.complete = True

    def value(self, node: Node, scope: _Scope) -> Node:
        """For a node whose value goes where we cannot follow it."""
        resolved, path = self._follow(node, scope)
        self._use(path, None)
        return resolved

    def _use(self, path: _Path | None, literals: Sequence[Node] | None) -> None:
        """The value at the path is compared with these literals, or else used in some other way."""
        if path is not None and len(path) < 3:
            self.complete = False
        elif path is not None:
            names, name = self.names[path[0]], f"{path[1]}/{path[2]}"
            strings = [each.value for each in literals or () if isinstance(each, Constant)]
            known = None if literals is None else names[name]
            names[name] = None if known is None else (*known, *[each for each in strings if isinstance(each, str)])

    def _follow(self, node: Node, scope: _Scope) -> tuple[Node, _Path | None]:
        match node:
            case Name(name):
                if name not in scope:
                    raise SelectorError(f"unknown name {name!r}: a selector starts from 'device'")
                return node, scope[name]
            case Bind(name, value, body):
                value, alias = self._follow(value, scope)
                body, path = self._follow(body, {**scope, name: alias})
                return Bind(name, value, body), path
            case Loop():
                return self._loop(node, scope), None
            case Call("dyn", (operand,)):
                return self._follow(operand, scope)
            case Call(function, (operand, key)) if function in _LOOKUPS:
                return self._lookup(function, operand, self.value(key, scope), scope)
            case Call(tree.IN, (Constant(value=str(name)) as key, container)):
                return call(tree.IN, key, self._searched(container, name, scope)), None
            case Call(tree.EQUALS, (left, Constant(kind) as right)) if kind != "null":
                return self._equals_constant(left, right, scope), None
            case Call(tree.EQUALS | tree.NOT_EQUALS as function, (Constant("string") as left, right)):
                return call(function, left, self._compared(right, (left,), scope)), None
            case Call(tree.EQUALS, (left, right)):
                return _equals(self.value(left, scope), self.value(right, scope)), None
            case Call(tree.NOT_EQUALS, (left, Constant() as right)):
                return call(tree.NOT_EQUALS, self._compared(left, (right,), scope), right), None
            case Call(tree.IN, (item, Call(tree.LIST, items))) if all(isinstance(each, Constant) for each in items):
                return call(tree.IN, self._compared(item, items, scope), Call(tree.LIST, items)), None
            case Call(".orValue", (operand, Constant("string") as default)):
                operand, path = self._follow(operand, scope)
                if path is None or len(path) < 3:
                    self._use(path, None)
                    path = None
                return call(".orValue", operand, default), path
        return tree.map_children(node, lambda child: self.value(child, scope)), None

    def _compared(self, node: Node, literals: Sequence[Node], scope: _Scope) -> Node:
        resolved, path = self._follow(node, scope)
        self._use(path, literals)
        return resolved

    def _loop(self, node: Loop, scope: _Scope) -> Node:
        after: _Scope = {**scope, tree.ACCUMULATOR: None}
        inside: _Scope = {**after, **dict.fromkeys(node.variables)}
        return Loop(
            node.variables,
            self.value(node.source, scope),
            self.value(node.initial, scope),
            self.value(node.condition, inside),
            self.value(node.step, inside),
            self.value(node.result, after),
        )

    def _lookup(self, function: str, operand: Node, key: Node, scope: _Scope) -> tuple[Node, _Path | None]:
        operand, path = self._follow(operand, scope)
        if path is None or len(path) == 3:
            self._use(path, None)
            return call(function, operand, key), None
        lookup = _domain_lookup(function, operand, key) if len(path) == 1 else call(function, operand, key)
        match key:
            case Constant(value=str(name)) if path:
                path = self._descend(path, name)
            case Constant(value=str(name)) if name in _SCALAR_FIELDS:
                path = None
            case Constant(value=str(name)) if name not in self.names:
                fields = ", ".join((*self.names, *_SCALAR_FIELDS))
                raise SelectorError(f"'device' has no field {name!r}, only {fields}")
            case Constant(value=str(name)) if function in (tree.SELECT, tree.INDEX):
                path = (name,)
            case _:
                self.complete, path = False, None
        return lookup, None if function == tree.HAS else path

    def _searched(self, container: Node, name: str, scope: _Scope) -> Node:
        container, path = self._follow(container, scope)
        if path is not None and len(path) == 2:
            self._descend(path, name)
        else:
            self._use(path, None)
        return container

    def _descend(self, path: _Path, key: str) -> _Path:
        if len(path) == 2:
            section, domain = path
            self.names[section].setdefault(f"{domain}/{key}", ())
        return (*path, key)

    def _equals_constant(self, left: Node, right: Constant, scope: _Scope) -> Node:
        """Comparing a version or quantity with a literal is an error in Kubernetes; the library would say false."""
        left, path = self._follow(left, scope)
        self._use(path, (right,))
        if path is None or len(path) < 3:
            return _equals(left, right)
        section, domain, name = path
        kind, maker = ("Semver", "semver") if section == ATTRIBUTES else ("Quantity", "quantity")
        value = Name("@value")
        mistaken = call(tree.EQUALS, call("type", value), Name(f"kubernetes.{kind}"))
        failure = call(tree.FAIL, text(f"{domain}/{name} is a {maker}: compare it with {maker}('...')"))
        return Bind(value.name, left, call(tree.CONDITIONAL, mistaken, failure, call(tree.EQUALS, value, right)))


def _equals(left: Node, right: Node) -> Node:
    """Kubernetes' own types fail when they are on the left of anything but their like or null."""
    is_plain = left.function not in _MAY_GIVE_OWN_TYPE if isinstance(left, Call) else isinstance(left, Constant | Loop)
    if is_plain or left == Name(tree.ACCUMULATOR):
        return call(tree.EQUALS, left, right)
    first, second = Name("@left"), Name("@right")
    is_own = call(tree.IN, call("type", first), call(tree.LIST, *(Name(f"kubernetes.{each}") for each in _OWN_TYPES)))
    fits = call(tree.IN, call("type", second), call(tree.LIST, call("type", first), Name("null_type")))
    failure = call(tree.FAIL, text("== has a version, quantity or address on its left, and another type on its right"))
    mistaken = call("_&&_", call("!_", fits), is_own)
    checked = call(tree.CONDITIONAL, mistaken, failure, call(tree.EQUALS, first, second))
    return Bind(first.name, left, Bind(second.name, right, checked))


def _domain_lookup(function: str, domains: Node, key: Node) -> Node:
    """Every domain can be looked up, and an unknown one is an empty map."""
    if function == tree.HAS:
        return tree.TRUE
    names = call(".orValue", call(tree.OPTIONAL_INDEX, domains, key), call(tree.MAP))
    return call("optional.of", names) if function in (tree.OPTIONAL_SELECT, tree.OPTIONAL_INDEX) else names
