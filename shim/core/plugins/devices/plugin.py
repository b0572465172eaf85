"""Devices as a placement plugin."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from shim.core.plugins.candidates import Candidates, Counts
from shim.core.plugins.devices.allocator import ALLOCATED_ELSEWHERE, PREPARATION_STEPS, SEARCH_AGAIN, Allocator
from shim.core.plugins.devices.charges import with_overhead
from shim.core.plugins.devices.claims import Claim, overlapping
from shim.core.plugins.devices.cluster_search import OUT_OF_STEPS, ClusterSearch, copies_on
from shim.core.plugins.devices.index import DEVICES_CHANGED, Inventory
from shim.core.plugins.devices.parameters import ParameterSchemas
from shim.core.plugins.devices.pools import Device, positions, union
from shim.core.plugins.devices.problem import Problem
from shim.core.plugins.devices.reports import DeviceRecord, PoolRecord, device_records, pool_records
from shim.core.plugins.devices.requests import LEFTOVER, PodRequests, pod_requests, served_resources
from shim.core.plugins.devices.store import ClaimStore
from shim.core.plugins.plugin import Context, Plugin
from shim.core.state.asks import Ask
from shim.core.state.columns import Column
from shim.core.state.diagnosis import Cause, Diagnosis
from shim.core.state.hints import CAPACITY_FREED
from shim.core.state.nodes import Node
from shim.model.devices import (
    DISABLED_FEATURE,
    KINDS,
    NOTED_CLAIM_TAG,
    DeviceClass,
    DeviceGrant,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from shim.model.meta import KubeObject
from shim.model.resources import DEVICES_SUFFIX, add_into

RETRY_SECONDS = 1.0
# From Kubernetes 1.38, a node must declare this to have devices that take its CPU or memory. 1.37 has no such rule.
NODE_USES_FEATURE = "DRAExtraNodeAllocatableResources"
_LACKS_FEATURE = Cause(
    "node-feature", f"not declaring the feature {NODE_USES_FEATURE}", (DEVICES_CHANGED, CAPACITY_FREED)
)


class Devices(Plugin):
    name = "devices"
    grant_type = DeviceGrant
    kinds = KINDS | {DISABLED_FEATURE: KubeObject}

    def __init__(self, context: Context) -> None:
        """Raises ValueError if the parameter schemas are invalid."""
        super().__init__(context)
        schemas = _read_schemas(context.options.parameter_schemas)
        self._inventory = Inventory(context.nodes, context.outbox.refuse)
        self.evaluator = self._inventory.classes.evaluator
        # Others only read these two.
        self.device_index, self.store = self._inventory.device_index, ClaimStore(context, self._inventory)
        self._allocator = Allocator(context.nodes, self._inventory, self.store, schemas, context.options.spread_devices)
        self._declaring = Column(context.nodes, np.bool_, lambda node: NODE_USES_FEATURE in node.facts.features)

    def apply(self, key: str, kind: str, current: KubeObject | None) -> None:
        if kind == ResourceClaim.__name__ and isinstance(current, ResourceClaim | None):
            self.store.set_claim(key, current)
        elif kind == ResourceClaimTemplate.__name__ and isinstance(current, ResourceClaimTemplate | None):
            self.store.set_template(key, current)
        elif kind == ResourceSlice.__name__ and isinstance(current, ResourceSlice | None):
            self._devices_changed(self._inventory.set_slice(key, current))
        elif kind == DeviceTaintRule.__name__ and isinstance(current, DeviceTaintRule | None):
            self._devices_changed(self._inventory.set_taint_rule(key, current))
        elif kind == DeviceClass.__name__ and isinstance(current, DeviceClass | None):
            self._devices_changed(self._inventory.set_class(key, current))
            self._allocator.class_changed(key)
            self._reclassify_extended()
        elif kind == DISABLED_FEATURE:
            disabled = self._inventory.classes.disabled_features
            (disabled.add if current else disabled.discard)(key)
            self._reclassify_extended()

    def applies_to(self, ask: Ask) -> bool:
        return bool(ask.claims or ask.rules.extended_requests)

    def track(self, ask: Ask) -> None:
        self.store.track(ask)

    def untrack(self, ask: Ask) -> None:
        self.store.untrack(ask)

    def signature(self, ask: Ask) -> Hashable:
        return self._requests(ask).signature(ask), NOTED_CLAIM_TAG in ask.tags

    def serves(self, ask: Ask) -> tuple[str, ...]:
        return tuple(resource for resource, _ in served_resources(ask, self._inventory.classes))

    def prepare(self, ask: Ask, steps: int = PREPARATION_STEPS) -> bool:
        """Spends about so many of the evaluator's steps on the ask's selectors. True once `filter` will be quick.

        Other work may go on between two calls. Without them the answers are the same, and the first takes longer.
        """
        keys = self._begin_preparing(ask)
        return not keys or all(steps > 0 and self._allocator.advance(key, steps) for key in keys)

    def preparation(self, asks: Iterable[Ask]) -> Iterator[None]:
        """The same work for a query, with a pause at each item. The asks need to exist only during this call."""
        keys = [key for ask in asks for key in self._begin_preparing(ask)]

        def work() -> Iterator[None]:
            for key in dict.fromkeys(keys):
                while not self._allocator.advance(key, PREPARATION_STEPS):
                    yield None
                yield None

        return work()

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        requests = self._requests(ask)
        if requests.obstacle:
            candidates.block(requests.obstacle)
        elif ask.claims or requests.served:
            self._allocator.filter(ask, requests, candidates)

    def limit_copies(self, ask: Ask, copies: Counts) -> None:
        nodes, requests = self.context.nodes, self._requests(ask)
        for among, served in () if requests.obstacle else requests.divide(copies > 0, nodes):
            if (requests.open or served) and isinstance(
                search := self._allocator.search(ask, requests, served), ClusterSearch
            ):
                np.minimum(copies, copies_on(search, among, nodes), out=copies)

    def choose(self, ask: Ask, node: Node, candidates: Candidates) -> DeviceGrant | Cause | None:
        requests = self._requests(ask)
        grant = requests.obstacle or self._allocator.choose(ask, requests, node, candidates.headroom)
        if self._inventory.with_node_uses and isinstance(grant, DeviceGrant):
            grant = with_overhead(grant, ask, node, candidates.headroom, self._inventory)
            declaring = self._declaring.values()  # Any node that declares it shows that the release has the rule.
            if isinstance(grant, DeviceGrant) and grant.node_uses and declaring.any() and not declaring[node.index]:
                return _LACKS_FEATURE
        return grant

    def refused(self, ask: Ask, diagnosis: Diagnosis) -> None:
        self.retry_later(diagnosis.causes)
        # A crash can leave a claim reserved for a pod that then cannot run for another cause.
        suspects: list[Claim | None] = [claim for claim in self.store.used_by(ask) if ask.key in claim.reserved]
        for cause in diagnosis.causes:
            if cause.code in (ALLOCATED_ELSEWHERE, LEFTOVER) and not ask.placeholder:
                suspects += self.store.extended(ask) if cause.claim is None else [self.store.entries(ask)[cause.claim]]
        for claim in dict.fromkeys(suspects):
            if claim and claim.strands(ask):
                self.context.outbox.stranded_claim(claim.key, claim.uid, ask)

    def retry_later(self, causes: Iterable[Cause]) -> None:
        """If a search ran out of steps, give it more after a while."""
        if SEARCH_AGAIN not in self.context.timers and any(cause.code == OUT_OF_STEPS.code for cause in causes):
            self.context.timers.set(SEARCH_AGAIN, RETRY_SECONDS, self._search_again)

    def reserve(self, ask: Ask, node: Node) -> None:
        grant = ask.grants.get(self.name)
        self.store.reserve(ask, grant if isinstance(grant, DeviceGrant) else DeviceGrant())

    def unreserve(self, ask: Ask, node: Node) -> None:
        self.store.unreserve(ask)

    def set_cleaned_up(self, ask: Ask, gone: bool) -> None:
        self.store.set_cleaned_up(ask, gone)

    def capacity(self) -> dict[str, int]:
        """What all devices together would be charged."""
        return self._inventory.capacity()

    def counts(self, node: Node) -> Mapping[str, int]:
        """The most that pods on the node could be charged together for devices, whatever is in use now."""
        buckets = self.device_index.at(node)
        if len(buckets) == 1:
            return buckets[0].device_list.counts
        total: dict[str, int] = {}
        for bucket in buckets:
            add_into(total, bucket.device_list.counts)
        return total

    def least_charge(self, ask: Ask) -> dict[str, int]:
        """What a waiting ask will be charged at the least."""
        if not self.applies_to(ask):
            return {}
        requests = self._requests(ask)
        unlisted = tuple(pair for pair in requests.served if pair[0] not in self.context.nodes.capacity)
        return self._allocator.least_charge(ask, requests, unlisted)

    def least_devices(self, ask: Ask) -> dict[str, int]:
        """The part of that which counts the devices of each class."""
        return {name: count for name, count in self.least_charge(ask).items() if name.endswith(DEVICES_SUFFIX)}

    def holders(self, ask: Ask, node: Node) -> list[Ask]:
        """The placed asks that hold, or spend the counters of, devices on the node which a waiting ask could use."""
        if not self.applies_to(ask):
            return []
        requests = self._requests(ask)
        search = self._allocator.search(ask, requests, requests.served_on(node))
        if not isinstance(search, ClusterSearch):
            return []
        problem = Problem(search.demand, search.node_devices(node), (), spread=False)
        wanted = union(
            problem.tolerable(option, offer.adequate)
            for option, offer in problem.offers.items()
            if not option.spec.admin_access
        )
        devices = (device for position in positions(wanted) for device in overlapping(problem.devices[position]))
        claims = dict.fromkeys(claim for device in devices for claim in self.store.holdings.holders(device.id))
        return list(dict.fromkeys(user for claim in claims if ask.key not in claim.users for user in claim.placed))

    def sharers(self, ask: Ask) -> list[Ask] | None:
        """The other placed users of the ask's claims. None if one is reserved for something that we do not know."""
        claims = self.store.used_by(ask) if self.applies_to(ask) else []
        if any(uid not in claim.users for claim in claims for uid in claim.reserved):
            return None
        return list(dict.fromkeys(user for claim in claims for user in claim.placed if user is not ask))

    def class_serving(self, resource: str) -> str:
        """The name of the class that serves an extended resource, if any does."""
        return self._inventory.classes.serving(resource)

    def search(self, ask: Ask, node: Node) -> ClusterSearch | None:
        """Of what a waiting ask would need to be allocated on the node. None if no devices could serve it."""
        requests = self._requests(ask)
        search = self._allocator.search(ask, requests, requests.served_on(node))
        return search if isinstance(search, ClusterSearch) else None

    def claim(self, key: str) -> ResourceClaim | None:
        known = self.store.claims.get(key)
        return known.current if known else None

    def inventory(self) -> Iterator[DeviceRecord]:
        return device_records(self._inventory, self.store)

    def reached_from(self, node: Node) -> list[Device]:
        return [device for bucket in self.device_index.at(node) for device in bucket.device_list.devices]

    def pools(self) -> list[PoolRecord]:
        return pool_records(self._inventory)

    def _requests(self, ask: Ask) -> PodRequests:
        return pod_requests(ask, self.store, self._inventory.classes)

    def _begin_preparing(self, ask: Ask) -> list[Hashable]:
        for claim in self.store.entries(ask) if ask.claims else ():
            if claim and not claim.held and claim.has_expressions:
                return self._allocator.begin_preparing(ask, self._requests(ask))
        return []

    def _devices_changed(self, devices: list[Device]) -> None:
        self.store.devices_changed(devices)
        self.context.hints.announce(DEVICES_CHANGED)

    def _reclassify_extended(self) -> None:
        for ask in self.store.asks.values():
            if ask.rules.extended_requests:
                self.context.reclassify(ask)

    def _search_again(self) -> None:
        self._allocator.resume()
        self.context.hints.announce(SEARCH_AGAIN)


def _read_schemas(text: bytes) -> ParameterSchemas:
    try:
        return ParameterSchemas(msgspec.json.decode(text or b"[]", type=list[dict[str, Any]]))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the parameter schemas are invalid: {error}") from None
