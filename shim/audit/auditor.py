"""Runs audits, at intervals and on demand, and repairs what they find by the paths that start-up takes."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import structlog

from shim.admin.errors import Refusal
from shim.admin.queries import Queries
from shim.audit import cache_comparer
from shim.audit.core_comparer import CoreComparer
from shim.audit.differences import Difference
from shim.dispatch.dispatcher import Dispatcher
from shim.kube.errors import KubeError
from shim.kube.informer import Informer

log = structlog.get_logger()

MAX_REPORTED = 100
REPAIR_SECONDS = 30.0
POLL_SECONDS = 0.05


class Auditor:
    def __init__(
        self, dispatcher: Dispatcher, informers: list[Informer[Any]], queries: Queries, not_ready: Callable[[], str]
    ) -> None:
        self._cache, self._link = dispatcher.cache, dispatcher.link
        self._informers, self._not_ready = informers, not_ready
        self._core_comparer = CoreComparer(self._cache, queries)
        self._turn = asyncio.Lock()
        self._beyond_repair: list[Difference] = []
        self.audits = 0
        self.found: Counter[tuple[str, str]] = Counter()  # by where, and kind
        self.unrepaired = 0

    async def run(self, interval: float) -> None:
        while interval:
            await asyncio.sleep(interval)
            try:
                await self.audit()
            except Refusal as refusal:
                log.info("the audit was skipped", cause=str(refusal))
            except Exception:
                log.exception("the audit failed")

    async def audit(self) -> dict[str, object]:
        """Raises Refusal if there is nothing to compare yet, or the API server or the core does not answer."""
        async with self._turn:
            if why := self._not_ready():
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"cannot audit now: {why}")
            started = time.monotonic()
            objects, differences = await self._audit_cache()
            # A standby has no core of its own if the core is remote.
            differences += await self._audit_core() if self._cache.shared.registration else []
            self._count(differences)
            return {
                "objects": objects,
                "seconds": round(time.monotonic() - started, 3),
                "found": len(differences),
                "unrepaired": self.unrepaired,
                "items": differences[:MAX_REPORTED],
            }

    async def _audit_cache(self) -> tuple[int, list[Difference]]:
        audits = (self._audit_watch(informer) for informer in self._informers if informer.served)
        objects, differences = 0, []
        for result in await asyncio.gather(*audits, return_exceptions=True):
            if isinstance(result, KubeError):
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"the API server did not give a list: {result}")
            if isinstance(result, BaseException):
                raise result
            objects += result[0]
            differences += result[1]
        return objects, differences

    async def _audit_watch(self, informer: Informer[Any]) -> tuple[int, list[Difference]]:
        objects, differences = await cache_comparer.compare(informer, self._cache)
        if differences:
            await cache_comparer.repair(informer, self._cache, differences)
        return objects, differences

    async def _audit_core(self) -> list[Difference]:
        differences = await self._core_comparer.compare()
        # A new core costs the waiting gangs their clocks, so it is not tried twice for the same differences.
        if any(difference not in self._beyond_repair for difference in differences):
            self._beyond_repair = await self._resend(differences)
            left = {(difference.kind, difference.name) for difference in self._beyond_repair}
            for difference in differences:
                difference.repaired = (difference.kind, difference.name) not in left
        return differences

    async def _resend(self, differences: list[Difference]) -> list[Difference]:
        """Gives the differences that are left."""
        shared = self._cache.shared
        drifted = shared.registration
        self._link.restart("the audit found that the core has drifted")
        with contextlib.suppress(TimeoutError, Refusal):
            async with asyncio.timeout(REPAIR_SECONDS):
                while shared.registration in ("", drifted) or self._not_ready():  # noqa: ASYNC110
                    await asyncio.sleep(POLL_SECONDS)
            return await self._core_comparer.compare()
        return differences

    def _count(self, differences: list[Difference]) -> None:
        self.audits += 1
        self.found.update((difference.where, difference.kind) for difference in differences)
        self.unrepaired = sum(not difference.repaired for difference in differences)
        for each in differences[:MAX_REPORTED]:
            log.warning(
                f"the {each.where} has drifted",
                object=f"{each.kind}/{each.name}",
                expected=each.expected,
                found=each.found,
                repaired=each.repaired,
            )
