"""The binding step for devices: allocate and reserve a pod's claims, await their devices, or take it all back."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import ClassVar

import msgspec
import structlog

from shim.cache.mirror import Mirror
from shim.dispatch.claims import extended, pods
from shim.dispatch.claims.client import ClaimClient
from shim.dispatch.claims.leftovers import Leftovers
from shim.dispatch.claims.reservations import ClaimReservation, ClaimReservations, Clashes
from shim.dispatch.retries import FIRST_PAUSE, LONGEST_PAUSE
from shim.dispatch.steps import BindFailure, Binding, Waiters
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.kinds import RESOURCE_CLAIM
from shim.kube.objects import Pod
from shim.model.devices import DeviceCondition, DeviceGrant, DeviceResult, ResourceClaim
from shim.util.backoff import Backoff

log = structlog.get_logger()

# How long another scheduler may take to write a device that it chose before it saw our claim.
LATE_WRITE_SECONDS = 0.5

_decode = msgspec.json.Decoder(DeviceGrant).decode


@dataclass
class _Attempt:
    reservations: list[ClaimReservation]
    extended_claim: str = ""


class ClaimStep:
    name: ClassVar[str] = "devices"

    def __init__(
        self,
        client: KubeClient,
        mirror: Mirror,
        binding_timeout: float,
        pod_by_uid: Callable[[str], Pod | None],
    ) -> None:
        self._client = client
        self._mirror = mirror
        self._binding_timeout = binding_timeout
        self._pod_by_uid = pod_by_uid
        self._claims = ClaimClient(client, mirror)
        self._clashes = Clashes()
        self._reservations = ClaimReservations(self._claims, self._clashes)
        self._extended = extended.ExtendedClaims(client, self._claims)
        self.feature_gate = extended.FeatureGate(client, mirror)
        self._leftovers = Leftovers(client, self._claims, pod_by_uid)
        # By pod UID. A step does not hear of success, so a settled attempt stays until its pod is seen bound or gone.
        self._unsettled: dict[str, _Attempt] = {}
        self._settled: OrderedDict[str, _Attempt] = OrderedDict()
        self._waiters = Waiters()  # notified when a claim changes or meets a clash
        mirror.listen(RESOURCE_CLAIM.name, self._claim_changed)
        for claim in mirror.all(RESOURCE_CLAIM.name, ResourceClaim):
            self._claim_changed(claim.metadata.key)

    async def prepare(self, binding: Binding, grant: bytes) -> None:
        self._forget_finished()
        pod, granted = binding.pod, _decode(grant)
        attempt = self._unsettled.get(pod.metadata.uid) or self._begin(pod, granted)
        self._unsettled[pod.metadata.uid] = attempt
        for reservation in attempt.reservations:
            await reservation.write()
        if granted.extended:
            attempt.extended_claim = name = attempt.extended_claim or extended.new_name(pod)
            reservation = self._reservations.begin(pod, await self._extended.create(pod, name, granted.extended))
            attempt.reservations.append(reservation)
            await reservation.write()
            await self.feature_gate.write_claim_status(pod, name, granted.extended.request_mappings)
        await pods.record_node_uses(self._client, pod, granted)

    async def settle(self, binding: Binding, grant: bytes) -> None:
        uid = binding.pod.metadata.uid
        reservations = self._unsettled[uid].reservations
        if binding.devices_are_contested():
            binding.step_aside()
            await self._await_late_writes(reservations)
        if self._time_left(reservations, waited=0) is not None:
            binding.step_aside()
            await self._await_devices(reservations)
        for reservation in reservations:
            reservation.leave()
        self._settled[uid] = self._unsettled.pop(uid)

    async def undo(self, binding: Binding, grant: bytes) -> None:
        uid = binding.pod.metadata.uid
        attempt = self._unsettled.get(uid) or self._settled.pop(uid, None) or self._begin(binding.pod, _decode(grant))
        self._unsettled[uid] = attempt
        for reservation in attempt.reservations:
            reservation.leave()
        will_repeat = False
        try:
            await self._take_back(binding.pod, attempt)
        except KubeError as error:
            will_repeat = error.transient
            raise
        finally:
            if not will_repeat:
                del self._unsettled[uid]

    async def release_stranded(self, key: str, uid: str, pod_uid: str) -> None:
        """Clear an allocation that keeps a pending pod from running or has outlived its pod, if nothing else uses it.

        The core asks only once, so this outlasts an outage of the API server.
        """
        backoff = Backoff(FIRST_PAUSE, LONGEST_PAUSE)
        while claim := self._claims.known(key, uid):
            try:
                if (pod := self._pod_by_uid(pod_uid)) is None:
                    await self._leftovers.release_if_orphaned(claim)
                elif pod_uid not in self._unsettled and pod_uid not in self._settled:
                    await self._leftovers.release(claim, self._reservations.shared(uid), pod)
                return
            except KubeError as error:
                if not error.transient:
                    raise
                await asyncio.sleep(error.pause + backoff.next())

    async def tidy(self, is_ours: Callable[[Pod], bool]) -> None:
        """Deal with what an earlier run left half written. Call once, after syncing and before anything is decided."""
        for claim in self._mirror.all(RESOURCE_CLAIM.name, ResourceClaim):
            try:
                await self._leftovers.tidy(claim, is_ours)
            except KubeError as error:
                log.warning("cannot tidy a half-written claim", claim=claim.metadata.key, cause=str(error))

    def _begin(self, pod: Pod, granted: DeviceGrant) -> _Attempt:
        return _Attempt([self._reservations.begin(pod, claim) for claim in granted.claims])

    def _forget_finished(self) -> None:
        while self._settled:
            oldest = self._pod_by_uid(next(iter(self._settled)))
            if oldest and not oldest.spec.node_name:
                return
            self._settled.popitem(last=False)

    async def _take_back(self, pod: Pod, attempt: _Attempt) -> None:
        """One claim that cannot be written does not keep the others from being released."""
        # A bound pod keeps its devices, whoever bound it.
        held = [] if await pods.is_bound(self._client, pod) else attempt.reservations
        writes = [reservation.withdraw for reservation in held]
        if attempt.extended_claim:
            writes.append(lambda: self._extended.discard(pod, attempt.extended_claim))
        failures: list[KubeError] = []
        for write in writes:
            try:
                await write()
            except KubeError as error:
                failures.append(error)
        if failures:
            raise max(failures, key=lambda error: error.transient)

    async def _await_late_writes(self, reservations: Sequence[ClaimReservation]) -> None:
        """kube-scheduler never looks again once it has chosen, so await what it chose before it saw our claims."""
        while True:
            await asyncio.sleep(LATE_WRITE_SECONDS)
            if not any(self._mirror.is_ahead(RESOURCE_CLAIM.name, it.key) for it in reservations):
                return

    async def _await_devices(self, reservations: Sequence[ClaimReservation]) -> None:
        clock = asyncio.get_running_loop().time
        began = clock()
        with self._waiters.watching({reservation.key for reservation in reservations}) as changed:
            while (time_left := self._time_left(reservations, clock() - began)) is not None:
                changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(time_left):
                        await changed.wait()

    def _time_left(self, reservations: Sequence[ClaimReservation], waited: float) -> float | None:
        """None if the pod may be bound now. Raises BindFailure if there is no point in waiting."""
        times_left = []
        for reservation in reservations:
            claim = reservation.verify()
            try:
                times_left.append(_time_left_for(claim, self._binding_timeout, waited))
            except BindFailure:
                reservation.mark_failed()
                raise
        return min(filter(None, times_left), default=None)

    def _claim_changed(self, key: str) -> None:
        claim = self._mirror.get(RESOURCE_CLAIM.name, key, ResourceClaim)
        rivals = self._clashes.observe(key, claim.status.allocation if claim else None)
        for affected in (key, *rivals):
            self._waiters.notify(affected)


def _time_left_for(claim: ResourceClaim, timeout: float, waited: float) -> float | None:
    """How much longer the binding conditions may take, or None if they are met. Raises BindFailure."""
    unmet = _unmet_condition(claim)
    if unmet is None:
        return None
    left = timeout - max(waited, _seconds_allocated(claim))
    if left <= 0:
        raise BindFailure(f"waited {timeout:g} s in vain for {unmet}")
    return left


def _unmet_condition(claim: ResourceClaim) -> str | None:
    """Describes the first condition that is not true yet. Raises BindFailure if any device has failed."""
    unmet: list[str] = []
    for result in claim.status.allocation.devices.results if claim.status.allocation else ():
        if not result.binding_conditions:
            continue
        device = f"device {result.device} of claim {claim.metadata.name}"
        true = _true_conditions(claim, result)
        for name in result.binding_failure_conditions:
            if name in true:
                raise BindFailure(f"{device} reports {name}: {true[name].message or 'no cause given'}")
        unmet += (f"{device} to report {name}" for name in result.binding_conditions if name not in true)
    return unmet[0] if unmet else None


def _seconds_allocated(claim: ResourceClaim) -> float:
    stamp = claim.status.allocation.allocation_timestamp if claim.status.allocation else None
    return (datetime.now(UTC) - stamp).total_seconds() if stamp else 0.0


def _true_conditions(claim: ResourceClaim, result: DeviceResult) -> dict[str, DeviceCondition]:
    return {
        condition.type: condition
        for status in claim.status.devices
        if (status.driver, status.pool, status.device) == (result.driver, result.pool, result.device)
        and status.share_id in ("", result.share_id)
        for condition in status.conditions
        if condition.status == "True"
    }
