"""Tells a watch that has nothing to say from one that cannot reach its server."""

import contextlib
import time
from typing import Any

from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.informer import Informer

# Long enough for a silent watch to be noticed and replaced.
QUIET_SECONDS = 75.0
STALE_SECONDS = 2 * QUIET_SECONDS


class Freshness:
    """A kind that never changes gets no bookmarks either, so silence alone proves nothing."""

    def __init__(self, client: KubeClient, informer: Informer[Any], namespace: str = "") -> None:
        self.informer = informer
        self._client = client
        self._path = f"{informer.kind.path(namespace)}?limit=1"
        self._answered_at = informer.last_contact

    def trouble(self) -> str:
        plural, silence = self.informer.kind.plural, self._silence()
        if not self.informer.synced.is_set():
            return f"still listing {plural}"
        return f"no news of {plural} for {silence:.0f} s" if silence > STALE_SECONDS else ""

    async def probe(self) -> None:
        """Call this well within every QUIET_SECONDS."""
        if self._silence() > QUIET_SECONDS:
            with contextlib.suppress(KubeError):
                await self._client.get(self._path)
                self._answered_at = time.monotonic()

    def _silence(self) -> float:
        return time.monotonic() - max(self.informer.last_contact, self._answered_at)
