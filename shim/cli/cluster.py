"""Asking a scheduler through the cluster's API server, with the user's own credentials. It is slow to import."""

import asyncio
import threading
from collections.abc import Coroutine
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from shim.cli.failures import RequestError, Unavailable, failure
from shim.kube.client import connect
from shim.kube.errors import ApiError, KubeError
from shim.model.visibility import API_SERVICE, GROUP, ROOT, resource_of

T = TypeVar("T")

DISCOVERY_SECONDS = 10.0
# The API server's own words, while the APIService is unavailable and once it is deleted.
_NO_REPLICA = ("service unavailable", "error trying to reach service", "404 page not found")


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, ApiError) and (
        error.status == HTTPStatus.SERVICE_UNAVAILABLE or error.message.startswith(_NO_REPLICA)
    )


class Cluster:
    """Its methods may be called from any thread, and raise UserError."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.api = self.call(connect(kubeconfig, context))
        self.url = self.api.server
        self.namespace = self.api.namespace or "default"  # asked about if the user may not see the whole cluster
        self.confined = False

    def call(self, request: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run_coroutine_threadsafe(request, self._loop).result()
        except ApiError as error:
            if error.status == HTTPStatus.UNAUTHORIZED:
                raise RequestError(f"{self.url} refused your credentials: {error.message}", error.status) from None
            raise failure(error.message or str(error), error.status) from None
        except (KubeError, TimeoutError) as error:
            raise Unavailable(f"cannot reach the API server at {self.url}: {str(error) or 'no answer'}") from None

    def close(self) -> None:
        self.call(self.api.close())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def has_scheduler(self) -> bool:
        try:
            self.call(asyncio.wait_for(self.api.get(f"/apis/{GROUP}"), DISCOVERY_SECONDS))
        except RequestError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return False
        return True

    def get(self, path: str) -> bytes:
        """Any path of the API server."""
        return self.call(self.api.get(path))

    def request(self, target: str, body: bytes | None = None) -> bytes:
        """A GET, or with a body a POST."""
        return self.call(self._request(target, body))

    async def _request(self, target: str, body: bytes | None) -> bytes:
        try:
            return await self._within_permissions(target, body)
        except ApiError as error:
            if not error.message.startswith(_NO_REPLICA):
                raise
            raise Unavailable(
                f"the API server reaches no ready replica of the scheduler ({error.message}); "
                f"see their logs, and `kubectl describe apiservice {API_SERVICE}`"
            ) from None

    # While replicas are replaced, a request can reach one that is leaving.
    @retry(retry=retry_if_exception(_may_pass), stop=stop_after_attempt(3), wait=wait_exponential(0.25), reraise=True)
    async def _within_permissions(self, target: str, body: bytes | None) -> bytes:
        resource = resource_of(target, "GET" if body is None else "POST")
        if not self.confined:
            try:
                return await self._send(f"{ROOT}/{resource}", body)
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
        try:
            reply = await self._send(f"{ROOT}/namespaces/{self.namespace}/{resource}", body)
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN and GROUP in error.message:
                advice = "give -n with a namespace that you may view, or ask for the role ykshim-user"
                raise RequestError(f"{error.message}; {advice}", error.status) from None
            raise
        self.confined = True
        return reply

    async def _send(self, path: str, body: bytes | None) -> bytes:
        return await (self.api.get(path) if body is None else self.api.post(path, msgspec.Raw(body or b"{}")))
