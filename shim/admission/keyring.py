"""The webhook's self-signed certificates: when one is issued, which is served, and how they are stored."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from shim.util.certificates import general_name, is_key_of, self_signed
from shim.util.errors import UserError

FORMAT_VERSION = 1
LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=120)
# A new certificate is only trusted at first, until every API server has surely heard of it.
SETTLING = timedelta(hours=1)
CLOCK_SKEW = timedelta(hours=1)
MAX_KEPT = 4


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    key: bytes = field(repr=False)

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    def covers(self, hosts: Collection[str]) -> bool:
        named = [
            name
            for extension in self.certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
        ]
        return all(general_name(host) in named for host in hosts)


Keyring = Sequence[KeyPair]  # oldest first


def issue(hosts: Collection[str], now: datetime) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = self_signed(key, "ykshim-admission", hosts, now - CLOCK_SKEW, now + LIFETIME)
    return KeyPair(certificate, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def renewed(ring: Keyring, hosts: Collection[str], now: datetime) -> Keyring:
    """Without the expired, and with a new certificate if none will serve these hosts for long."""
    kept = [pair for pair in ring if now < pair.certificate.not_valid_after_utc]
    if any(pair.covers(hosts) and now + RENEW_BEFORE < pair.certificate.not_valid_after_utc for pair in kept):
        return kept
    return [*kept, issue(hosts, now)][-MAX_KEPT:]


def to_serve(ring: Keyring, hosts: Collection[str], now: datetime) -> KeyPair:
    fitting = [pair for pair in ring if pair.covers(hosts)]
    settled = [pair for pair in fitting if pair.certificate.not_valid_before_utc + CLOCK_SKEW + SETTLING <= now]
    return settled[-1] if settled else fitting[0]


def bundle(ring: Keyring) -> bytes:
    return b"".join(pair.pem for pair in ring)


class _StoredPair(msgspec.Struct):
    certificate: str
    key: str


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    pairs: list[_StoredPair]


def encode(ring: Keyring) -> bytes:
    pairs = [_StoredPair(pair.pem.decode(), pair.key.decode()) for pair in ring]
    return msgspec.json.encode(_Stored(FORMAT_VERSION, pairs))


def decode(stored: bytes) -> Keyring:
    """What is damaged counts as empty, to be replaced. Another release's format is left alone: raises UserError."""
    try:
        if (version := msgspec.json.decode(stored, type=_Versioned).version) == FORMAT_VERSION:
            return [_load(pair) for pair in msgspec.json.decode(stored, type=_Stored).pairs]
    except (ValueError, RecursionError):
        return []
    raise UserError(f"the stored certificates have format version {version}; this ykshim reads {FORMAT_VERSION}")


def _load(stored: _StoredPair) -> KeyPair:
    pair = KeyPair(x509.load_pem_x509_certificate(stored.certificate.encode()), stored.key.encode())
    if not is_key_of(pair.certificate, pair.key):
        raise ValueError("the key is not the certificate's")
    return pair
