"""The claim service: allocation for a client that has claims but no ask, with the same search and holdings as pods."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from shim.core.plugins.candidates import Candidates
from shim.core.plugins.devices.plugin import Devices
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.nodes import Mask, Node, NodeTable
from shim.model.devices import Allocation, ClaimStatus, DeviceGrant, ResourceClaim
from shim.model.rules import PodClaim

MAX_CLAIMS = 64

_KIND = ResourceClaim.__name__
_UNKNOWN_NODE = "the node does not exist"
_NOT_A_CANDIDATE = Cause("node-closed", "closed, cordoned or not ready")


class NoAllocationError(Exception):
    pass


class _ExplainedCandidates(Candidates):
    """Keeps the cause of every node that is removed, and not only the counts."""

    def __init__(self, nodes: NodeTable, candidates: Mask) -> None:
        super().__init__(nodes, {})
        self.mask &= candidates
        self.causes: dict[Node, Cause] = {}

    def keep(self, allowed: Mask, cause: Cause | Callable[[Node], Cause]) -> None:
        for node in map(self.nodes.at, np.flatnonzero(self.mask & ~allowed).tolist()):
            self.causes[node] = cause if isinstance(cause, Cause) else cause(node)
        super().keep(allowed, cause)


class ClaimService:
    """Its methods raise ValueError for claims that could not be one pod's."""

    def __init__(self, devices: Devices, nodes: NodeTable) -> None:
        self._devices, self._nodes = devices, nodes

    def unsuitable(self, claims: Sequence[ResourceClaim], names: Sequence[str]) -> dict[str, str]:
        """The reason of each node that cannot serve all of the claims."""
        with self._temporary_ask(claims) as ask:
            return self._reasons(ask, self._filter(ask, names), names)

    def allocate(self, claims: Sequence[ResourceClaim], name: str) -> tuple[str, list[Allocation]]:
        """On the node of that name, or without one on the best. Raises NoAllocationError."""
        with self._temporary_ask(claims) as ask:
            known = [self._devices.claim(claim.metadata.key) or claim for claim in claims]
            held = [claim.status.allocation for claim in known if claim.status.allocation]
            if len(held) == len(claims) and not name:
                node = next(self._filter(ask, list(self._nodes.by_name)).best_first(fullest_first=False), None)
                return node.name if node else "", held
            candidates = self._on(ask, name) if name else self._anywhere(ask)
            node = next(candidates.best_first(fullest_first=False))
            grant = self._devices.choose(ask, node, candidates)
        assert isinstance(grant, DeviceGrant)
        for claim, granted in zip(known, grant.claims, strict=True):
            status = replace(claim.status, allocation=granted.allocation)
            self._devices.apply(claim.metadata.key, _KIND, replace(claim, status=status))
        return node.name, [granted.allocation for granted in grant.claims]

    def deallocate(self, key: str, uid: str) -> None:
        known = self._devices.claim(key)
        if known and known.metadata.uid == uid:
            self._devices.apply(key, _KIND, None)

    def _on(self, ask: Ask, name: str) -> Candidates:
        candidates = self._filter(ask, [name])
        if reason := self._reasons(ask, candidates, [name]).get(name):
            raise NoAllocationError(f"node {name}: {reason}")
        return candidates

    def _anywhere(self, ask: Ask) -> Candidates:
        candidates = Candidates(self._nodes, {})
        candidates.keep(
            np.array([node is not None and node.takes_pods for node in self._nodes.slots]), _NOT_A_CANDIDATE
        )
        self._devices.filter(ask, candidates)
        if candidates.blocker or not candidates.mask.any():
            diagnosis = candidates.diagnosis()
            self._devices.retry_later(diagnosis.causes)
            raise NoAllocationError(diagnosis.describe(ask))
        return candidates

    def _filter(self, ask: Ask, names: Sequence[str]) -> _ExplainedCandidates:
        named = np.zeros_like(self._nodes.present)
        named[[node.index for node in map(self._nodes.by_name.get, names) if node]] = True
        candidates = _ExplainedCandidates(self._nodes, named)
        self._devices.filter(ask, candidates)
        self._devices.retry_later(candidates.causes.values())
        return candidates

    def _reasons(self, ask: Ask, candidates: _ExplainedCandidates, names: Sequence[str]) -> dict[str, str]:
        reasons = {}
        for name in names:
            if (node := self._nodes.by_name.get(name)) is None:
                reasons[name] = _UNKNOWN_NODE
            elif cause := candidates.blocker or candidates.causes.get(node):
                reasons[name] = cause.describe(ask)
        return reasons

    @contextmanager
    def _temporary_ask(self, claims: Sequence[ResourceClaim]) -> Iterator[Ask]:
        """An ask for the claims. Those that are not known yet are known until the block ends."""
        self._check(claims)
        before = {claim.metadata.key: self._devices.claim(claim.metadata.key) for claim in claims}
        new = [claim for claim in claims if _uid(before[claim.metadata.key]) != claim.metadata.uid]
        for claim in new:
            self._devices.apply(claim.metadata.key, _KIND, replace(claim, status=ClaimStatus()))
        entries = tuple(PodClaim(claim.metadata.name, claim.metadata.name) for claim in claims)
        # No pod has an empty key.
        ask = Ask("", {}, namespace=claims[0].metadata.namespace, claims=entries)
        self._devices.track(ask)
        try:
            yield ask
        finally:
            self._devices.untrack(ask)
            for claim in new:
                self._devices.apply(claim.metadata.key, _KIND, before[claim.metadata.key])

    def _check(self, claims: Sequence[ResourceClaim]) -> None:
        if not 0 < len(claims) <= MAX_CLAIMS:
            raise ValueError(f"a request takes from 1 to {MAX_CLAIMS} claims, and this one has {len(claims)}")
        if len({claim.metadata.key for claim in claims}) < len(claims):
            raise ValueError("a claim is given twice")
        for metadata in (claim.metadata for claim in claims):
            if not (metadata.name and metadata.uid):
                raise ValueError("a claim needs a name and a UID")
            if metadata.namespace != claims[0].metadata.namespace:
                raise ValueError("the claims of one pod must be in one namespace")
            known = self._devices.claim(metadata.key)
            if known and known.status.allocation and known.metadata.uid != metadata.uid:
                raise ValueError(f"claim {metadata.key} is still allocated under the UID {known.metadata.uid}")


def _uid(claim: ResourceClaim | None) -> str:
    return claim.metadata.uid if claim else ""
