"""HOST:PORT, as flags take it."""

import ipaddress
import re
from dataclasses import dataclass

LOOPBACK = "127.0.0.1"

_LABEL = r"[\w-]{1,63}"
_ADDRESS = re.compile(
    rf"(?:\[(?P<ipv6>[\w:.]+(?:%[\w-]{{1,15}}(?:\.[0-9]{{1,4}})?)?)\]|(?P<name>(?:{_LABEL}\.)*(?:{_LABEL})?)):(?P<port>[0-9]{{1,5}})",
    re.ASCII,
)


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """With no host, it is loopback. Raises ValueError."""
    parts = _ADDRESS.fullmatch(text)
    if parts is None or int(parts["port"]) > 65535 or (parts["ipv6"] and not _is_ipv6(parts["ipv6"])):
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9080 or [::1]:9080")
    return Address(parts["ipv6"] or parts["name"] or LOOPBACK, int(parts["port"]))


def _is_ipv6(text: str) -> bool:
    try:
        return ipaddress.ip_address(text).version == 6
    except ValueError:
        return False


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
