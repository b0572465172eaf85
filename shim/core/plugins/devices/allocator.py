"""Finds nodes and devices for what a pod wants, within its quotas. Changes nothing but its caches."""

from collections.abc import Hashable
from functools import partial

import numpy as np

from shim.core.plugins.candidates import Candidates, Tier
from shim.core.plugins.devices.causes import DEVICES_CHANGED, Causes, cause_of, quota_cause
from shim.core.plugins.devices.charges import caps_on, charge_of, device_room, least_charge_of
from shim.core.plugins.devices.claim import Claim
from shim.core.plugins.devices.demand import Demand, Refusal, UnmeetableError
from shim.core.plugins.devices.extended import ExtendedClaim, Served, extended_claim
from shim.core.plugins.devices.fitness import SLACK_RANGE
from shim.core.plugins.devices.inventory import Inventory
from shim.core.plugins.devices.layout import Layout, Lens
from shim.core.plugins.devices.parameters import ParameterSchemas
from shim.core.plugins.devices.problem import Caps
from shim.core.plugins.devices.results import NODE_NAME_FIELD, allocation
from shim.core.plugins.devices.shelves import label_hints, reaches
from shim.core.plugins.devices.survey import Survey
from shim.core.plugins.devices.wants import Wants
from shim.core.state.asks import Ask
from shim.core.state.columns import Column, Recent
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import ROOM
from shim.core.state.nodes import Mask, Node, NodeTable
from shim.model.devices import ClaimGrant, DeviceGrant, ExtendedGrant
from shim.model.resources import Resources, add_into
from shim.model.selectors import NodeSelector, Requirement

ALLOCATED_ELSEWHERE = "claim-allocated-elsewhere"

# Surveys are kept while they cover at most this many nodes between them.
_SURVEYED_NODES = 256_000
_MAX_SURVEYS = 1024
_MAX_LAYOUTS = 32
_MAX_PINS = 64


class Allocator:
    def __init__(self, nodes: NodeTable, inventory: Inventory, schemas: ParameterSchemas, spread: bool) -> None:
        self._nodes, self._inventory, self._schemas, self._spread = nodes, inventory, schemas, spread
        self._surveys: dict[Hashable, Survey | Refusal] = {}  # the least recently used first
        self._layouts: Recent[Lens, Layout] = Recent(_MAX_LAYOUTS)
        self._pins: Recent[NodeSelector, Column[np.bool_]] = Recent(_MAX_PINS)

    def filter(self, ask: Ask, wants: Wants, candidates: Candidates) -> None:
        """Also scores the nodes, as that falls out of the same search."""
        own = self.survey(ask, wants, ())
        if isinstance(own, Refusal):
            candidates.block(cause_of(wants, own, (DEVICES_CHANGED,)))
            return
        if room := device_room(candidates.headroom):
            least = self.least_charge(ask, wants, ())
            if spent := [resource for resource, left in room.items() if least.get(resource, 0) > left]:
                candidates.block(
                    quota_cause(spent[0], (DEVICES_CHANGED, *[claim.hint for claim in wants.allocated.values()]))
                )
                return
        # A claim that could be released comes last, so that it is blamed only for nodes that nothing else rules out.
        for entry, claim in sorted(wants.allocated.items(), key=lambda item: item[1].strands(ask)):
            if claim.held and (selector := claim.held.node_selector):
                hints = (claim.hint, *label_hints(selector))
                candidates.keep(
                    self._pinned(selector), Cause(ALLOCATED_ELSEWHERE, "is allocated elsewhere", hints, entry)
                )
        for among, served in wants.divide(candidates.mask, self._nodes):
            if wants.open or served:
                self._search(wants, self.survey(ask, wants, served), among, candidates)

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
        caps = self._caps(wants, survey, headroom)
        if (picks := survey.picks(node, caps)) is None:
            return self._causes(wants, survey, caps).at(node)
        spell = partial(allocation, survey.demand, picks=picks, devices=survey.site(node).devices, node=node.name)
        for number, (entry, claim) in enumerate(wants.open.items()):
            grants[entry] = ClaimGrant(claim.name, claim.uid, spell(number, claim.uid or claim.key), fresh=True)
        extended = None
        if served:
            made = extended_claim(ask.rules.extended_requests, served)
            extended = ExtendedGrant(made.spec, spell(len(wants.open), ask.key), made.mappings)
        return DeviceGrant(tuple([grants[entry] for entry in sorted(grants)]), extended)

    def least_charge(self, ask: Ask, wants: Wants, served: Served) -> dict[str, int]:
        total = self._unpaid(wants)
        if isinstance(survey := self.survey(ask, wants, served), Survey):
            add_into(total, least_charge_of(survey.demand, self._inventory))
        return total

    def survey(self, ask: Ask, wants: Wants, served: Served) -> Survey | Refusal:
        """Of the open claims, followed by the claim for the `served` extended resources."""
        claims: list[Claim | ExtendedClaim] = list(wants.open.values())
        if served:
            claims.append(extended_claim(ask.rules.extended_requests, served))
        key = tuple([claim.spec_json for claim in claims])
        survey = self._surveys.pop(key, None)
        if survey is None:
            try:
                demand = Demand([claim.spec for claim in claims if claim.spec], self._inventory.classes, self._schemas)
                survey = Survey(demand, self._nodes, self._layout(Lens.of(demand)), self._spread)
            except UnmeetableError as error:
                survey = error.refusal
            while len(self._surveys) > min(_MAX_SURVEYS, _SURVEYED_NODES // len(self._nodes.slots)):
                del self._surveys[next(iter(self._surveys))]
        self._surveys[key] = survey
        return survey

    def class_changed(self, name: str) -> None:
        self._surveys = {
            key: survey
            for key, survey in self._surveys.items()
            if isinstance(survey, Survey) and name not in survey.demand.class_names
        }

    def resume(self) -> None:
        """Go on with the unfinished searches of one demand, so that the pause stays short however many there are."""
        for survey in reversed(self._surveys.values()):
            if isinstance(survey, Survey) and survey.resume():
                return

    def _layout(self, lens: Lens) -> Layout:
        return self._layouts.get(lens, lambda: Layout(lens, self._nodes, self._inventory.shelves))

    def _search(self, wants: Wants, survey: Survey | Refusal, among: Mask, candidates: Candidates) -> None:
        if isinstance(survey, Refusal):
            candidates.keep(~among, cause_of(wants, survey, (DEVICES_CHANGED, ROOM)))
            return
        caps = self._caps(wants, survey, candidates.headroom)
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

    def _caps(self, wants: Wants, survey: Survey, headroom: Resources) -> Caps:
        if not (room := device_room(headroom)):
            return ()
        unpaid = self._unpaid(wants)
        return caps_on(survey.demand, {name: max(0, left - unpaid.get(name, 0)) for name, left in room.items()})

    def _unpaid(self, wants: Wants) -> dict[str, int]:
        """The charge of the allocated claims that nobody pays for yet."""
        total: dict[str, int] = {}
        for claim in wants.allocated.values():
            if not claim.payer:
                add_into(total, charge_of(claim, self._inventory))
        return total

    def _causes(self, wants: Wants, survey: Survey, caps: Caps) -> Causes:
        return Causes(wants, survey, caps, self._inventory.shelves.label_hints)

    def _pinned(self, selector: NodeSelector) -> Mask:
        match [(*term.match_fields, *term.match_expressions) for term in selector.node_selector_terms]:
            case [(Requirement(key=key, operator="In", values=names),)] if key == NODE_NAME_FIELD:
                mask = np.zeros_like(self._nodes.present)
                for node in filter(None, map(self._nodes.by_name.get, names)):
                    mask[node.index] = reaches(selector, node)
                return mask
        return self._pins.get(selector, lambda: Column(self._nodes, np.bool_, partial(reaches, selector))).values()
