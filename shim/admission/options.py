"""What `ykshim admission` was asked to do."""

from dataclasses import dataclass

from shim.util.addresses import Address
from shim.util.tls import TlsFiles


@dataclass(frozen=True)
class AdmissionOptions:
    kubeconfig: str | None
    scheduler_name: str
    namespace: str
    listen: Address
    name: str  # of the Secret and of both webhook configurations
    tls: TlsFiles | None  # where none are given, the webhook issues its own certificates
    log_level: str | None  # where none is given, the ConfigMap's `log.level` counts
