"""One pod's hold on one claim, and what the holds on a shared claim must know of each other."""

import asyncio
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from shim.dispatch.claims import patches
from shim.dispatch.claims.clashes import Clashes
from shim.dispatch.claims.patches import Patch, consumers
from shim.dispatch.claims.store import ClaimStore
from shim.dispatch.steps import StaleDecision
from shim.kube.objects import Pod
from shim.model.devices import CLAIM_FINALIZER, ClaimGrant, Consumer, ResourceClaim


@dataclass
class Shared:
    """Common to all our bindings in flight that use one claim."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    # By UID, the pods that want the claim and have not been cleared for binding yet.
    applicants: dict[str, Consumer] = field(default_factory=dict)
    # Whether the allocation goes with the last reservation. One that was made ahead of any pod stays.
    releasable: bool | None = None

    def note_origin(self, claim: ResourceClaim) -> None:
        if claim.status.allocation is None:
            self.releasable = True
        elif self.releasable is None:
            self.releasable = bool(claim.status.reserved_for) and CLAIM_FINALIZER in claim.metadata.finalizers


class Reservations:
    def __init__(self, store: ClaimStore, clashes: Clashes) -> None:
        self._store = store
        self._clashes = clashes
        self._shared: WeakValueDictionary[str, Shared] = WeakValueDictionary()

    def shared(self, claim_uid: str) -> Shared:
        """Lasts for as long as anybody holds it."""
        return self._shared.setdefault(claim_uid, Shared())

    def apply(self, pod: Pod, grant: ClaimGrant) -> "Reservation":
        """Announce that the pod is about to reserve the claim."""
        return Reservation(self._store, self._clashes, self.shared(grant.uid), pod, grant)


class Reservation:
    def __init__(self, store: ClaimStore, clashes: Clashes, shared: Shared, pod: Pod, grant: ClaimGrant) -> None:
        self.key = f"{pod.metadata.namespace}/{grant.name}"
        self._store = store
        self._clashes = clashes
        self._shared = shared
        self._grant = grant
        self._pod = Consumer(resource="pods", name=pod.metadata.name, uid=pod.metadata.uid)
        shared.applicants[self._pod.uid] = self._pod

    async def write(self) -> None:
        async with self._shared.turn:
            with self._clashes.writing(self.key, self._grant.allocation):
                await self._store.edit(self._store.known(self.key, self._grant.uid), self._toward_reserved)
        self.verify()

    def verify(self) -> ResourceClaim:
        """The claim as last seen. Raises StaleDecision unless the pod may still count on it."""
        claim = self._store.known(self.key, self._grant.uid)
        if claim is None:
            raise StaleDecision(f"claim {self._grant.name} was deleted")
        self._require_usable(claim)
        if not patches.is_reserved_for(claim, self._pod):
            raise StaleDecision(f"claim {self._grant.name} is no longer reserved for the pod")
        return claim

    def condemn(self) -> None:
        """The allocation has proved useless, so it is to go with the last reservation whoever made it."""
        self._shared.releasable = True

    def stop_applying(self) -> None:
        """The pod is about to be bound, or has failed. No other pod's write reserves the claim for it any more."""
        self._shared.applicants.pop(self._pod.uid, None)

    async def withdraw(self) -> None:
        try:
            async with self._shared.turn:
                # The mirror may not show a write whose reply was lost.
                claim = await self._store.refresh(self.key, self._grant.uid)
                await self._store.edit(claim, self._toward_withdrawn)
        finally:
            self._clashes.gave_way(self.key)

    def _toward_reserved(self, claim: ResourceClaim) -> Patch | None:
        self._require_usable(claim)
        return patches.toward_reserved(claim, self._grant, self._pod, self._shared.applicants.values())

    def _toward_withdrawn(self, claim: ResourceClaim) -> Patch | None:
        self._shared.note_origin(claim)
        ours = self._shared.releasable and patches.is_allocated_as(claim, self._grant.allocation)
        if not self._shared.applicants and (ours or claim.status.allocation is None):
            return patches.toward_released(claim, self._pod.uid)
        return patches.toward_unreserved(claim, {self._pod.uid})

    def _require_usable(self, claim: ResourceClaim) -> None:
        patches.require_as_granted(claim, self._grant)
        self._shared.note_origin(claim)
        # Giving way helps only if it frees the devices. Any other clash is for the core to report.
        if self._shared.releasable and consumers(claim) <= self._shared.applicants.keys():
            self._clashes.require_none(self.key, self._grant.allocation)
