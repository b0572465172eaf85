"""Follows the `device` variable through an expression, to learn what is read and to give unknown domains a default."""

from collections.abc import Mapping
from dataclasses import dataclass

from shim.cel import tree
from shim.cel.errors import SelectorError
from shim.cel.tree import Bind, Call, Constant, Loop, Name, Node, call, text

ATTRIBUTES = "attributes"
CAPACITY = "capacity"
_SCALAR_FIELDS = ("driver", "allowMultipleAllocations")
_TYPE_NAMES = "bool bytes double google int list map null_type optional_type string type uint".split()  # noqa: SIM905
_LOOKUPS = (tree.SELECT, tree.INDEX, tree.OPTIONAL_SELECT, tree.OPTIONAL_INDEX, tree.HAS)

# The keys that lead from `device` to a value: at most a field, a domain and a name.
_Path = tuple[str, ...]
# The variables in scope, each with its path if it is an alias for a part of the device.
_Scope = Mapping[str, _Path | None]


@dataclass(frozen=True)
class Reads:
    """The attributes and capacities that an expression names, as domain/name."""

    attributes: tuple[str, ...]
    capacity: tuple[str, ...]
    # Whether it is proven to read no others.
    complete: bool


def resolve_device(node: Node) -> tuple[Node, Reads]:
    """The expression with Kubernetes' rules for `device` spelled out, and what it reads."""
    resolver = _Resolver()
    resolved = resolver.value(node, {**dict.fromkeys(_TYPE_NAMES), tree.DEVICE: ()})
    return resolved, Reads(tuple(resolver.names[ATTRIBUTES]), tuple(resolver.names[CAPACITY]), resolver.complete)


class _Resolver:
    def __init__(self) -> None:
        self.names: dict[str, dict[str, None]] = {ATTRIBUTES: {}, CAPACITY: {}}
        self.complete = True

    def value(self, node: Node, scope: _Scope) -> Node:
        """For a node whose value goes where we cannot follow it."""
        resolved, path = self._follow(node, scope)
        if path is not None and len(path) < 3:
            self.complete = False
        return resolved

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
        return tree.map_children(node, lambda child: self.value(child, scope)), None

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
        elif path is not None and len(path) < 2:
            self.complete = False
        return container

    def _descend(self, path: _Path, key: str) -> _Path:
        if len(path) == 2:
            section, domain = path
            self.names[section][f"{domain}/{key}"] = None
        return (*path, key)

    def _equals_constant(self, left: Node, right: Constant, scope: _Scope) -> Node:
        """Comparing a version or quantity with a literal is an error in Kubernetes; the library would say false."""
        left, path = self._follow(left, scope)
        if path is None or len(path) < 3:
            self.complete &= path is None
            return call(tree.EQUALS, left, right)
        section, domain, name = path
        kind, maker = ("Semver", "semver") if section == ATTRIBUTES else ("Quantity", "quantity")
        value = Name("@value")
        mistaken = call(tree.EQUALS, call("type", value), Name(f"kubernetes.{kind}"))
        failure = call(tree.FAIL, text(f"{domain}/{name} is a {maker}: compare it with {maker}('...')"))
        return Bind(value.name, left, call(tree.CONDITIONAL, mistaken, failure, call(tree.EQUALS, value, right)))


def _domain_lookup(function: str, domains: Node, key: Node) -> Node:
    """Every domain can be looked up, and an unknown one is an empty map."""
    if function == tree.HAS:
        return tree.TRUE
    names = call(".orValue", call(tree.OPTIONAL_INDEX, domains, key), call(tree.MAP))
    return call("optional.of", names) if function in (tree.OPTIONAL_SELECT, tree.OPTIONAL_INDEX) else names
