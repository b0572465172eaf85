"""The flags of `ykshim run`, apart from those of node groups. `ykshim doctor` takes some of them too."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from shim.cli.flags import (
    SCHEDULING,
    SECURITY,
    address_option,
    duration_option,
    option,
    pem_option,
    size_option,
    switch_option,
)
from shim.util.addresses import Address
from shim.util.errors import UserError

if TYPE_CHECKING:
    from shim.admin.exposure import Exposure, Visibility
    from shim.util.tls import TlsFiles

# Headings in --help.
_REPLICAS = "High availability"
_RECORDS = "Journal and audit"


class PreemptBy(StrEnum):
    EVICTION = "eviction"
    DELETE = "delete"


class Auth(StrEnum):
    NONE = "none"
    KUBERNETES = "kubernetes"


CoreFlag = Annotated[Address | None, address_option("Address of a separate `ykshim core` to use.", "YKSHIM_CORE")]
ListenFlag = Annotated[
    Address, address_option("Address for the REST API, metrics, probes and dashboard.", "YKSHIM_LISTEN")
]

QueuesFlag = Annotated[
    Path | None,
    option(
        "Read the queue configuration from this file instead of the ConfigMaps. It is reloaded when it changes.",
        "YKSHIM_QUEUES",
        SCHEDULING,
        metavar="FILE",
    ),
]
NodeSelectorFlag = Annotated[
    str | None,
    option(
        "Schedule only onto nodes with these labels, such as pool=batch.",
        "YKSHIM_NODE_SELECTOR",
        SCHEDULING,
        metavar="SELECTOR",
    ),
]
PreemptByFlag = Annotated[
    PreemptBy,
    option(
        "Preempt pods by eviction, which respects disruption budgets, or by deletion.", "YKSHIM_PREEMPT_BY", SCHEDULING
    ),
]
GangPlaceholderPodsFlag = Annotated[
    bool,
    switch_option(
        "--gang-placeholder-pods",
        "Create pause pods for gang reservations, so that other schedulers and autoscalers see them.",
        "YKSHIM_GANG_PLACEHOLDER_PODS",
        SCHEDULING,
    ),
]
IgnoreFieldFlag = Annotated[
    list[str] | None,
    option(
        "A field of a newer Kubernetes that should not keep pods waiting, without its path. May be repeated.",
        "YKSHIM_IGNORE_FIELD",
        SCHEDULING,
        metavar="NAME",
    ),
]
ParameterSchemasFlag = Annotated[
    Path | None,
    option(
        "File with JSON Schemas for DRA drivers' opaque parameters.",
        "YKSHIM_PARAMETER_SCHEMAS",
        SCHEDULING,
        metavar="FILE",
    ),
]
DeviceBindingTimeoutFlag = Annotated[
    float,
    duration_option(
        "How long to wait for a device's binding conditions.", "YKSHIM_DEVICE_BINDING_TIMEOUT", SCHEDULING, most=86_400
    ),
]

LeaderElectFlag = Annotated[
    bool,
    switch_option(
        "--leader-elect", "Elect a leader among replicas. Only the leader schedules.", "YKSHIM_LEADER_ELECT", _REPLICAS
    ),
]
LeaseDurationFlag = Annotated[
    float,
    duration_option(
        "How long a standby waits before replacing a leader that stopped renewing.",
        "YKSHIM_LEASE_DURATION",
        _REPLICAS,
        2,
        3600,
    ),
]
AdvertiseHostFlag = Annotated[
    str | None,
    option(
        "Host that other replicas use to reach this one, if it listens on all addresses.",
        "YKSHIM_ADVERTISE_HOST",
        _REPLICAS,
        metavar="HOST",
    ),
]

JournalFlag = Annotated[
    Path | None,
    option("Directory in which to record every input, for `ykshim replay`.", "YKSHIM_JOURNAL", _RECORDS, metavar="DIR"),
]
JournalSizeFlag = Annotated[int, size_option("Maximum size of the journal.", "YKSHIM_JOURNAL_SIZE", _RECORDS, "1Mi")]
AuditIntervalFlag = Annotated[
    float,
    duration_option(
        "How often to compare the scheduler's state with the API server; 0 for never.",
        "YKSHIM_AUDIT_INTERVAL",
        _RECORDS,
    ),
]
UsageDaysFlag = Annotated[
    int, option("How many days of usage to keep.", "YKSHIM_USAGE_DAYS", _RECORDS, metavar="DAYS", min=1, max=3660)
]

TlsCertFlag = Annotated[
    Path | None, pem_option("Certificate for HTTPS. It is reloaded when it changes.", "YKSHIM_TLS_CERT")
]
TlsKeyFlag = Annotated[Path | None, pem_option("Private key of --tls-cert.", "YKSHIM_TLS_KEY")]
VisibilityListenFlag = Annotated[
    Address | None,
    address_option(
        "Address for the aggregated API, which lets commands reach the scheduler through the API server.",
        "YKSHIM_VISIBILITY_LISTEN",
    ),
]
VisibilityServiceFlag = Annotated[
    str | None,
    option(
        "The Service that leads to --visibility-listen. With it, the replicas keep an APIService while they serve.",
        "YKSHIM_VISIBILITY_SERVICE",
        metavar="NAME",
    ),
]
VisibilityTlsCertFlag = Annotated[
    Path | None,
    pem_option("Certificate for --visibility-listen. It is reloaded when it changes.", "YKSHIM_VISIBILITY_TLS_CERT"),
]
VisibilityTlsKeyFlag = Annotated[
    Path | None, pem_option("Private key of --visibility-tls-cert.", "YKSHIM_VISIBILITY_TLS_KEY")
]
AuthFlag = Annotated[
    Auth,
    option("With kubernetes, HTTP requests need a Kubernetes token and RBAC permissions.", "YKSHIM_AUTH", SECURITY),
]
AllowOriginFlag = Annotated[
    list[str] | None,
    option(
        "A web origin that may call the HTTP port (CORS). May be repeated.",
        "YKSHIM_ALLOW_ORIGIN",
        SECURITY,
        metavar="ORIGIN",
    ),
]
CoreClientCertFlag = Annotated[
    Path | None, pem_option("Client certificate for --core. It is reloaded when it changes.", "YKSHIM_CORE_CLIENT_CERT")
]
CoreClientKeyFlag = Annotated[Path | None, pem_option("Private key of --core-client-cert.", "YKSHIM_CORE_CLIENT_KEY")]
CoreCaFlag = Annotated[Path | None, pem_option("CA certificates that verify --core.", "YKSHIM_CORE_CA")]
CoreInsecureFlag = Annotated[
    bool, switch_option("--core-insecure", "Allow a --core on another host without TLS.", "YKSHIM_CORE_INSECURE")
]


def exposure(
    cert: Path | None,
    key: Path | None,
    auth: Auth,
    origins: list[str] | None,
    visibility: "Visibility | None",
    host: str | None,
) -> "Exposure":
    from shim.admin.exposure import Exposure, parse_origin
    from shim.util.tls import tls_files

    tls = tls_files(cert, key, None, mutual=False)
    return Exposure(tls, auth is Auth.KUBERNETES, frozenset(map(parse_origin, origins or ())), visibility, host or "")


def visibility(
    address: Address | None, cert: Path | None, key: Path | None, service: str | None
) -> "Visibility | None":
    from shim.admin.exposure import Visibility
    from shim.util.tls import TlsFiles

    if address and cert and key:
        return Visibility(address, TlsFiles(cert, key), service or "")
    if address or cert or key or service:
        raise UserError("give --visibility-listen, --visibility-tls-cert and --visibility-tls-key together")
    return None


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
