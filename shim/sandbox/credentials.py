"""The keys, certificate, admin token and kubeconfig files of one sandbox."""

import secrets
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from shim.util.addresses import LOOPBACK
from shim.util.certificates import self_signed

_NAME = "ykshim-sandbox"


class Credentials:
    """Fresh secrets, written into a folder that only its owner can read."""

    def __init__(self, folder: Path) -> None:
        self.admin_token = secrets.token_urlsafe()
        self.token_file = folder / "tokens.csv"
        self.certificate = folder / "server.crt"
        self.server_key = folder / "server.key"
        self.service_account_key = folder / "service-account.key"
        self.token_file.write_text(f"{self.admin_token},admin,admin,system:masters\n")
        self.front_proxy_certificate, self.front_proxy_key = folder / "front-proxy.crt", folder / "front-proxy.key"
        write_certificate(self.certificate, self.server_key, (LOOPBACK, "localhost"))
        write_certificate(self.front_proxy_certificate, self.front_proxy_key, ("localhost",), client=True)
        _write_key(self.service_account_key)

    def write_kubeconfig(self, path: Path, url: str, token: str) -> None:
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": _NAME, "cluster": {"server": url, "certificate-authority": str(self.certificate)}}],
            "users": [{"name": _NAME, "user": {"token": token}}],
            "contexts": [{"name": _NAME, "context": {"cluster": _NAME, "user": _NAME}}],
            "current-context": _NAME,
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))


def write_certificate(path: Path, key_path: Path, hosts: Collection[str], *, client: bool = False) -> None:
    key, now = _write_key(key_path), datetime.now(UTC)
    certificate = self_signed(key, _NAME, hosts, now - timedelta(days=1), now + timedelta(days=365), client=client)
    path.write_bytes(certificate.public_bytes(Encoding.PEM))


def _write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()))
    return key
