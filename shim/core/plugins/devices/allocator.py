"""Finds nodes and devices for what a pod wants, within its quotas. Changes nothing but its caches."""

from collections.abc import Hashable
from functools import partial

import numpy as np

from shim.core.plugins.candidates import Candidates, Tier
from shim.core.plugins.devices.book import ClaimBook
from shim.core.plugins.devices.causes import DEVICES_CHANGED, Causes, cause_of, quota_cause
from shim.core.plugins.devices.charges import beyond_request, charge_of, least_charge_of, quota_left
from shim.core.plugins.devices.claim import Claim
from shim.core.plugins.devices.classes import Steps, finish
from shim.core.plugins.devices.demand import Demand, Refusal, UnmeetableError
from shim.core.plugins.devices.extended import ExtendedClaim, Served
from shim.core.plugins.devices.fitness import SLACK_RANGE
from shim.core.plugins.devices.inventory import Inventory
from shim.core.plugins.devices.layout import Layout, Lens
from shim.core.plugins.devices.overhead import is_anothers
from shim.core.plugins.devices.parameters import ParameterSchemas
from shim.core.plugins.devices.problem import Caps
from shim.core.plugins.devices.results import NODE_NAME_FIELD, allocation
from shim.core.plugins.devices.shelves import label_hints, reaches
from shim.core.plugins.devices.site import LACKS_FEATURE
from shim.core.plugins.devices.survey import Survey
from shim.core.plugins.devices.wants import Wants
from shim.core.state.asks import Ask
from shim.core.state.columns import Column
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import ROOM
from shim.core.state.nodes import Mask, Node, NodeTable
from shim.model.devices import NOTED_CLAIM_TAG, OPTIONAL_OPERATIONS_FEATURE, ClaimGrant, DeviceGrant, ExtendedGrant
from shim.model.resources import Resources, add_into
from shim.model.selectors import NodeSelector, Requirement
from shim.util.caches import LRU

ALLOCATED_ELSEWHERE = "claim-allocated-elsewhere"
# From Kubernetes 1.37 that status cannot be cleared, and the kubelet would wait for ever for the claim that it names.
_CLAIM_NOTED = Cause(
    "no-device",
    "the node uses a device plugin, and the pod's status already names a claim",
    (ROOM,),
    subject="extended resources",
)

# Surveys are kept while they cover at most this many nodes between them.
_SURVEYED_NODES = 256_000
_MAX_SURVEYS = 1024
_MAX_LAYOUTS = 32
_MAX_PINS = 64
PREPARATION_STEPS = 10_000  # about 10 ms


class Allocator:
    def __init__(
        self, nodes: NodeTable, inventory: Inventory, book: ClaimBook, schemas: ParameterSchemas, spread: bool
    ) -> None:
        self._book = book
        self._nodes, self._inventory, self._schemas, self._spread = nodes, inventory, schemas, spread
        self._surveys: dict[Hashable, Survey | Refusal] = {}  # the least recently used first
        self._preparations: LRU[Hashable, Steps[None]] = LRU(_MAX_SURVEYS)  # unfinished
        self._layouts: LRU[Lens, Layout] = LRU(_MAX_LAYOUTS)
        self._can_skip = Column(nodes, np.bool_, lambda node: OPTIONAL_OPERATIONS_FEATURE in node.facts.features)
        self._pins: LRU[NodeSelector, Column[np.bool_]] = LRU(_MAX_PINS)

    def filter(self, ask: Ask, wants: Wants, candidates: Candidates) -> None:
        """Also scores the nodes, as that falls out of the same search."""
        own = self.survey(ask, wants, ())
        if isinstance(own, Refusal):
            candidates.block(cause_of(wants, own, (DEVICES_CHANGED,)))
            return
        left = self._quota_left(ask, wants, candidates.headroom)
        least = self._least_open_charge(wants) if left else {}
        for resource, amount in left.items():
            if least.get(resource, 0) + ask.resources.get(resource, 0) > amount:
                hints = (DEVICES_CHANGED, *[claim.hint for claim in wants.allocated.values()])
                candidates.block(quota_cause(resource, hints))
                return
        # A claim that could be released comes last, so that it is blamed only for nodes that nothing else rules out.
        for entry, claim in sorted(wants.allocated.items(), key=lambda item: item[1].strands(ask)):
            if is_anothers(claim, ask, self._inventory):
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
                    self._can_skip.values(), Cause(ALLOCATED_ELSEWHERE, LACKS_FEATURE, (claim.hint, ROOM), entry)
                )
        for among, served in wants.divide(candidates.mask, self._nodes):
            if not served and wants.served and NOTED_CLAIM_TAG in ask.tags:
                candidates.keep(~among, _CLAIM_NOTED)
            elif wants.open or served:
                self._search(ask, wants, served, left, among, candidates)

    def choose(self, ask: Ask, wants: Wants, node: Node, headroom: Resources) -> DeviceGrant | Cause | None:
        served = wants.served_on(node)
        grants = {
            entry: ClaimGrant(claim.name, claim.uid, claim.held, claim.assumed)
            for entry, claim in wants.allocated.items()
            if claim.held
        }
        if not (wants.open or served):
            return DeviceGrant(tuple(grants.values())) if grants else None
        survey = self.survey(ask, wants, served)
        if isinstance(survey, Refusal):
            return cause_of(wants, survey, (DEVICES_CHANGED,))
        caps = self._caps(ask, survey, served, self._quota_left(ask, wants, headroom))
        if (picks := survey.picks(node, caps)) is None:
            return self._causes(wants, survey, caps).at(node)
        spell = partial(allocation, survey.demand, picks=picks, devices=survey.site(node).devices, node=node.name)
        for number, (entry, claim) in enumerate(wants.open.items()):
            grants[entry] = ClaimGrant(claim.name, claim.uid, spell(number, claim.uid or claim.key), fresh=True)
        extended = None
        if served:
            made = wants.extended_claim(ask, served)
            extended = ExtendedGrant(made.spec, spell(len(wants.open), ask.key), made.mappings)
        return DeviceGrant(tuple([grants[entry] for entry in sorted(grants)]), extended)

    def least_charge(self, ask: Ask, wants: Wants, served: Served) -> dict[str, int]:
        total = self._least_open_charge(wants)
        for claim in wants.allocated.values():
            if not claim.payer:
                add_into(total, charge_of(claim, self._inventory))
        if served:
            charge = least_charge_of(wants.extended_claim(ask, served).spec, self._inventory)
            add_into(total, beyond_request(charge, ask, dict(served)))
        return total

    def survey(self, ask: Ask, wants: Wants, served: Served) -> Survey | Refusal:
        """Of the open claims, followed by the claim for the `served` extended resources."""
        claims = _claims_to_allocate(ask, wants, served)
        key = tuple([claim.spec_json for claim in claims])
        self._surveys[key] = survey = self._surveys.pop(key, None) or finish(self._new_survey(key, claims))
        return survey

    def begin_preparing(self, ask: Ask, wants: Wants) -> list[Hashable]:
        """The keys of the work that is left to do, for `advance`. It needs the ask no more."""
        keys: list[Hashable] = []
        if any(claim.has_expressions for claim in wants.open.values()):
            for _, served in wants.divide(self._nodes.present, self._nodes):
                claims = _claims_to_allocate(ask, wants, served)
                known = self._surveys.get(key := tuple([claim.spec_json for claim in claims]))
                if known is None or (isinstance(known, Survey) and not known.prepared):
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
        survey = self._surveys.get(key) or (yield from self._new_survey(key, claims))
        if isinstance(survey, Survey):
            yield from survey.prepare()

    def _new_survey(self, key: Hashable, claims: list[Claim | ExtendedClaim]) -> Steps[Survey | Refusal]:
        survey: Survey | Refusal
        try:
            demand = Demand([claim.spec for claim in claims if claim.spec], self._inventory.classes, self._schemas)
            yield from demand.compile()
        except UnmeetableError as error:
            survey = error.refusal
        else:
            survey = Survey(demand, self._nodes, self._layout(Lens.of(demand)), self._spread)
        while len(self._surveys) > min(_MAX_SURVEYS, _SURVEYED_NODES // len(self._nodes.slots)):
            del self._surveys[next(iter(self._surveys))]
        return self._surveys.setdefault(key, survey)

    def class_changed(self, name: str) -> None:
        self._preparations.clear()
        for key, survey in list(self._surveys.items()):
            if isinstance(survey, Refusal) or name in survey.demand.class_names:
                del self._surveys[key]

    def resume(self) -> None:
        """Go on with the unfinished searches of one demand, so that the pause stays short however many there are."""
        for survey in reversed(self._surveys.values()):
            if isinstance(survey, Survey) and survey.resume():
                return

    def _layout(self, lens: Lens) -> Layout:
        return self._layouts.fetch(lens, lambda: Layout(lens, self._nodes, self._inventory.shelves))

    def _search(
        self, ask: Ask, wants: Wants, served: Served, left: Resources, among: Mask, candidates: Candidates
    ) -> None:
        survey = self.survey(ask, wants, served)
        if isinstance(survey, Refusal):
            candidates.keep(~among, cause_of(wants, survey, (DEVICES_CHANGED, ROOM)))
            return
        caps = self._caps(ask, survey, served, left)
        reading = survey.read(among, caps)
        fits, causes = reading.fits(), self._causes(wants, survey, caps)
        if not (fits & among).any():
            for cause, nodes in causes.grouped(among, reading.outcome(), self._nodes):
                candidates.keep(~nodes, cause)
            return
        candidates.keep(fits | ~among, causes.at)
        waste = reading.waste() * among
        size = np.floor(waste / SLACK_RANGE)
        candidates.score(Tier.DEVICE_SIZE, -size)
        candidates.score(Tier.DEVICE_FIT, size * SLACK_RANGE - waste)
        if len(survey.demand.options) > len(survey.demand.requests):
            candidates.score(Tier.DEVICE_ALTERNATIVE, -reading.rank() * among)

    def _quota_left(self, ask: Ask, wants: Wants, headroom: Resources) -> dict[str, int]:
        return quota_left(ask, wants.allocated.values(), self._book.shared, headroom, self._inventory)

    def _least_open_charge(self, wants: Wants) -> dict[str, int]:
        total: dict[str, int] = {}
        for claim in wants.open.values():
            add_into(total, least_charge_of(claim.spec, self._inventory))
        return total

    def _caps(self, ask: Ask, survey: Survey, served: Served, left: Resources) -> Caps:
        """The quotas that the demand could run into. What a device plugin serves is not found by the search."""
        caps = []
        for resource, amount in sorted(left.items()):
            rest = max(0, amount - ask.resources.get(resource, 0) * (resource not in dict(served)))
            if rest < survey.demand.most_devices * self._inventory.largest_charge(resource):
                caps.append((resource, rest))
        return tuple(caps)

    def _causes(self, wants: Wants, survey: Survey, caps: Caps) -> Causes:
        return Causes(wants, survey, caps, self._inventory.shelves.label_hints)

    def _pinned(self, selector: NodeSelector) -> Mask:
        match [(*term.match_fields, *term.match_expressions) for term in selector.node_selector_terms]:
            case [(Requirement(key=key, operator="In", values=names),)] if key == NODE_NAME_FIELD:
                mask = np.zeros_like(self._nodes.present)
                for node in filter(None, map(self._nodes.by_name.get, names)):
                    mask[node.index] = reaches(selector, node)
                return mask
        return self._pins.fetch(selector, lambda: Column(self._nodes, np.bool_, partial(reaches, selector))).values()


def _claims_to_allocate(ask: Ask, wants: Wants, served: Served) -> list[Claim | ExtendedClaim]:
    return [*wants.open.values(), *([wants.extended_claim(ask, served)] if served else ())]
