"""TLS for ykshim's own ports, from PEM files that may be rotated while it runs."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import grpc
import structlog

from shim.util.addresses import Address, is_loopback
from shim.util.errors import UserError
from shim.util.files import read_bounded
from shim.util.text import printable

log = structlog.get_logger()

MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class TlsFiles:
    cert: Path
    key: Path
    ca: Path | None = None
    """The CA certificates that verify the peer. A server without them asks clients for none."""


class Flags(NamedTuple):
    """What a command calls its TLS flags, for messages."""

    cert: str
    key: str
    ca: str
    insecure: str


SERVER_FLAGS = Flags("--tls-cert", "--tls-key", "--tls-ca", "--insecure")


@dataclass(frozen=True)
class _Pems:
    cert: bytes
    key: bytes = field(repr=False)
    ca: bytes | None


def tls_files(
    cert: Path | None, key: Path | None, ca: Path | None, *, mutual: bool, flags: Flags = SERVER_FLAGS
) -> TlsFiles | None:
    """None if no file is given."""
    if cert and key and (ca or not mutual):
        return TlsFiles(cert, key, ca)
    if cert or key or ca:
        needed = f"{flags.cert}, {flags.key} and {flags.ca}" if mutual else f"{flags.cert} and {flags.key}"
        raise UserError(f"TLS needs {needed} together")
    return None


def require_protection(address: Address, files: TlsFiles | None, insecure: bool, flags: Flags = SERVER_FLAGS) -> None:
    if files is None and not insecure and not is_loopback(address.host):
        raise UserError(
            f"{address} is not a loopback address, so it needs TLS ({flags.cert}, {flags.key}, {flags.ca}) "
            f"or an explicit {flags.insecure}"
        )


def grpc_server_credentials(files: TlsFiles) -> grpc.ServerCredentials:
    """Each new connection is served from the files as they are then."""
    rotation = Rotation(files)

    def configuration() -> grpc.ServerCertificateConfiguration:
        pems = rotation.current
        return grpc.ssl_server_certificate_configuration([(pems.key, pems.cert)], pems.ca)

    return grpc.dynamic_ssl_server_credentials(
        configuration(),
        lambda: configuration() if rotation.advance() else None,  # type: ignore[arg-type, return-value]
        require_client_authentication=files.ca is not None,
    )


def http_server_context(files: TlsFiles) -> ssl.SSLContext:
    """Each new connection is served from the files as they are then."""
    rotation = Rotation(files)
    listening = latest = _server_context(files)

    # OpenSSL calls this in every handshake, also when the client names no server.
    def choose_context(connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object) -> None:
        nonlocal latest
        try:
            if rotation.advance():
                latest = _server_context(files)
        except UserError as error:
            _keep_old(error)
        connection.context = latest

    listening.sni_callback = choose_context
    return listening


class Rotation:
    """The last usable contents of the files. Half-way through a rotation they do not fit together."""

    def __init__(self, files: TlsFiles) -> None:
        self._files = files
        self._complaint = ""
        self.current = _check(files, _read(files))

    def channel_credentials(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.current.ca, self.current.key, self.current.cert)

    def advance(self) -> bool:
        try:
            pems = _read(self._files)
            if pems == self.current:
                return False
            self.current, self._complaint = _check(self._files, pems), ""
        except UserError as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                _keep_old(error)
            return False
        log.info("loaded new TLS files", cert=str(self._files.cert))
        return True


def _keep_old(error: UserError) -> None:
    log.warning("keeping the old TLS files", cause=str(error))


def _server_context(files: TlsFiles) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # A resumed session would outlive the removal of its CA certificate.
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    try:
        context.load_cert_chain(files.cert, files.key, password="")
        if files.ca:
            context.load_verify_locations(files.ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise _bad(files.cert, f"cannot be used: {error}") from None
    return context


def _read(files: TlsFiles) -> _Pems:
    read = partial(read_bounded, limit=MAX_FILE_BYTES)
    return _Pems(read(files.cert), read(files.key), read(files.ca) if files.ca else None)


def _check(files: TlsFiles, pems: _Pems) -> _Pems:
    """gRPC would only say that it cannot listen, or that a handshake failed."""
    from shim.util.certificates import first_certificate, is_key_of  # only those who use TLS wait for this import

    with _blaming(files.cert):
        certificate = first_certificate(pems.cert)
    with _blaming(files.key):
        if not is_key_of(certificate, pems.key):
            raise ValueError(f"is not the key of the first certificate in {files.cert}")
    if files.ca and pems.ca is not None:
        with _blaming(files.ca):
            first_certificate(pems.ca)
    return pems


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise _bad(path, str(error)) from None


def _bad(path: Path, problem: str) -> UserError:
    return UserError(printable(f"{path} {problem}"))
