"""Keeps the replicas' shared certificates in a Secret, and the webhook configurations trusting them."""

import asyncio
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

import msgspec
import structlog
from yarl import URL

from shim.admission import keyring
from shim.admission.keyring import KeyPair, Keyring
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.kube.kinds import Kind
from shim.model.meta import KubeObject, Slim
from shim.util.backoff import Backoff
from shim.util.errors import UserError

log = structlog.get_logger()

T = TypeVar("T")

SECRET = Kind("Secret", "v1", "secrets", namespaced=True)
CONFIGURATIONS = tuple(
    Kind(name, "admissionregistration.k8s.io/v1", f"{name.lower()}s", namespaced=False)
    for name in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
SECRET_KEY = "keyring.json"
CHECK_PERIOD = 10.0
FIRST_PAUSE = 0.2


class _Secret(KubeObject, frozen=True):
    data: dict[str, bytes] = {}


class _Service(Slim, frozen=True):
    name: str = ""
    namespace: str = ""


class _ClientConfig(Slim, frozen=True):
    url: str = ""
    service: _Service = _Service()
    ca_bundle: bytes = b""

    @property
    def host(self) -> str:
        """The name that the API server expects in the certificate."""
        return URL(self.url).raw_host or f"{self.service.name}.{self.service.namespace}.svc"


class _Webhook(Slim, frozen=True):
    name: str = ""
    client_config: _ClientConfig = _ClientConfig()


class _Configuration(KubeObject, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()


class Certificates:
    """Every replica does the same, and writes only over the version that it read, so the first to write wins.

    `file` always holds the certificate to serve and its key: at first one that is only good for answering probes.
    """

    def __init__(self, client: KubeClient, namespace: str, name: str, file: Path) -> None:
        self._client, self._namespace, self._name, self._file = client, namespace, name, file
        self._served: KeyPair | None = None
        self._trouble = "not checked yet"
        self._write(keyring.issue(["localhost"], datetime.now(UTC)))

    def not_ready(self) -> str:
        return "" if self._served else f"there is no certificate: {self._trouble}"

    async def run(self) -> None:
        backoff = Backoff(FIRST_PAUSE, CHECK_PERIOD)
        while True:
            try:
                await self.reconcile()
            except (KubeError, UserError, OSError) as error:
                self._report(error)
                await asyncio.sleep(backoff.next())
            else:
                self._trouble = ""
                backoff.reset()
                await asyncio.sleep(CHECK_PERIOD)

    async def reconcile(self) -> None:
        # Read before the Secret, so that an older bundle is never written over a newer one.
        configurations = {kind: await self._read(kind, _Configuration) for kind in CONFIGURATIONS}
        hosts = sorted({webhook.client_config.host for each in configurations.values() for webhook in each.webhooks})
        if not hosts:
            raise UserError(f"the webhook configurations named {self._name} list no webhook")
        now = datetime.now(UTC)
        ring = await self._renew(hosts, now)
        for kind, configuration in configurations.items():
            await self._publish(kind, configuration, keyring.bundle(ring))
        if (pair := keyring.to_serve(ring, hosts, now)) != self._served:
            self._write(pair)
            self._served = pair
            log.info("serving a certificate", hosts=hosts, expires=pair.certificate.not_valid_after_utc.isoformat())

    async def _renew(self, hosts: list[str], now: datetime) -> Keyring:
        secret = await self._read(SECRET, _Secret)
        stored = keyring.decode(secret.data.get(SECRET_KEY, b""))
        ring = keyring.renewed(stored, hosts, now)
        if ring != stored:
            await self._patch(SECRET, secret, {"data": {SECRET_KEY: keyring.encode(ring)}})
            log.info("certificates stored", secret=self._name, count=len(ring))
        return ring

    async def _publish(self, kind: Kind, configuration: _Configuration, bundle: bytes) -> None:
        if behind := [webhook.name for webhook in configuration.webhooks if webhook.client_config.ca_bundle != bundle]:
            webhooks = [{"name": name, "clientConfig": {"caBundle": bundle}} for name in behind]
            await self._patch(kind, configuration, {"webhooks": webhooks})
            log.info("CA bundle updated", kind=kind.name, name=self._name)

    async def _read(self, kind: Kind, type: type[T]) -> T:
        try:
            return msgspec.json.decode(await self._client.get(kind.path(self._namespace, self._name)), type=type)
        except msgspec.DecodeError as error:
            raise UserError(f"the {kind.name} {self._name} cannot be read: {error}") from None

    async def _patch(self, kind: Kind, read: KubeObject, changes: dict[str, object]) -> None:
        precondition = {"metadata": {"resourceVersion": read.metadata.resource_version}}
        await self._client.patch(kind.path(self._namespace, self._name), changes | precondition, "strategic")

    def _write(self, pair: KeyPair) -> None:
        draft = self._file.with_suffix(".new")
        draft.touch(mode=0o600)
        draft.write_bytes(pair.pem + pair.key)
        draft.replace(self._file)

    def _report(self, error: Exception) -> None:
        lost_race = isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT
        if not lost_race and str(error) != self._trouble:
            log.warning("cannot keep the certificates; will retry", cause=str(error))
        self._trouble = str(error)
