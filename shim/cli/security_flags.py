"""The flags that protect the HTTP port of `ykshim run` and its link to a separate core."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from shim.cli.flags import SECURITY, option, pem_option, switch_option
from shim.util.addresses import Address
from shim.util.errors import UserError

if TYPE_CHECKING:
    from shim.admin.exposure import Exposure
    from shim.util.tls import TlsFiles


class Auth(StrEnum):
    NONE = "none"
    KUBERNETES = "kubernetes"


TlsCertFlag = Annotated[
    Path | None, pem_option("Serve HTTPS with this certificate, and follow its changes.", "YKSHIM_TLS_CERT")
]
TlsKeyFlag = Annotated[Path | None, pem_option("That certificate's key.", "YKSHIM_TLS_KEY")]
AuthFlag = Annotated[Auth, option("Who checks the tokens of HTTP requests.", "YKSHIM_AUTH", SECURITY)]
AllowOriginFlag = Annotated[
    list[str] | None,
    option(
        "Let this site's pages call the HTTP port. May be repeated.", "YKSHIM_ALLOW_ORIGIN", SECURITY, metavar="ORIGIN"
    ),
]
CoreClientCertFlag = Annotated[
    Path | None, pem_option("Show this certificate to --core, and follow its changes.", "YKSHIM_CORE_CLIENT_CERT")
]
CoreClientKeyFlag = Annotated[Path | None, pem_option("That certificate's key.", "YKSHIM_CORE_CLIENT_KEY")]
CoreCaFlag = Annotated[Path | None, pem_option("Trust only a --core of these authorities.", "YKSHIM_CORE_CA")]
CoreInsecureFlag = Annotated[
    bool, switch_option("--core-insecure", "Reach a --core beyond loopback without TLS.", "YKSHIM_CORE_INSECURE")
]


def exposure(cert: Path | None, key: Path | None, auth: Auth, origins: list[str] | None) -> "Exposure":
    from shim.admin.exposure import Exposure, parse_origin
    from shim.util.tls import tls_files

    tls = tls_files(cert, key, None, mutual=False)
    return Exposure(tls, auth is Auth.KUBERNETES, frozenset(map(parse_origin, origins or ())))


def core_tls(
    core: Address | None, cert: Path | None, key: Path | None, ca: Path | None, insecure: bool
) -> "TlsFiles | None":
    from shim.util.tls import Flags, require_protection, tls_files

    flags = Flags("--core-client-cert", "--core-client-key", "--core-ca", "--core-insecure")
    tls = tls_files(cert, key, ca, mutual=True, flags=flags)
    if core:
        require_protection(core, tls, insecure, flags)
    elif tls:
        raise UserError(f"{flags.cert} needs --core: the embedded core is on a private socket")
    return tls
