"""Starts and stops a real Kubernetes control plane on loopback."""

import json
import socket
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from shim.sandbox import components
from shim.sandbox.api import AdminClient
from shim.sandbox.binaries import find_binaries
from shim.sandbox.credentials import Credentials
from shim.sandbox.processes import Process, ProcessError, ProcessGroup
from shim.util.addresses import LOOPBACK

_PORT_ATTEMPTS = 5


def free_port() -> int:
    """A port left in TIME_WAIT: for a minute the kernel picks it for nobody, but a server can ask for it by number."""
    with socket.create_server((LOOPBACK, 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


class Sandbox:
    """A context manager. Entering blocks until the cluster is ready, so do it outside any event loop."""

    api: AdminClient
    api_server: Process
    binaries: dict[str, Path]
    controllers: Process
    kubeconfig: Path
    url: str

    def __init__(self, feature_gates: Iterable[str] = (), kube_scheduler: bool = False, kubelet: bool = True) -> None:
        self._gates = components.parse_feature_gates(feature_gates)
        self._wants_kube_scheduler = kube_scheduler
        self._wants_kubelet = kubelet

    def __enter__(self) -> Self:
        self.binaries = find_binaries()
        with ExitStack() as cleanup:
            self._group = ProcessGroup()
            cleanup.callback(self._group.close)
            self._credentials = Credentials(self._group.folder)
            self._start_etcd()
            self._start_api_server()
            cleanup.callback(self.api.close)
            self._start_clients()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def spawn(self, name: str, argv: Sequence[str | Path]) -> Process:
        """Start a process that runs in the sandbox's folder and ends with the sandbox at the latest."""
        return self._group.spawn(name, argv)

    def check(self) -> None:
        """Raise a ProcessError if any process has ended without being told to."""
        self._group.check()

    def restart_api_server(self) -> None:
        """Kill it, and wait until a new one is ready at the same address with the same objects."""
        self.api_server.kill()
        self.api_server = self._start("kube-apiserver", self._api_server_flags)
        self.api_server.wait_until(self.api.is_ready)

    def start_kube_scheduler(self, scheduler_name: str = "default-scheduler") -> Process:
        config = self._group.folder / f"kube-scheduler-{scheduler_name}.json"
        config.write_text(json.dumps(components.scheduler_config(self.kubeconfig, scheduler_name)))
        return self._start("kube-scheduler", components.scheduler_flags(config, self._gates))

    def kubeconfig_for(self, service_account: str, namespace: str = "default") -> Path:
        """A kubeconfig with only the permissions that RBAC gives to an existing service account."""
        path = self._group.folder / f"kubeconfig-{namespace}.{service_account}"
        self._credentials.write_kubeconfig(path, self.url, self.api.mint_token(service_account, namespace))
        return path

    def _start(self, program: str, flags: list[str]) -> Process:
        return self.spawn(program, [self.binaries[program], *flags])

    def _start_etcd(self) -> None:
        etcd = self._start("etcd", components.etcd_flags())
        etcd.wait_until((self._group.folder / components.ETCD_SOCKET).exists)

    def _start_api_server(self) -> None:
        credentials = self._credentials
        for attempts_left in reversed(range(_PORT_ATTEMPTS)):
            port = free_port()
            self.url = f"https://{LOOPBACK}:{port}"
            self.api = AdminClient(self.url, credentials.admin_token, credentials.certificate)
            self._api_server_flags = components.api_server_flags(port, credentials, self._gates)
            server = self.api_server = self._start("kube-apiserver", self._api_server_flags)
            try:
                server.wait_until(self.api.is_ready)
                break
            except ProcessError:
                server.kill()
                if not attempts_left or "address already in use" not in server.output():
                    raise
        self.kubeconfig = self._group.folder / "kubeconfig"
        credentials.write_kubeconfig(self.kubeconfig, self.url, credentials.admin_token)

    def _start_clients(self) -> None:
        flags = components.controller_manager_flags(self.kubeconfig, self._gates)
        self.controllers = self._start("kube-controller-manager", flags)
        if self._wants_kube_scheduler:
            self.start_kube_scheduler()
        if self._wants_kubelet:
            self.spawn("kubelet", [sys.executable, "-m", "shim.sandbox.kubelet", self.kubeconfig])
        self.controllers.wait_until(lambda: self.api.find("ServiceAccount", "default") is not None)
        self.check()
