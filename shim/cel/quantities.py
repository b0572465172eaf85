"""Kubernetes' quantity and semver functions, which share their comparisons."""

from typing import Any

from shim.cel.callbacks import MESSAGE, Callback, succeeds, text_of
from shim.cel.messages import Quantity, Semver
from shim.cel.version import Version, normalize
from shim.model.quantity import INT64_MAX, NANO, nanos


def quantity_message(amount_nanos: int) -> Any:
    return Quantity(text=str(amount_nanos))


def semver_message(version: Version) -> Any:
    return Semver(text=version.text.partition("+")[0])


def _amount(quantity: Any) -> int:
    return int(text_of(quantity, Quantity))


def _version(semver: Any) -> Version:
    return Version(text_of(semver, Semver))


def _parse_semver(text: str, loose: bool = False) -> Any:
    return semver_message(Version(normalize(text) if loose else text))


def _compare(left: Any, right: Any) -> int:
    if isinstance(left, Semver):
        first, second = _version(left), _version(right)
        return (first > second) - (first < second)
    return _sign(_amount(left) - _amount(right))


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)


def _as_integer(quantity: Any) -> int:
    units, rest = divmod(_amount(quantity), NANO)
    if rest or not -INT64_MAX - 1 <= units <= INT64_MAX:
        raise ValueError("asInteger() needs a whole quantity that fits an int")
    return units


_QUANTITY, _SEMVER = Quantity.DESCRIPTOR.full_name, Semver.DESCRIPTOR.full_name

CALLBACKS = [
    Callback("quantity", ("string",), _QUANTITY, lambda text: quantity_message(nanos(text))),
    Callback("isQuantity", ("string",), "bool", succeeds(nanos)),
    Callback("sign", (MESSAGE,), "int", lambda quantity: _sign(_amount(quantity))),
    Callback(".isInteger", (MESSAGE,), "bool", succeeds(_as_integer)),
    Callback(".asInteger", (MESSAGE,), "int", _as_integer),
    Callback(".asApproximateFloat", (MESSAGE,), "double", lambda quantity: _amount(quantity) / NANO),
    Callback(".add", (MESSAGE, MESSAGE), _QUANTITY, lambda a, b: quantity_message(_amount(a) + _amount(b))),
    Callback(".add", (MESSAGE, "int"), _QUANTITY, lambda a, units: quantity_message(_amount(a) + units * NANO)),
    Callback(".sub", (MESSAGE, MESSAGE), _QUANTITY, lambda a, b: quantity_message(_amount(a) - _amount(b))),
    Callback(".sub", (MESSAGE, "int"), _QUANTITY, lambda a, units: quantity_message(_amount(a) - units * NANO)),
    Callback("semver", ("string",), _SEMVER, _parse_semver),
    Callback("semver", ("string", "bool"), _SEMVER, _parse_semver),
    Callback("isSemver", ("string",), "bool", succeeds(_parse_semver)),
    Callback("isSemver", ("string", "bool"), "bool", succeeds(_parse_semver)),
    Callback(".major", (MESSAGE,), "int", lambda semver: _version(semver).major),
    Callback(".minor", (MESSAGE,), "int", lambda semver: _version(semver).minor),
    Callback(".patch", (MESSAGE,), "int", lambda semver: _version(semver).patch),
    Callback(".compareTo", (MESSAGE, MESSAGE), "int", _compare),
    Callback(".isLessThan", (MESSAGE, MESSAGE), "bool", lambda a, b: _compare(a, b) < 0),
    Callback(".isGreaterThan", (MESSAGE, MESSAGE), "bool", lambda a, b: _compare(a, b) > 0),
]
