"""Finds nodes and devices for a pod within its quotas, and spells the allocation. Changes nothing but its caches."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from uuid import NAMESPACE_URL, uuid5

import numpy as np
from numpy.typing import NDArray

from shim.core.plugins.candidates import Candidates, Tier
from shim.core.plugins.devices.charges import (
    beyond_request,
    charge_of,
    charges_to_store,
    is_exclusive_to_another_pod,
    least_charge_of,
    quota_cause,
    quota_left,
)
from shim.core.plugins.devices.claims import Claim, freed
from shim.core.plugins.devices.classes import Steps, finish
from shim.core.plugins.devices.cluster_search import OUT_OF_STEPS, ClusterSearch
from shim.core.plugins.devices.index import DEVICES_CHANGED, Inventory, label_hints, reaches
from shim.core.plugins.devices.node_states import NodeStates, Projection
from shim.core.plugins.devices.parameters import ParameterSchemas
from shim.core.plugins.devices.pools import Device
from shim.core.plugins.devices.problem import LACKS_FEATURE, Caps, Pick
from shim.core.plugins.devices.requests import (
    ClaimRefusal,
    Demand,
    ExtendedClaim,
    Option,
    PodRequests,
    Served,
    UnmeetableError,
)
from shim.core.plugins.devices.search import SLACK_RANGE
from shim.core.plugins.devices.store import ClaimStore
from shim.core.state.accounts import DEVICE_QUOTA
from shim.core.state.asks import Ask
from shim.core.state.columns import Column
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import CAPACITY_FREED, Hint
from shim.core.state.nodes import Mask, Node, NodeTable
from shim.model.devices import (
    NOTED_CLAIM_TAG,
    OPTIONAL_OPERATIONS_FEATURE,
    AllocatedDevices,
    Allocation,
    ClaimGrant,
    ClaimSpec,
    DeviceConfiguration,
    DeviceGrant,
    DeviceResult,
    ExtendedGrant,
)
from shim.model.resources import Resources, add_into
from shim.model.selectors import NodeSelector, NodeSelectorTerm, Requirement
from shim.util.caches import LRU

ALLOCATED_ELSEWHERE = "claim-allocated-elsewhere"
# From Kubernetes 1.37 that status cannot be cleared, and the kubelet would wait for ever for the claim that it names.
_CLAIM_NOTED = Cause(
    "no-device",
    "the node uses a device plugin, and the pod's status already names a claim",
    (CAPACITY_FREED,),
    subject="extended resources",
)

# Searches are kept while they cover at most this many nodes between them.
_SEARCHED_NODES = 256_000
_MAX_SEARCHES = 1024
_MAX_PROJECTIONS = 32
_MAX_PINS = 64
PREPARATION_STEPS = 10_000  # about 10 ms


class Allocator:
    def __init__(
        self, nodes: NodeTable, inventory: Inventory, store: ClaimStore, schemas: ParameterSchemas, spread: bool
    ) -> None:
        self._store = store
        self._nodes, self._inventory, self._schemas, self._spread = nodes, inventory, schemas, spread
        self._searches: dict[Hashable, ClusterSearch | ClaimRefusal] = {}  # the least recently used first
        self._preparations: LRU[Hashable, Steps[None]] = LRU(_MAX_SEARCHES)  # unfinished
        self._states_by_projection: LRU[Projection, NodeStates] = LRU(_MAX_PROJECTIONS)
        self._can_skip = Column(nodes, np.bool_, lambda node: OPTIONAL_OPERATIONS_FEATURE in node.facts.features)
        self._pins: LRU[NodeSelector, Column[np.bool_]] = LRU(_MAX_PINS)

    def filter(self, ask: Ask, requests: PodRequests, candidates: Candidates) -> None:
        """Also scores the nodes, as that falls out of the same search."""
        own = self.search(ask, requests, ())
        if isinstance(own, ClaimRefusal):
            candidates.block(cause_of(requests, own, (DEVICES_CHANGED,)))
            return
        left = self._quota_left(ask, requests, candidates.headroom)
        least = self._least_open_charge(requests) if left else {}
        for resource, amount in left.items():
            if least.get(resource, 0) + ask.resources.get(resource, 0) > amount:
                hints = (DEVICES_CHANGED, *[claim.hint for claim in requests.allocated.values()])
                candidates.block(quota_cause(resource, hints))
                return
        # A claim that could be released comes last, so that it is blamed only for nodes that nothing else rules out.
        for entry, claim in sorted(requests.allocated.items(), key=lambda item: item[1].strands(ask)):
            if is_exclusive_to_another_pod(claim, ask, self._inventory):
                text = (
                    "is in use by another pod, and its devices are CPU or memory of the node, which pods cannot share"
                )
                candidates.block(Cause("claim-full", text, (claim.hint,), entry))
                return
            if claim.held and (selector := claim.held.node_selector):
                hints = (claim.hint, *label_hints(selector))
                candidates.keep(
                    self._pinned(selector), Cause(ALLOCATED_ELSEWHERE, "is allocated elsewhere", hints, entry)
                )
            if claim.held and any(result.skip_node_operations for result in claim.held.devices.results):
                candidates.keep(
                    self._can_skip.values(),
                    Cause(ALLOCATED_ELSEWHERE, LACKS_FEATURE, (claim.hint, CAPACITY_FREED), entry),
                )
        for among, served in requests.divide(candidates.mask, self._nodes):
            if not served and requests.served and NOTED_CLAIM_TAG in ask.tags:
                candidates.keep(~among, _CLAIM_NOTED)
            elif requests.open or served:
                self._filter_nodes(ask, requests, served, left, among, candidates)

    def choose(self, ask: Ask, requests: PodRequests, node: Node, headroom: Resources) -> DeviceGrant | Cause | None:
        served = requests.served_on(node)
        grants = {
            entry: self._grant(claim, claim.held, fresh=claim.assumed)
            for entry, claim in requests.allocated.items()
            if claim.held
        }
        if not (requests.open or served):
            return DeviceGrant(tuple(grants.values())) if grants else None
        search = self.search(ask, requests, served)
        if isinstance(search, ClaimRefusal):
            return cause_of(requests, search, (DEVICES_CHANGED,))
        caps = self._caps(ask, search, served, self._quota_left(ask, requests, headroom))
        if (picks := search.picks(node, caps)) is None:
            return self._causes(requests, search, caps).at(node)
        spell = partial(
            allocation, search.demand, picks=picks, devices=search.node_devices(node).devices, node=node.name
        )
        for number, (entry, claim) in enumerate(requests.open.items()):
            grants[entry] = self._grant(claim, spell(number, claim.uid or claim.key), fresh=True)
        extended = None
        if served:
            made = requests.extended_claim(ask, served)
            allocated = spell(len(requests.open), ask.key)
            extended = ExtendedGrant(made.spec, allocated, made.mappings, charges_to_store(allocated, self._inventory))
        return DeviceGrant(tuple([grants[entry] for entry in sorted(grants)]), extended)

    def _grant(self, claim: Claim, allocated: Allocation, *, fresh: bool) -> ClaimGrant:
        charges = charges_to_store(allocated, self._inventory) if fresh else ""
        return ClaimGrant(claim.name, claim.uid, allocated, fresh, charges)

    def least_charge(self, ask: Ask, requests: PodRequests, served: Served) -> dict[str, int]:
        total = self._least_open_charge(requests)
        for claim in requests.allocated.values():
            if not claim.payer:
                add_into(total, charge_of(claim, self._inventory))
        if served:
            charge = least_charge_of(requests.extended_claim(ask, served).spec, self._inventory)
            add_into(total, beyond_request(charge, ask, dict(served)))
        return total

    def search(self, ask: Ask, requests: PodRequests, served: Served) -> ClusterSearch | ClaimRefusal:
        """Of the open claims, followed by the claim for the `served` extended resources."""
        claims = _claims_to_allocate(ask, requests, served)
        key = tuple([claim.spec_json for claim in claims])
        self._searches[key] = search = self._searches.pop(key, None) or finish(self._new_search(key, claims))
        return search

    def begin_preparing(self, ask: Ask, requests: PodRequests) -> list[Hashable]:
        """The keys of the work that is left to do, for `advance`. It needs the ask no more."""
        keys: list[Hashable] = []
        if requests.open:
            for _, served in requests.divide(self._nodes.present, self._nodes):
                claims = _claims_to_allocate(ask, requests, served)
                known = self._searches.get(key := tuple([claim.spec_json for claim in claims]))
                if known is None or (isinstance(known, ClusterSearch) and not known.prepared):
                    self._preparations.fetch(key, partial(self._preparation, key, claims))
                    keys.append(key)
        return keys

    def advance(self, key: Hashable, steps: int) -> bool:
        """True when the work is done."""
        if key not in self._preparations:
            return True
        evaluator = self._inventory.classes.evaluator
        limit = evaluator.steps + steps
        for spent in self._preparations[key]:
            evaluator.steps += spent
            if evaluator.steps >= limit:
                return False
        del self._preparations[key]
        return True

    def _preparation(self, key: Hashable, claims: list[Claim | ExtendedClaim]) -> Steps[None]:
        search = self._searches.get(key) or (yield from self._new_search(key, claims))
        if isinstance(search, ClusterSearch):
            yield from search.prepare()

    def _new_search(self, key: Hashable, claims: list[Claim | ExtendedClaim]) -> Steps[ClusterSearch | ClaimRefusal]:
        search: ClusterSearch | ClaimRefusal
        try:
            demand = Demand([claim.spec for claim in claims if claim.spec], self._inventory.classes, self._schemas)
            yield from demand.compile()
        except UnmeetableError as error:
            search = error.refusal
        else:
            search = ClusterSearch(demand, self._nodes, self._node_states(Projection.of(demand)), self._spread)
        while len(self._searches) > min(_MAX_SEARCHES, _SEARCHED_NODES // len(self._nodes.slots)):
            del self._searches[next(iter(self._searches))]
        return self._searches.setdefault(key, search)

    def class_changed(self, name: str) -> None:
        self._preparations.clear()
        for key, search in list(self._searches.items()):
            if isinstance(search, ClaimRefusal) or name in search.demand.class_names:
                del self._searches[key]

    def resume(self) -> None:
        """Go on with the unfinished searches of one demand, so that the pause stays short however many there are."""
        for search in reversed(self._searches.values()):
            if isinstance(search, ClusterSearch) and search.resume():
                return

    def _node_states(self, projection: Projection) -> NodeStates:
        return self._states_by_projection.fetch(
            projection, lambda: NodeStates(projection, self._nodes, self._inventory.device_index)
        )

    def _filter_nodes(
        self, ask: Ask, requests: PodRequests, served: Served, left: Resources, among: Mask, candidates: Candidates
    ) -> None:
        search = self.search(ask, requests, served)
        if isinstance(search, ClaimRefusal):
            candidates.keep(~among, cause_of(requests, search, (DEVICES_CHANGED, CAPACITY_FREED)))
            return
        caps = self._caps(ask, search, served, left)
        outcomes = search.read(among, caps)
        fits, causes = outcomes.fits(), self._causes(requests, search, caps)
        if not (fits & among).any():
            for cause, nodes in causes.grouped(among, outcomes.outcome(), self._nodes):
                candidates.keep(~nodes, cause)
            return
        candidates.keep(fits | ~among, causes.at)
        waste = outcomes.waste() * among
        size = np.floor(waste / SLACK_RANGE)
        candidates.score(Tier.DEVICE_SIZE, -size)
        candidates.score(Tier.DEVICE_FIT, size * SLACK_RANGE - waste)
        if len(search.demand.options) > len(search.demand.requests):
            candidates.score(Tier.DEVICE_ALTERNATIVE, -outcomes.rank() * among)

    def _quota_left(self, ask: Ask, requests: PodRequests, headroom: Resources) -> dict[str, int]:
        return quota_left(ask, requests.allocated.values(), self._store.shared, headroom, self._inventory)

    def _least_open_charge(self, requests: PodRequests) -> dict[str, int]:
        total: dict[str, int] = {}
        for claim in requests.open.values():
            add_into(total, least_charge_of(claim.spec, self._inventory))
        return total

    def _caps(self, ask: Ask, search: ClusterSearch, served: Served, left: Resources) -> Caps:
        """The quotas that the demand could run into. What a device plugin serves is not found by the search."""
        caps = []
        for resource, amount in sorted(left.items()):
            rest = max(0, amount - ask.resources.get(resource, 0) * (resource not in dict(served)))
            if rest < search.demand.most_devices * self._inventory.largest_charge(resource):
                caps.append((resource, rest))
        return tuple(caps)

    def _causes(self, requests: PodRequests, search: ClusterSearch, caps: Caps) -> "Causes":
        return Causes(requests, search, caps, self._inventory.device_index.label_hints)

    def _pinned(self, selector: NodeSelector) -> Mask:
        match [(*term.match_fields, *term.match_expressions) for term in selector.node_selector_terms]:
            case [(Requirement(key=key, operator="In", values=names),)] if key == NODE_NAME_FIELD:
                mask = np.zeros_like(self._nodes.present)
                for node in filter(None, map(self._nodes.by_name.get, names)):
                    mask[node.index] = reaches(selector, node)
                return mask
        return self._pins.fetch(selector, lambda: Column(self._nodes, np.bool_, partial(reaches, selector))).values()


def _claims_to_allocate(ask: Ask, requests: PodRequests, served: Served) -> list[Claim | ExtendedClaim]:
    return [*requests.open.values(), *([requests.extended_claim(ask, served)] if served else ())]


SEARCH_AGAIN: Hint = "search for devices again"


class Causes:
    def __init__(self, requests: PodRequests, search: ClusterSearch, caps: Caps, labels: tuple[Hint, ...]) -> None:
        self._requests, self._search, self._caps, self._labels = requests, search, caps, labels
        self._made: dict[ClaimRefusal, Cause] = {}

    def at(self, node: Node) -> Cause:
        refusal = self._refusal(node)
        if refusal not in self._made:
            hints = tuple(self._waits(refusal))
            is_quota = refusal.code == DEVICE_QUOTA
            self._made[refusal] = (
                quota_cause(refusal.text, hints) if is_quota else cause_of(self._requests, refusal, hints)
            )
        return self._made[refusal]

    def grouped(self, among: Mask, outcome: NDArray[np.int64], nodes: NodeTable) -> Iterator[tuple[Cause, Mask]]:
        """Each cause with its nodes, at the cost of one diagnosis for each distinct outcome."""
        indexes = np.flatnonzero(among)
        _, samples, alike = np.unique(outcome[indexes], return_index=True, return_inverse=True)
        numbers: dict[Cause, int] = {}
        by_outcome = [numbers.setdefault(self.at(nodes.at(index)), len(numbers)) for index in indexes[samples].tolist()]
        by_node = np.full(len(among), -1)
        by_node[indexes] = np.array(by_outcome, np.int64)[alike]
        # In a fixed order, so that the message changes only when its facts do.
        for cause in sorted(numbers, key=lambda cause: (cause.code != "no-device", cause.text)):
            yield cause, by_node == numbers[cause]

    def _refusal(self, node: Node) -> ClaimRefusal:
        search, caps = self._search, self._caps
        if not caps or search.picks(node, ()) is None:
            return search.refusal(node)
        if search.gave_up(node, caps):
            return OUT_OF_STEPS
        binding = next((cap for cap in caps if search.picks(node, (cap,)) is None), min(caps, key=lambda cap: cap[1]))
        return ClaimRefusal(DEVICE_QUOTA, binding[0])

    def _waits(self, refusal: ClaimRefusal) -> Iterator[Hint]:
        yield from (DEVICES_CHANGED, CAPACITY_FREED, *self._labels, *map(freed, self._search.demand.class_names))
        yield from (claim.hint for claim in self._requests.allocated.values())
        if refusal == OUT_OF_STEPS:
            yield SEARCH_AGAIN


def cause_of(requests: PodRequests, refusal: ClaimRefusal, hints: tuple[Hint, ...]) -> Cause:
    entries = list(requests.open)
    if refusal.claim < len(entries):
        return Cause(refusal.code, refusal.text, hints, entries[refusal.claim])
    return Cause(refusal.code, refusal.text, hints, subject="extended resources")


NODE_NAME_FIELD = "metadata.name"


def allocation(
    demand: Demand, claim: int, identity: str, picks: Sequence[Pick], devices: Sequence[Device], node: str
) -> Allocation:
    """For one of the demand's claims. Share IDs derive from `identity`, so equal decisions are spelled alike."""
    own = sorted(
        (pick for pick in picks if pick.option.claim == claim), key=lambda pick: (pick.option.number, pick.position)
    )
    results = tuple([_result(option, devices[position], identity) for option, position in own])
    config = tuple(_config(demand.specs[claim], list(dict.fromkeys(pick.option for pick in own))))
    return Allocation(AllocatedDevices(results, config), _node_selector([devices[at] for _, at in own], node))


def _result(option: Option, device: Device, identity: str) -> DeviceResult:
    requested = option.spec.capacity.requests if option.spec.capacity else {}
    return DeviceResult(
        option.name,
        *device.id,
        admin_access=option.spec.admin_access,
        tolerations=option.spec.tolerations,
        binding_conditions=device.spec.binding_conditions,
        binding_failure_conditions=device.spec.binding_failure_conditions,
        skip_node_operations=device.skipped_operations,
        share_id=str(uuid5(NAMESPACE_URL, f"{identity}/{option.name}/{device.id}")) if device.shareable else "",
        consumed_capacity=device.spell_share(requested) if device.shareable and not option.spec.admin_access else {},
    )


def _config(spec: ClaimSpec, chosen: list[Option]) -> Iterator[DeviceConfiguration]:
    """The classes' and then the claim's, without what concerns only alternatives that were not chosen."""
    for name, device_class in {option.spec.device_class_name: option.device_class for option in chosen}.items():
        for entry in device_class.spec.config:
            requests = tuple(option.name for option in chosen if option.spec.device_class_name == name)
            yield DeviceConfiguration("FromClass", requests, entry.opaque)
    for entry in spec.devices.config:
        if not entry.requests or any(name in entry.requests for each in chosen for name in (each.name, each.request)):
            yield DeviceConfiguration("FromClaim", entry.requests, entry.opaque)


def _node_selector(devices: list[Device], node: str) -> NodeSelector | None:
    """The nodes that reach all of the devices."""
    terms: list[NodeSelectorTerm] = []
    for device in devices:
        reach = device.reach
        if isinstance(reach, str) or device.spec.binds_to_node or (reach and len(reach.node_selector_terms) > 1):
            return NodeSelector((NodeSelectorTerm(match_fields=(Requirement(NODE_NAME_FIELD, "In", (node,)),)),))
        terms += reach.node_selector_terms if reach else ()
    if not terms:
        return None
    expressions = dict.fromkeys(requirement for term in terms for requirement in term.match_expressions)
    fields = dict.fromkeys(requirement for term in terms for requirement in term.match_fields)
    return NodeSelector((NodeSelectorTerm(tuple(expressions), tuple(fields)),))
