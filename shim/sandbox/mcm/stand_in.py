"""The stand-in's loop."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any, Self

import structlog

from shim.sandbox.api import AdminClient, AdminError
from shim.sandbox.manifests import Manifest
from shim.sandbox.mcm import definitions, manifests
from shim.sandbox.mcm.deployments import check_overshoot, reconcile_deployment
from shim.sandbox.mcm.machines import reconcile_machine
from shim.sandbox.mcm.snapshot import Snapshot, is_terminating, name_of

log = structlog.get_logger()

_IDLE_SECONDS = 0.2
_OVERSHOOT_CHECK_SECONDS = 60


class StandIn:
    """Installs MCM's kinds. Inside a `with` block it works in a thread; outside one, only when told to `settle`.

    It keeps nothing in memory, so it is steered by editing the objects.
    """

    def __init__(self, api: AdminClient) -> None:
        self._api = api
        self._stopping = threading.Event()
        self._passing = threading.Lock()
        definitions.install(api)

    def __enter__(self) -> Self:
        self._stopping.clear()
        self._thread = threading.Thread(target=self._run, name="mcm-stand-in", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def add_group(
        self,
        name: str,
        *,
        replicas: int = 0,
        labels: Mapping[str, str] | None = None,
        taints: Sequence[Manifest] = (),
        namespace: str = "default",
        **machine: Any,
    ) -> None:
        """A MachineDeployment and its class, for which `machine` takes the arguments of `machine_class`."""
        self._api.create(manifests.machine_class(name, namespace=namespace, **machine))
        self._api.create(
            manifests.machine_deployment(name, replicas=replicas, labels=labels, taints=taints, namespace=namespace)
        )

    def settle(self) -> None:
        """Do all that can be done without waiting."""
        while self._pass():
            pass

    def check_overshoot(self) -> None:
        """Freeze or unfreeze groups now. The thread does so once a minute."""
        with self._passing:
            snapshot = Snapshot(self._api)
            for deployment in snapshot.deployments:
                with _carrying_on(name_of(deployment)):
                    check_overshoot(snapshot, deployment)

    def _run(self) -> None:
        checked_at = time.monotonic()
        while not self._stopping.is_set():
            with _carrying_on("the cluster"):
                if time.monotonic() - checked_at >= _OVERSHOOT_CHECK_SECONDS:
                    checked_at = time.monotonic()
                    self.check_overshoot()
                if self._pass():
                    continue
            self._stopping.wait(_IDLE_SECONDS)

    def _pass(self) -> bool:
        with self._passing:
            snapshot = Snapshot(self._api)
            for deployment in snapshot.deployments:
                if not is_terminating(deployment):
                    with _carrying_on(name_of(deployment)):
                        reconcile_deployment(snapshot, deployment)
            for machine in snapshot.machines:
                with _carrying_on(name_of(machine)):
                    reconcile_machine(snapshot, machine)
            return snapshot.changed


@contextlib.contextmanager
def _carrying_on(subject: str) -> Iterator[None]:
    """A lost race is made up for in the next pass, and a malformed object holds up only itself."""
    try:
        yield
    except (AdminError, LookupError, TypeError, ValueError) as error:
        if not (isinstance(error, AdminError) and error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)):
            log.warning("the MCM stand-in cannot go on", subject=subject, cause=repr(error))
