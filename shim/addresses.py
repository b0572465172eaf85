"""HOST:PORT, as flags take it."""

from dataclasses import dataclass

from shim.model.text import natural_number

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """With no host, it is loopback. Raises ValueError."""
    host, colon, port_text = text.rpartition(":")
    port = natural_number(port_text)
    bracketed = host.startswith("[") and host.endswith("]")
    if not colon or port is None or port > 65535 or "/" in host or (":" in host and not bracketed):
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9080 or [::1]:9080")
    return Address((host[1:-1] if bracketed else host) or LOOPBACK, port)
