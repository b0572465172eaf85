"""How the ports are reached and protected, and which settings are refused."""

from contextlib import suppress
from dataclasses import dataclass

import structlog
from yarl import URL

from shim.util.addresses import Address, is_loopback, parse_address
from shim.util.errors import UserError
from shim.util.text import shorten
from shim.util.tls import TlsFiles

log = structlog.get_logger()


@dataclass(frozen=True)
class Visibility:
    """The port of the aggregated API."""

    address: Address
    tls: TlsFiles
    service: str = ""  # that leads to this port; if it is given, the replicas keep the APIService themselves


@dataclass(frozen=True)
class Exposure:
    tls: TlsFiles | None = None
    needs_token: bool = False
    origins: frozenset[str] = frozenset()  # of the web pages that may call it
    visibility: Visibility | None = None
    advertised_host: str = ""  # where other replicas find a port that listens on every address

    def check(self, address: Address) -> None:
        if is_loopback(address.host):
            return
        if self.needs_token and not self.tls:
            raise UserError(f"tokens would reach {address} in plain text: --auth needs --tls-cert and --tls-key there")
        if not self.needs_token:
            log.warning(
                "anyone who can reach the HTTP port can read the scheduler's state; see --auth and --tls-cert",
                address=str(address),
            )


OPEN = Exposure()


def parse_origin(text: str) -> str:
    """Spelt as a browser sends it."""
    with suppress(ValueError):
        url = URL(text)
        host = url.host_subcomponent or ""
        if url.scheme in ("http", "https") and host and url.raw_path_qs == "/":
            parse_address(f"{host}:{url.port}")
            return str(url.origin())
    raise UserError(f"--allow-origin takes an origin such as https://ui.example.com, not {shorten(text, 100)!r}")
