"""A pod's reservation of a claim, beside other pods that share it and other claims that clash with it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from shim.dispatch.claims import patches
from shim.dispatch.claims.client import ClaimClient
from shim.dispatch.claims.patches import Patch, consumers
from shim.dispatch.steps import StaleDecision
from shim.kube.objects import Pod
from shim.model.devices import CLAIM_FINALIZER, Allocation, ClaimGrant, Consumer, ResourceClaim


class Clashes:
    """Claims are named by key. Admin access and shares of a device never clash."""

    def __init__(self) -> None:
        self._written = _Holders()
        self._being_written = _Holders()
        # These have lost a clash and threaten nobody, so of two claims of ours one always stays.
        self._giving_way: set[str] = set()

    def observe(self, key: str, allocation: Allocation | None) -> list[str]:
        """Note what the claim holds now. Returns the claims that it clashes with."""
        self._written.record(key, allocation)
        return [rival for _, rival in self._written.rivals(key, allocation)] if allocation else []

    @contextmanager
    def writing(self, key: str, allocation: Allocation) -> Iterator[None]:
        self._being_written.record(key, allocation)
        try:
            yield
        finally:
            self._being_written.record(key, None)

    def require_none(self, key: str, allocation: Allocation) -> None:
        """Raise StaleDecision if the claim must give way, which it then does until `gave_way`."""
        for holders in (self._written, self._being_written):
            for device, rival in holders.rivals(key, allocation):
                if rival not in self._giving_way:
                    self._giving_way.add(key)
                    raise StaleDecision(f"device {device} was taken by claim {rival}")
        self._giving_way.discard(key)

    def gave_way(self, key: str) -> None:
        self._giving_way.discard(key)


class _Holders:
    def __init__(self) -> None:
        self._claims_of: dict[str, list[str]] = {}
        self._devices_of: dict[str, tuple[str, ...]] = {}

    def record(self, key: str, allocation: Allocation | None) -> None:
        for device in self._devices_of.pop(key, ()):
            self._claims_of[device].remove(key)
            if not self._claims_of[device]:
                del self._claims_of[device]
        if allocation:
            self._devices_of[key] = _exclusive_devices(allocation)
            for device in self._devices_of[key]:
                self._claims_of.setdefault(device, []).append(key)

    def rivals(self, key: str, allocation: Allocation) -> Iterator[tuple[str, str]]:
        """Each device of the allocation that another claim holds, with that claim."""
        for device in _exclusive_devices(allocation):
            yield from ((device, holder) for holder in self._claims_of.get(device, ()) if holder != key)


def _exclusive_devices(allocation: Allocation) -> tuple[str, ...]:
    return tuple(
        f"{result.driver}/{result.pool}/{result.device}"
        for result in allocation.devices.results
        if not result.admin_access and not result.share_id
    )


@dataclass
class SharedClaim:
    """Common to all our bindings in flight that use one claim."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    # By UID, the pods that want the claim and have not been cleared for binding yet.
    waiting: dict[str, Consumer] = field(default_factory=dict)
    # Whether the allocation goes with the last reservation. One that was made ahead of any pod stays.
    releasable: bool | None = None

    def note_origin(self, claim: ResourceClaim) -> None:
        if claim.status.allocation is None:
            self.releasable = True
        elif self.releasable is None:
            self.releasable = bool(claim.status.reserved_for) and CLAIM_FINALIZER in claim.metadata.finalizers


class ClaimReservations:
    def __init__(self, claims: ClaimClient, clashes: Clashes) -> None:
        self._claims = claims
        self._clashes = clashes
        self._shared: WeakValueDictionary[str, SharedClaim] = WeakValueDictionary()

    def shared(self, claim_uid: str) -> SharedClaim:
        """Lasts for as long as anybody holds it."""
        return self._shared.setdefault(claim_uid, SharedClaim())

    def begin(self, pod: Pod, grant: ClaimGrant) -> "ClaimReservation":
        """Announce that the pod is about to reserve the claim."""
        return ClaimReservation(self._claims, self._clashes, self.shared(grant.uid), pod, grant)


class ClaimReservation:
    def __init__(self, claims: ClaimClient, clashes: Clashes, shared: SharedClaim, pod: Pod, grant: ClaimGrant) -> None:
        self.key = f"{pod.metadata.namespace}/{grant.name}"
        self._claims = claims
        self._clashes = clashes
        self._shared = shared
        self._grant = grant
        self._pod = Consumer(resource="pods", name=pod.metadata.name, uid=pod.metadata.uid)
        shared.waiting[self._pod.uid] = self._pod

    async def write(self) -> None:
        async with self._shared.turn:
            with self._clashes.writing(self.key, self._grant.allocation):
                await self._claims.edit(self._claims.known(self.key, self._grant.uid), self._toward_reserved)
        self.verify()

    def verify(self) -> ResourceClaim:
        """The claim as last seen. Raises StaleDecision unless the pod may still count on it."""
        claim = self._claims.known(self.key, self._grant.uid)
        if claim is None:
            raise StaleDecision(f"claim {self._grant.name} was deleted")
        self._require_usable(claim)
        if not patches.is_reserved_for(claim, self._pod):
            raise StaleDecision(f"claim {self._grant.name} is no longer reserved for the pod")
        return claim

    def mark_failed(self) -> None:
        """The allocation has proved useless, so it is to go with the last reservation whoever made it."""
        self._shared.releasable = True

    def leave(self) -> None:
        """The pod is about to be bound, or has failed. No other pod's write reserves the claim for it any more."""
        self._shared.waiting.pop(self._pod.uid, None)

    async def withdraw(self) -> None:
        try:
            async with self._shared.turn:
                # The mirror may not show a write whose reply was lost.
                claim = await self._claims.refresh(self.key, self._grant.uid)
                await self._claims.edit(claim, self._toward_withdrawn)
        finally:
            self._clashes.gave_way(self.key)

    def _toward_reserved(self, claim: ResourceClaim) -> Patch | None:
        self._require_usable(claim)
        return patches.toward_reserved(claim, self._grant, self._pod, self._shared.waiting.values())

    def _toward_withdrawn(self, claim: ResourceClaim) -> Patch | None:
        self._shared.note_origin(claim)
        ours = self._shared.releasable and patches.is_allocated_as(claim, self._grant.allocation)
        if not self._shared.waiting and (ours or claim.status.allocation is None):
            return patches.toward_released(claim, self._pod.uid)
        return patches.toward_unreserved(claim, {self._pod.uid})

    def _require_usable(self, claim: ResourceClaim) -> None:
        patches.require_as_granted(claim, self._grant)
        self._shared.note_origin(claim)
        # Giving way helps only if it frees the devices. Any other clash is for the core to report.
        if self._shared.releasable and consumers(claim) <= self._shared.waiting.keys():
            self._clashes.require_none(self.key, self._grant.allocation)
