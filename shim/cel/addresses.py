"""Kubernetes' IP address and CIDR functions."""

from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface, ip_address, ip_interface
from typing import Any

from shim.cel.callbacks import MESSAGE, Callback, succeeds, text_of
from shim.cel.messages import CIDR, IP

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

CALLBACKS = [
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
