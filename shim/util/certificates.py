"""Making and checking X.509 certificates. It is slow to import."""

from collections.abc import Collection
from datetime import datetime
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID


def self_signed(
    key: ec.EllipticCurvePrivateKey,
    owner: str,
    hosts: Collection[str],
    start: datetime,
    end: datetime,
    *,
    client: bool = False,
) -> x509.Certificate:
    """A server's or a client's certificate that is its own CA, and can sign no other."""
    serial = x509.random_serial_number()
    usage = ExtendedKeyUsageOID.CLIENT_AUTH if client else ExtendedKeyUsageOID.SERVER_AUTH
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"{owner}-{serial:x}")])
    return (
        x509.CertificateBuilder(name, name, key.public_key(), serial, start, end)
        .add_extension(x509.SubjectAlternativeName(map(general_name, hosts)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
        .sign(key, hashes.SHA256())
    )


def general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def first_certificate(pem: bytes) -> x509.Certificate:
    """Raises ValueError, whose text is to follow a file's name."""
    try:
        return x509.load_pem_x509_certificates(pem)[0]
    except ValueError:
        raise ValueError("holds no certificate in PEM form") from None


def is_key_of(certificate: x509.Certificate, pem: bytes) -> bool:
    """Raises ValueError, whose text is to follow a file's name."""
    try:
        return load_pem_private_key(pem, password=None).public_key() == certificate.public_key()
    except TypeError:
        raise ValueError("is encrypted; give the key without a passphrase") from None
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError("holds no private key in PEM form") from None
