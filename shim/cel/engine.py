"""Compiles and runs expressions with the CEL library. Importing this module loads the library."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple, NoReturn

from cel_expr_python import cel
from google.protobuf.message import DecodeError

from shim.cel import codec, tree
from shim.cel.callbacks import (
    ADDRESS_CALLBACKS,
    MESSAGE,
    QUANTITY_CALLBACKS,
    Callback,
    Patterns,
    quantity_message,
    semver_message,
    text_of,
    without_nul,
)
from shim.cel.cost import MAX_ITERATIONS, SCALAR, Size, check_cost, largest
from shim.cel.formats import FORMAT_CALLBACKS
from shim.cel.messages import POOL, Semver
from shim.cel.reads import ATTRIBUTES, CAPACITY, resolve_device
from shim.cel.rewrite import Rewriter
from shim.cel.values import AttributeValue, DeviceView, Scalar, SelectorError, Version

_EXTENSIONS = ("bindings", "optional", "strings", "sets", "lists", "two-var-comprehensions")
_TOO_DEEP = "the selector is nested too deeply: the limit is 32 levels, and fewer where macros nest"
_STATUS_NOISE = re.compile(r"^(?:[A-Z_]+: )+|<input>:| \[[A-Z_]+\]$")
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"')
_NO_OVERLOAD = re.compile(r"No matching overloads found(?: : )?(.*)")


class Result(NamedTuple):
    value: AttributeValue
    error: str
    cost: int


class Program:
    """A compiled expression. Raises SelectorError if it is malformed, unsupported or too costly for any device."""

    def __init__(self, expression: str, is_selector: bool) -> None:
        self.is_selector = is_selector
        rewritten, self.reads = resolve_device(_REWRITER.rewrite(_parse(expression), is_selector))
        self._check_cost = lru_cache(maxsize=64)(partial(check_cost, rewritten))
        self._check_cost(SCALAR)
        try:
            self._compiled = _ENVIRONMENT.deserialize(codec.encode(rewritten))
        except RuntimeError:
            raise SelectorError(_TOO_DEEP) from None

    def evaluate(self, device: DeviceView) -> Result:
        try:
            value = device_input(device)
            cost = self._check_cost(measure(value))
        except (SelectorError, ValueError) as error:
            return Result(False, str(error), 0)
        _PATTERNS.reset()
        _EMITTED.clear()
        try:
            # An error usually comes back as its text, and is sometimes raised.
            outcome = self._compiled.eval(data={tree.DEVICE: value}).value()
        except Exception as error:
            outcome = str(error)
        cost += _PATTERNS.work
        if not isinstance(outcome, bool):
            return Result(False, self._explain(_first_line(outcome), value) or "the evaluation failed", cost)
        if len({type(item) for item in _EMITTED}) > 1:
            return Result(False, "the result is a list of mixed types", cost)
        return Result(outcome if self.is_selector else tuple(_EMITTED), "", cost)

    def _explain(self, error: str, device: dict[str, Any]) -> str:
        if missing := _MISSING_KEY.fullmatch(error):
            return self._explain_missing(missing[1], device)
        if mismatch := _NO_OVERLOAD.fullmatch(error):
            if mismatch[1].startswith(tree.EMIT):
                return "the result is not an int, bool, string or version, or a list of one of these"
            return f"a value has the wrong type for {mismatch[1].lstrip('@') or 'an operator'}"
        if error == "Iteration budget exceeded":
            return f"the selector's loops pass the limit of {MAX_ITERATIONS:,} iterations"
        return error

    def _explain_missing(self, key: str, device: dict[str, Any]) -> str:
        sections = (("attribute", ATTRIBUTES, self.reads.attributes), ("capacity", CAPACITY, self.reads.capacity))
        for noun, section, names in sections:
            for qualified in names:
                domain, _, name = qualified.partition("/")
                if name == key and name not in device[section].get(domain, ()):
                    return f"the device has no {noun} {qualified}"
        return f"no such key {key!r}"


def _parse(expression: str) -> tree.Node:
    try:
        # The library's checker refuses valid selectors, such as 1 < 1.5.
        return codec.decode(_ENVIRONMENT.compile(expression, disable_check=True).serialize())
    except DecodeError:
        raise SelectorError(_TOO_DEEP) from None
    except RuntimeError as error:
        cause = _first_line(str(error))
        raise SelectorError(_TOO_DEEP if cause.startswith("Expression recursion limit") else cause) from None


def _first_line(status: str) -> str:
    return _STATUS_NOISE.sub("", status.partition("\n")[0])


def _fail(message: str) -> NoReturn:
    raise ValueError(message)


def _emit(value: Any) -> bool:
    _EMITTED.append(value if isinstance(value, int | str) else Version(text_of(value, Semver)))
    return True


def _declarations(callbacks: Iterable[Callback]) -> list[Any]:
    overloads: dict[str, list[Any]] = {}
    for name, parameters, result, run in callbacks:
        overload = cel.Overload(
            f"{name}({','.join(parameters)})",
            _type(result),
            [_type(parameter) for parameter in parameters],
            is_member=name.startswith("."),
            impl=run,
        )
        overloads.setdefault(name.removeprefix("."), []).append(overload)
    return [cel.FunctionDecl(name, forms) for name, forms in overloads.items()]


def _type(name: str) -> Any:
    if name == "list<string>":
        return cel.Type.List(cel.Type.STRING)
    if name == "map<string, list<string>>":
        return cel.Type.Map(cel.Type.STRING, _type("list<string>"))
    return cel.Type(name) if "." in name else getattr(cel.Type, name.upper())


def _environment(patterns: Patterns) -> Any:
    fail = Callback(tree.FAIL, ("string",), "bool", _fail)
    emits = [Callback(tree.EMIT, (kind,), "bool", _emit) for kind in ("int", "bool", "string", MESSAGE)]
    callbacks = (*QUANTITY_CALLBACKS, *ADDRESS_CALLBACKS, *FORMAT_CALLBACKS, *patterns.callbacks(), *emits, fail)
    return cel.NewEnv(
        descriptor_pool=POOL,
        config=cel.NewEnvConfigFromYaml("extensions:" + "".join(f"\n- name: {name}" for name in _EXTENSIONS)),
        variables={tree.DEVICE: cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[cel.CelExtension("kubernetes", _declarations(callbacks))],
    )


_EMITTED: list[Scalar] = []  # by the evaluation that is under way
_PATTERNS = Patterns()
_ENVIRONMENT = _environment(_PATTERNS)
_REWRITER = Rewriter(_parse)


def device_input(device: DeviceView) -> dict[str, Any]:
    spellings = device.not_spelled_whole
    capacity = {name: quantity_message(amount, name not in spellings) for name, amount in device.capacity.items()}
    return {
        "driver": device.driver,
        "allowMultipleAllocations": device.allow_multiple_allocations,
        ATTRIBUTES: _by_domain({name: _attribute(value) for name, value in device.attributes.items()}, device.driver),
        CAPACITY: _by_domain(capacity, device.driver),
    }


def measure(value: Any) -> Size:
    match value:
        case int():
            return SCALAR
        case str():
            return Size(len(value.encode(errors="replace")))
        case list():
            return largest(map(measure, value)).times(len(value))
        case dict():
            return largest(map(measure, (*value, *value.values()))).times(len(value))
    return Size(len(value.text))


def _by_domain(values: Mapping[str, object], driver: str) -> dict[str, Any]:
    domains: dict[str, dict[str, object]] = {}
    for qualified, value in values.items():
        domain, name = qualified.split("/", 1) if "/" in qualified else (driver, qualified)
        # Should a device spell one name both ways, the qualified spelling wins.
        if name == qualified and f"{driver}/{name}" in values:
            continue
        domains.setdefault(domain, {})[name] = value
    return domains


def _attribute(value: AttributeValue) -> object:
    if isinstance(value, tuple):
        return list(map(_attribute, value))
    if isinstance(value, str):
        return without_nul(value)
    return semver_message(value) if isinstance(value, Version) else value
