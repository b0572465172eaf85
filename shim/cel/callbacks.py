"""Kubernetes' functions that the CEL library lacks: quantities, versions, IP addresses and regular expressions."""

import math
import re
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface, ip_address, ip_interface
from typing import Any, NamedTuple

from shim.cel import tree
from shim.cel.messages import CIDR, IP, Quantity, Semver
from shim.cel.values import Version, normalize
from shim.model.quantity import INT64_MAX, NANO, is_spelled_whole, nanos
from shim.util.regex import compile_regex

# The library dispatches on "a message", whatever its type, so a function that takes one checks it with `text_of`.
MESSAGE = "kubernetes.Quantity"


class Callback(NamedTuple):
    """Parameters are scalars or messages, never dyn, lists or maps: converting an optional crashes the library."""

    name: str
    parameters: tuple[str, ...]
    result: str
    run: Callable[..., object]


def text_of(value: Any, kind: Any) -> str:
    if not isinstance(value, kind):
        raise TypeError(f"expected a {kind.DESCRIPTOR.name}, not a {value.DESCRIPTOR.name}")
    text: str = value.text
    return text


def without_nul(text: str) -> str:
    """For a string that goes to the library, which would silently cut it short there."""
    if "\0" in text:
        raise ValueError("strings that hold a NUL character are not supported")
    return text


def succeeds(parse: Callable[..., object]) -> Callable[..., bool]:
    def attempt(*args: object) -> bool:
        try:
            parse(*args)
        except ValueError:
            return False
        return True

    return attempt


def quantity_message(amount_nanos: int, spelled_whole: bool = True) -> Any:
    return Quantity(text=str(amount_nanos), spelling=0.0 if spelled_whole else -0.0)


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


def _parse_quantity(text: str) -> Any:
    return quantity_message(nanos(text), is_spelled_whole(text))


def _is_integer(quantity: Any) -> bool:
    return -INT64_MAX - 1 <= _amount(quantity) // NANO <= INT64_MAX and math.copysign(1, quantity.spelling) > 0


def _as_integer(quantity: Any) -> int:
    if not _is_integer(quantity):
        raise ValueError("asInteger() needs a quantity for which isInteger() is true")
    return _amount(quantity) // NANO


def _add(left: Any, right: Any, times: int = 1) -> Any:
    """The sum is an integer to Kubernetes only if its terms are, zeros apart."""
    right = quantity_message(right * NANO) if isinstance(right, int) else right
    terms = [each for each in (left, right) if _amount(each)] or [left]
    return quantity_message(_amount(left) + times * _amount(right), all(map(_is_integer, terms)))


def _subtract(left: Any, right: Any) -> Any:
    return _add(left, right, -1)


_QUANTITY, _SEMVER = Quantity.DESCRIPTOR.full_name, Semver.DESCRIPTOR.full_name

QUANTITY_CALLBACKS = [
    Callback("quantity", ("string",), _QUANTITY, _parse_quantity),
    Callback("isQuantity", ("string",), "bool", succeeds(nanos)),
    Callback("sign", (MESSAGE,), "int", lambda quantity: _sign(_amount(quantity))),
    Callback(".isInteger", (MESSAGE,), "bool", _is_integer),
    Callback(".asInteger", (MESSAGE,), "int", _as_integer),
    Callback(".asApproximateFloat", (MESSAGE,), "double", lambda quantity: _amount(quantity) / NANO),
    Callback(".add", (MESSAGE, MESSAGE), _QUANTITY, _add),
    Callback(".add", (MESSAGE, "int"), _QUANTITY, _add),
    Callback(".sub", (MESSAGE, MESSAGE), _QUANTITY, _subtract),
    Callback(".sub", (MESSAGE, "int"), _QUANTITY, _subtract),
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


_Address = IPv4Address | IPv6Address
_Prefix = IPv4Interface | IPv6Interface

_BROADCAST = IPv4Address(2**32 - 1)


def _address(value: Any) -> _Address:
    address = ip_address(value if isinstance(value, str) else text_of(value, IP))
    if isinstance(address, IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise ValueError(f"{value!r} has a zone or maps an IPv4 address, which is not allowed")
    return address


def _prefix(value: Any) -> _Prefix:
    text = value if isinstance(value, str) else text_of(value, CIDR)
    address, _, length = text.partition("/")
    prefix = ip_interface(f"{_address(address)}/{length}")
    if length != str(prefix.network.prefixlen):
        raise ValueError(f"{text!r} does not end in a prefix length such as /24")
    return prefix


def _contains_prefix(outer: Any, inner: Any) -> bool:
    network, other = _prefix(outer).network, _prefix(inner).network
    return other.network_address in network and network.prefixlen <= other.prefixlen


def _is_link_local_multicast(value: Any) -> bool:
    packed = _address(value).packed
    return packed[:3] == b"\xe0\0\0" if len(packed) == 4 else packed[0] == 0xFF and packed[1] & 0x0F == 2


def _is_global_unicast(value: Any) -> bool:
    address = _address(value)
    special = address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    return not special and address != _BROADCAST


def _spell(value: Any) -> str:
    return text_of(value, CIDR if isinstance(value, CIDR) else IP)


_IP, _CIDR = IP.DESCRIPTOR.full_name, CIDR.DESCRIPTOR.full_name

ADDRESS_CALLBACKS = [
    Callback("ip", ("string",), _IP, lambda text: IP(text=str(_address(text)))),
    Callback("isIP", ("string",), "bool", succeeds(_address)),
    Callback("ip.isCanonical", ("string",), "bool", lambda text: str(_address(text)) == text),
    Callback(".family", (MESSAGE,), "int", lambda ip: _address(ip).version),
    Callback(".isUnspecified", (MESSAGE,), "bool", lambda ip: _address(ip).is_unspecified),
    Callback(".isLoopback", (MESSAGE,), "bool", lambda ip: _address(ip).is_loopback),
    Callback(".isLinkLocalUnicast", (MESSAGE,), "bool", lambda ip: _address(ip).is_link_local),
    Callback(".isLinkLocalMulticast", (MESSAGE,), "bool", _is_link_local_multicast),
    Callback(".isGlobalUnicast", (MESSAGE,), "bool", _is_global_unicast),
    Callback("cidr", ("string",), _CIDR, lambda text: CIDR(text=str(_prefix(text)))),
    Callback("isCIDR", ("string",), "bool", succeeds(_prefix)),
    Callback(".ip", (MESSAGE,), _IP, lambda cidr: IP(text=str(_prefix(cidr).ip))),
    Callback(".masked", (MESSAGE,), _CIDR, lambda cidr: CIDR(text=str(_prefix(cidr).network))),
    Callback(".prefixLength", (MESSAGE,), "int", lambda cidr: _prefix(cidr).network.prefixlen),
    Callback(".containsIP", (MESSAGE, MESSAGE), "bool", lambda cidr, ip: _address(ip) in _prefix(cidr).network),
    Callback(".containsIP", (MESSAGE, "string"), "bool", lambda cidr, ip: _address(ip) in _prefix(cidr).network),
    Callback(".containsCIDR", (MESSAGE, MESSAGE), "bool", _contains_prefix),
    Callback(".containsCIDR", (MESSAGE, "string"), "bool", _contains_prefix),
    Callback("string", (MESSAGE,), "string", _spell),
]


MAX_WORK = 10_000_000
_MAX_PROGRAM_BYTES = 1 << 20
# A unit of work is one instruction of a pattern run over one character.
_WORK_TO_PARSE_CHAR = 500
_WORK_TO_PARSE_CLASS = 100_000
_WORK_TO_COMPILE_INSTRUCTION = 100
# A named class, or a range that ends beyond ASCII: either can stand for thousands of letters to fold and sort.
_UNICODE_CLASS = re.compile(r"\\[pP]|-(?:\\x\{|[^\x00-\x7f])")


class Patterns:
    """Regular expressions, metered as they run because the text of a pattern says little about its cost."""

    def __init__(self) -> None:
        self._compiled: dict[str, Any] = {}
        self.work = 0

    def reset(self) -> None:
        self._compiled.clear()
        self.work = 0

    def callbacks(self) -> list[Callback]:
        return [
            Callback(tree.MATCHES, ("string", "string"), "bool", self._matches),
            Callback(".find", ("string", "string"), "string", self._find),
            Callback(".findAll", ("string", "string"), "list<string>", self._find_all),
            Callback(".findAll", ("string", "string", "int"), "list<string>", self._find_all),
        ]

    def _matches(self, text: str, pattern: str) -> bool:
        program = self._compile(pattern)
        self._charge(program.programsize * (len(text) + 1))
        return program.search(text) is not None

    def _find(self, text: str, pattern: str) -> str:
        return "".join(self._find_all(text, pattern, 1))

    def _find_all(self, text: str, pattern: str, limit: int = -1) -> list[str]:
        program = self._compile(pattern)
        matches = program.finditer(text)
        found: list[str] = []
        previous_end = -1
        while len(found) != limit:
            self._charge(program.programsize * (len(text) + 1))
            if (match := next(matches, None)) is None:
                break
            # Go, unlike Python, skips an empty match that touches the one before.
            if match.end() != previous_end:
                found.append(without_nul(match.group()))
            previous_end = match.end()
        return found

    def _compile(self, pattern: str) -> Any:
        if pattern not in self._compiled:
            classes = len(_UNICODE_CLASS.findall(pattern))
            self._charge(len(pattern) * _WORK_TO_PARSE_CHAR + classes * _WORK_TO_PARSE_CLASS)
            try:
                program = compile_regex(pattern, max_bytes=_MAX_PROGRAM_BYTES, captures=False)
            except ValueError as error:
                self._charge(MAX_WORK // 4)
                raise ValueError(f"invalid regular expression: {error}") from None
            self._charge(program.programsize * _WORK_TO_COMPILE_INSTRUCTION)
            self._compiled[pattern] = program
        return self._compiled[pattern]

    def _charge(self, work: int) -> None:
        self.work += work
        if self.work > MAX_WORK:
            raise ValueError(f"regular expressions cost more than the limit of {MAX_WORK:,}: use simpler ones")
