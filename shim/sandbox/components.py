"""How each program of the control plane is configured."""

import re
from collections.abc import Iterable
from pathlib import Path

from shim.sandbox.credentials import Credentials
from shim.sandbox.manifests import Manifest
from shim.util.addresses import LOOPBACK
from shim.util.errors import UserError

# Unix sockets in the sandbox's private folder, which keeps other users out. etcd wants them named like host:port.
ETCD_SOCKET = "etcd:0"
_ETCD_URL = f"unix://{ETCD_SOCKET}"
_ETCD_PEER_URL = "unix://etcd-peer:0"
_UNTHROTTLED = 5000
_GATE = re.compile(r"(\w+)(?:=(true|false))?")

# Not node-lifecycle, which would declare fake nodes dead for want of heartbeats.
_CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "ephemeral-volume",
    "garbage-collector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "replicaset",
    "resourceclaim",
    "resourcequota",
    "serviceaccount",
    "statefulset",
    "ttl-after-finished",
)
_APIS_OF_GATES = {
    "DRADeviceTaints": "resource.k8s.io/v1alpha3",
    "GenericWorkload": "scheduling.k8s.io/v1beta1",
    "CompositePodGroup": "scheduling.k8s.io/v1alpha3",
}


def parse_feature_gates(gates: Iterable[str]) -> dict[str, bool]:
    parsed = {}
    for gate in gates:
        match = _GATE.fullmatch(gate)
        if match is None:
            raise UserError(f"the feature gate {gate!r} is not of the form Name, Name=true or Name=false")
        parsed[match[1]] = match[2] != "false"
    return parsed


def etcd_flags() -> list[str]:
    return [
        "--data-dir=etcd-data",
        f"--listen-client-urls={_ETCD_URL}",
        f"--advertise-client-urls={_ETCD_URL}",
        f"--listen-peer-urls={_ETCD_PEER_URL}",
        f"--initial-advertise-peer-urls={_ETCD_PEER_URL}",
        f"--initial-cluster=default={_ETCD_PEER_URL}",
    ]


def api_server_flags(port: int, credentials: Credentials, gates: dict[str, bool]) -> list[str]:
    return [
        f"--etcd-servers={_ETCD_URL}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",  # An endpoint may not be on loopback.
        "--service-cluster-ip-range=10.0.0.0/24",
        f"--tls-cert-file={credentials.certificate}",
        f"--tls-private-key-file={credentials.server_key}",
        f"--token-auth-file={credentials.token_file}",
        "--authorization-mode=RBAC",
        # For API aggregation.
        f"--proxy-client-cert-file={credentials.front_proxy_certificate}",
        f"--proxy-client-key-file={credentials.front_proxy_key}",
        f"--requestheader-client-ca-file={credentials.front_proxy_certificate}",
        "--requestheader-username-headers=X-Remote-User",
        "--requestheader-group-headers=X-Remote-Group",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={credentials.service_account_key}",
        f"--service-account-signing-key-file={credentials.service_account_key}",
        # The first makes pods wait for their namespace's account; the second sets a taint that nothing here lifts.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        *(f"--runtime-config={version}=true" for gate, version in _APIS_OF_GATES.items() if gates.get(gate)),
        _gates_flag(gates),
    ]


def controller_manager_flags(kubeconfig: Path, gates: dict[str, bool]) -> list[str]:
    controllers = (*_CONTROLLERS, "podgroup-protection") if gates.get("GenericWorkload") else _CONTROLLERS
    return [
        f"--kubeconfig={kubeconfig}",
        "--controllers=" + ",".join(f"{name}-controller" for name in controllers),
        "--leader-elect=false",
        "--secure-port=0",
        f"--kube-api-qps={_UNTHROTTLED}",
        f"--kube-api-burst={_UNTHROTTLED}",
        "--pvclaimbinder-sync-period=1s",
        "--flex-volume-plugin-dir=volume-plugins",  # It creates this folder, by default under /usr/libexec.
        _gates_flag(gates),
    ]


def scheduler_flags(config: Path, gates: dict[str, bool]) -> list[str]:
    return [f"--config={config}", "--secure-port=0", _gates_flag(gates)]


def scheduler_config(kubeconfig: Path, scheduler_name: str) -> Manifest:
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": _UNTHROTTLED, "burst": _UNTHROTTLED},
        "leaderElection": {"leaderElect": False},
        "podMaxBackoffSeconds": 1,
        "profiles": [{"schedulerName": scheduler_name}],
    }


def _gates_flag(gates: dict[str, bool]) -> str:
    return "--feature-gates=" + ",".join(f"{name}={str(enabled).lower()}" for name, enabled in gates.items())
