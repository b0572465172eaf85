"""Credentials, and keeping them fresh while requests go on."""

import asyncio
import base64
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import msgspec
import structlog
from kubernetes.aio.client import Configuration

from shim.kube.exec_plugin import PLUGIN_DEADLINE, run_plugin
from shim.kube.kubeconfig import Profile, User, current_profile, read_file
from shim.kube.transport import Endpoint
from shim.util.errors import UserError

log = structlog.get_logger()

# Files do not say when they expire. The kubelet replaces a pod's token at least two minutes before it does.
REREAD_PERIOD = 60.0
RETRY_PERIOD = 10.0
RENEW_AT_SHARE_OF_LIFE = 0.8


@dataclass(frozen=True)
class Credentials:
    """Times are on the wall clock, as a plugin states them."""

    origin: str
    namespace: str
    endpoint: Endpoint
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    renew_at: float
    expires_at: float


async def load_credentials(kubeconfig: str | None, context: str | None = None) -> Credentials:
    profile = current_profile(kubeconfig, context)
    try:
        return await _resolve(profile)
    except UserError as error:
        raise UserError(f"{profile.origin}: {error}") from None


class CredentialCache:
    """Holds the newest credentials. However many requests need new ones, only one reload runs."""

    def __init__(self, kubeconfig: str | None, context: str | None, first: Credentials) -> None:
        self._kubeconfig, self._context = kubeconfig, context
        self._held = first
        self._renew_at = first.renew_at
        self._reload: asyncio.Task[None] | None = None

    async def current(self) -> Credentials:
        """Renews in the background, and waits for that only if the credentials in hand have expired."""
        now = time.time()
        if now >= self._renew_at:
            reload = self._start_reload()
            if now >= self._held.expires_at:
                await asyncio.shield(reload)
        return self._held

    async def replace(self, refused: Credentials) -> Credentials:
        if refused is self._held:
            await asyncio.shield(self._start_reload())
        return self._held

    async def close(self) -> None:
        if self._reload:
            self._reload.cancel()
            await asyncio.wait([self._reload])

    def _start_reload(self) -> asyncio.Task[None]:
        if self._reload is None or self._reload.done():
            self._reload = asyncio.create_task(self._load())
        return self._reload

    async def _load(self) -> None:
        try:
            fresh = await load_credentials(self._kubeconfig, self._context)
            # `kubectl config use-context` in another terminal must not move a running scheduler to another cluster.
            if fresh.endpoint.server != self._held.endpoint.server:
                raise UserError(f"{fresh.origin} now names another server, {fresh.endpoint.server}")
        except UserError as error:
            log.warning("cannot reload credentials; keeping the old ones", cause=str(error))
            self._renew_at = time.time() + RETRY_PERIOD
        else:
            self._held, self._renew_at = fresh, fresh.renew_at


async def _resolve(profile: Profile) -> Credentials:
    cluster, user = profile.cluster, profile.user
    ca_certificates = _pem("certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority)
    certificate = _pem("client-certificate", user.client_certificate_data, user.client_certificate)
    key = _pem("client-key", user.client_key_data, user.client_key)
    token = _token(user)
    renew_at, expires_at = time.time() + REREAD_PERIOD, math.inf
    if user.exec and not (token or certificate):
        inlined = base64.b64encode(ca_certificates).decode()
        issued = await run_plugin(
            user.exec, msgspec.structs.replace(cluster, certificate_authority="", certificate_authority_data=inlined)
        )
        token, certificate, key = issued.token, issued.client_certificate_data.encode(), issued.client_key_data.encode()
        expires_at = issued.expiration_timestamp.timestamp() if issued.expiration_timestamp else math.inf
        renew_at = _renewal_time(expires_at)
    headers = await _headers(msgspec.structs.replace(user, token=token.strip(), token_file="", exec=None))
    endpoint = Endpoint.of(cluster, ca_certificates, certificate, key)
    return Credentials(profile.origin, profile.namespace, endpoint, headers, renew_at, expires_at)


def _renewal_time(expires_at: float) -> float:
    """A plugin that hands out expired credentials is not run again for every request."""
    now = time.time()
    return now + ((expires_at - now) * RENEW_AT_SHARE_OF_LIFE if expires_at > now else RETRY_PERIOD)


def _pem(name: str, data: str, path: str) -> bytes:
    if not data:
        return read_file(Path(path), name) if path else b""
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise UserError(f"{name}-data is not base64") from None


def _token(user: User) -> str:
    if not user.token_file:
        return user.token
    token = read_file(Path(user.token_file), "token file").decode("utf-8-sig", errors="replace").strip()
    if not token:
        raise UserError(f"token file {user.token_file} is empty")
    return token


async def _headers(user: User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if user.as_uid:
        headers.append(("Impersonate-Uid", user.as_uid))
    if user.act_as:
        headers.append(("Impersonate-User", user.act_as))
    elif headers:
        raise UserError("as-uid, as-groups and as-user-extra need a user name in `as`")
    if authorization := await _authorization(user):
        headers.append(("Authorization", authorization))
    for name, value in headers:
        if not value.isprintable():
            raise UserError(f"the value for the {name} header holds a line break or another control character")
    return tuple(headers)


async def _authorization(user: User) -> str:
    """The `kubernetes` package knows passwords and the oidc and gcp providers, but its loader is slow to import."""
    if not (user.auth_provider or user.username):
        return user.token and f"Bearer {user.token}"
    from kubernetes.aio.config import load_kube_config_from_dict

    document = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {}}],
        "users": [{"name": "only", "user": msgspec.to_builtins(user)}],
    }
    configuration = Configuration()
    try:
        async with asyncio.timeout(PLUGIN_DEADLINE):
            await load_kube_config_from_dict(document, client_configuration=configuration)
    except Exception as error:  # A provider fails in ways of its own, and its text may quote a secret.
        raise UserError(f"the user's auth-provider gave no token ({type(error).__name__})") from None
    authorization: str = configuration.api_key.get("BearerToken", "")
    if user.auth_provider and not authorization:
        raise UserError("the user's auth-provider gave no token (only oidc and gcp are known)")
    return authorization
