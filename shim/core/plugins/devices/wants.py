"""Where each of a waiting pod's claims stands: not usable, allocated already, or still to be allocated."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from shim.core.plugins.devices.book import ClaimBook
from shim.core.plugins.devices.claim import Claim
from shim.core.plugins.devices.classes import Classes
from shim.core.plugins.devices.extended import ExtendedClaim, Served, extended_claim
from shim.core.plugins.devices.pools import unimplemented
from shim.core.state.asks import COPY_PREFIX, Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.nodes import Mask, Node, NodeTable
from shim.model.devices import MAX_RESERVATIONS, SEVERAL_MAPPINGS_FEATURE
from shim.model.wire import UNMADE_CLAIM

LEFTOVER = "extended-claim-left"


@dataclass(slots=True)
class Wants:
    """Claims go by their place in `Ask.claims`."""

    obstacle: Cause | None = None
    allocated: dict[int, Claim] = field(default_factory=dict)
    open: dict[int, Claim] = field(default_factory=dict)
    served: Served = ()
    several_mappings: bool = True

    def signature(self, ask: Ask) -> Hashable:
        return (
            self.obstacle,
            self.served,
            *[(entry, claim.spec_json) for entry, claim in self.open.items()],
            *[(entry, claim.key, ask.key in claim.reserved) for entry, claim in self.allocated.items()],
        )

    def extended_claim(self, ask: Ask, served: Served) -> ExtendedClaim:
        return extended_claim(ask.rules.extended_requests, served, self.several_mappings)

    def served_on(self, node: Node) -> Served:
        """A node that lists a resource itself serves it through its device plugin."""
        return tuple(pair for pair in self.served if pair[0] not in node.capacity)

    def divide(self, among: Mask, nodes: NodeTable) -> Iterator[tuple[Mask, Served]]:
        """The nodes, by which of the extended resources need devices there."""
        if not self.served:
            yield among.copy(), ()
            return
        left = among.copy()
        while left.any():
            sample = nodes.at(int(left.argmax()))
            alike = left.copy()
            for resource, _ in self.served:
                alike &= nodes.offering(resource) == (resource in sample.capacity)
            left &= ~alike
            yield alike, self.served_on(sample)


def served_resources(ask: Ask, classes: Classes) -> Served:
    resources = dict.fromkeys(request.resource for request in ask.rules.extended_requests if request.count > 0)
    return tuple((resource, name) for resource in resources if (name := classes.serving(resource)))


def wants_of(ask: Ask, book: ClaimBook, classes: Classes) -> Wants:
    wants = Wants(served=served_resources(ask, classes) if ask.rules.extended_requests else ())
    wants.several_mappings = SEVERAL_MAPPINGS_FEATURE not in classes.disabled_features
    claims = book.entries(ask)
    for entry, claim in enumerate(claims):
        if claim is None:
            return Wants(Cause("claim-missing", _unmade(ask, ask.claims[entry].template, book), (), entry))
        if found := _obstacle(ask, entry, claim):
            return Wants(Cause(*found, ((claim.source or claim).hint,), entry))
        if claims.index(claim) == entry:
            (wants.allocated if claim.held else wants.open)[entry] = claim
    for claim in book.extended(ask):
        if claim.held:
            return Wants(Cause(LEFTOVER, f"claim {claim.name} of an earlier attempt is being removed", (claim.hint,)))
    return wants


def _unmade(ask: Ask, template: str, book: ClaimBook) -> str:
    if template and not book.template(f"{ask.namespace}/{template}"):
        return f"template {template} does not exist"
    return f"{UNMADE_CLAIM} {template} yet" if template else "has not been made yet"


def _obstacle(ask: Ask, entry: int, claim: Claim) -> tuple[str, str] | None:
    template = ask.claims[entry].template
    if (unknown := (claim.source or claim).unknown_field) and not claim.held:
        return "claim-invalid", unimplemented(unknown)
    if claim.source:
        kind = "claim" if template.startswith(COPY_PREFIX) else "template"
        return None if claim.spec else ("claim-missing", f"{kind} {template.removeprefix(COPY_PREFIX)} does not exist")
    if claim.current is None:
        return "claim-missing", "does not exist"
    metadata = claim.current.metadata
    if metadata.deletion_timestamp:
        return "claim-deleting", "is being deleted"
    if template and not ask.placeholder and not (metadata.controller and metadata.controller.uid == ask.key):
        return "claim-not-owned", "was not made for this pod"
    if claim.full and ask.key not in claim.reserved:
        return "claim-full", f"is already reserved for the most pods that can share it, {MAX_RESERVATIONS}"
    return None
