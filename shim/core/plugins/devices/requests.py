"""What a waiting pod asks of devices: where each claim stands, and the open ones compiled for the search."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import msgspec

from shim.cel import AttributeReads, Expression, Meter, SelectorError, merge_reads
from shim.core.plugins.devices.claims import Claim
from shim.core.plugins.devices.classes import Classes, Selectors, Steps
from shim.core.plugins.devices.parameters import ParameterSchemas
from shim.core.plugins.devices.pools import Device, comparable, unimplemented
from shim.core.plugins.devices.store import ClaimStore
from shim.core.state.asks import COPY_PREFIX, Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.nodes import Mask, Node, NodeTable
from shim.model.devices import (
    MAX_DEVICES_PER_CLAIM,
    MAX_RESERVATIONS,
    SEVERAL_MAPPINGS_FEATURE,
    Alternative,
    ClaimSpec,
    DeviceClaim,
    DeviceClass,
    DeviceConfiguration,
    DeviceRequest,
    RequestMapping,
)
from shim.model.quantity import INT64_MAX, NANO, QuantityError, nanos
from shim.model.rules import ExtendedRequest
from shim.model.wire import UNMADE_CLAIM

Served = tuple[tuple[str, str], ...]  # resources, each with its class


class ExtendedClaim(NamedTuple):
    spec: ClaimSpec
    spec_json: bytes
    mappings: tuple[RequestMapping, ...]


@lru_cache(maxsize=1024)
def extended_claim(wanted: tuple[ExtendedRequest, ...], served: Served, several_mappings: bool) -> ExtendedClaim:
    """Each container that stays gets devices of its own. An init container uses those of the containers after it."""
    made: Counter[int] = Counter()
    names = {}
    for entry in (entry for entry in wanted if entry.resource in dict(served) and entry.count > 0):
        names[entry] = f"container-{entry.position}-request-{made[entry.position]}"
        made[entry.position] += 1
    counts: dict[ExtendedRequest, int] = {}  # of the requests, each by the entry that it is named after
    uses: dict[ExtendedRequest, list[ExtendedRequest]] = {}
    for resource, _ in served:
        own = [entry for entry in names if entry.resource == resource]
        shortfalls = {}
        for entry in own:
            uses[entry], missing = [], entry.count
            later = [other for other in own if other.position > entry.position and not other.init]
            if not several_mappings:
                later = [other for other in later if other.count >= entry.count]
            for other in later if entry.init else (entry,):
                if missing > 0:
                    uses[entry].append(other)
                    counts[other] = other.count
                    missing -= other.count
            if missing > 0:
                shortfalls[entry] = missing
        # Init containers run one at a time, so one request makes up for all of them.
        if neediest := max(shortfalls, key=shortfalls.__getitem__, default=None):
            counts[neediest] = shortfalls[neediest]
            for entry in shortfalls:
                uses[entry].append(neediest)
    requests = [
        DeviceRequest(name, Alternative(device_class_name=dict(served)[entry.resource], count=counts[entry]))
        for entry, name in names.items()
        if entry in counts
    ]
    mappings = [RequestMapping(entry.container, entry.resource, names[used]) for entry in names for used in uses[entry]]
    spec = ClaimSpec(DeviceClaim(tuple(requests)))
    return ExtendedClaim(spec, msgspec.json.encode(spec), tuple(mappings))


LEFTOVER = "extended-claim-left"


@dataclass(slots=True)
class PodRequests:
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


def pod_requests(ask: Ask, store: ClaimStore, classes: Classes) -> PodRequests:
    requests = PodRequests(served=served_resources(ask, classes) if ask.rules.extended_requests else ())
    requests.several_mappings = SEVERAL_MAPPINGS_FEATURE not in classes.disabled_features
    claims = store.entries(ask)
    for entry, claim in enumerate(claims):
        if claim is None:
            return PodRequests(Cause("claim-missing", _unmade(ask, ask.claims[entry].template, store), (), entry))
        if found := _obstacle(ask, entry, claim):
            return PodRequests(Cause(*found, ((claim.source or claim).hint,), entry))
        if claims.index(claim) == entry:
            (requests.allocated if claim.held else requests.open)[entry] = claim
    for claim in store.extended(ask):
        if claim.held:
            return PodRequests(
                Cause(LEFTOVER, f"claim {claim.name} of an earlier attempt is being removed", (claim.hint,))
            )
    return requests


def _unmade(ask: Ask, template: str, store: ClaimStore) -> str:
    if template and not store.template(f"{ask.namespace}/{template}"):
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


class ClaimRefusal(NamedTuple):
    code: str
    text: str
    claim: int = 0  # among the demand's claims


class UnmeetableError(Exception):
    """No node could serve the demand, whatever its devices."""

    def __init__(self, code: str, text: str, claim: int) -> None:
        self.refusal = ClaimRefusal(code, text, claim)


@dataclass(frozen=True, slots=True, eq=False)
class AttributeConstraint:
    """A constraint on the values of an attribute."""

    claim: int
    attribute: str
    distinct: bool
    requests: tuple[str, ...]
    derived: bool  # some request derives the attribute, so a device may have other values for each


@dataclass(frozen=True, slots=True, eq=False)
class Option:
    """One way to meet a request."""

    number: int  # among the demand's options
    claim: int
    request: str
    name: str  # as results spell it: `request` or `request/alternative`
    rank: int  # 0 for the most preferred
    spec: Alternative
    device_class: DeviceClass
    selectors: Selectors
    amounts: dict[str, int]
    constraints: tuple[AttributeConstraint, ...]
    derived: dict[str, Expression] = field(default_factory=dict)  # by attribute
    meter: Meter = field(default_factory=Meter)  # of those

    @property
    def takes_all(self) -> bool:
        return self.spec.allocation_mode == "All"

    @property
    def least(self) -> int:
        return 1 if self.takes_all else self.spec.count


class Demand:
    """Raises UnmeetableError, as does `compile`, which must be done before it is used."""

    def __init__(self, specs: Sequence[ClaimSpec], classes: Classes, schemas: ParameterSchemas) -> None:
        self._classes, self._schemas = classes, schemas
        self.specs = specs
        self.constraints: list[AttributeConstraint] = []
        self.requests: list[tuple[Option, ...]] = []
        self.options: list[Option] = []
        # The attributes that its expressions read, as `merge_reads` keeps them. None if that could be any.
        self.reads: dict[str, tuple[str, ...] | None] | None = {}
        self.literals: dict[str, None] = {}  # the strings that attributes are compared with
        for claim, spec in enumerate(specs):
            self._add(claim, spec)
        self.attributes = tuple(dict.fromkeys(constraint.attribute for constraint in self.constraints))
        self.class_names = tuple(dict.fromkeys(option.spec.device_class_name for option in self.options))
        self.most_devices = sum(
            max(MAX_DEVICES_PER_CLAIM if option.takes_all else option.least for option in request)
            for request in self.requests
        )

    def compile(self) -> Steps[None]:
        for option in self.options:
            yield from option.selectors.compile()
            try:
                if option.selectors.error:
                    raise SelectorError(option.selectors.error)
                for each in option.spec.derived_attributes:
                    option.derived[each.name] = self._classes.evaluator.compile(each.expression, is_selector=False)
                    yield 0
            except SelectorError as error:
                raise UnmeetableError("selector-error", f"request {option.name}: {error}", option.claim) from None
            for expression in (*option.selectors.expressions, *option.derived.values()):
                self._note_reads(expression.attributes)
        for constraint in (constraint for constraint in self.constraints if constraint.derived):
            self._note_reads(dict.fromkeys((constraint.attribute, constraint.attribute.partition("/")[2])))
        self.literals = dict.fromkeys(text for texts in (self.reads or {}).values() for text in texts or ())

    def derive(self, option: Option, device: Device, attribute: str) -> tuple[Hashable, ...]:
        """The values that constraints compare. Raises SelectorError."""
        if (expression := option.derived.get(attribute)) is None:
            return device.values(attribute)
        try:
            return comparable(self._classes.evaluator.evaluate(expression, device.view, option.meter))
        except SelectorError as error:
            raise SelectorError(f"the derived attribute {attribute}: {error}") from None

    def _note_reads(self, reads: AttributeReads | None) -> None:
        if reads is None:
            self.reads = None
        elif self.reads is not None:
            merge_reads(self.reads, reads)

    def _add(self, claim: int, spec: ClaimSpec) -> None:
        alternatives = (each for request in spec.devices.requests for each in request.alternatives)
        derived = {attribute.name for each in alternatives for attribute in each.derived_attributes}
        constraints = []
        for constraint in spec.devices.constraints:
            if not (attribute := constraint.match_attribute or constraint.distinct_attribute):
                raise UnmeetableError("claim-invalid", "has a constraint of an unknown kind", claim)
            constraints.append(
                AttributeConstraint(
                    claim, attribute, not constraint.match_attribute, constraint.requests, attribute in derived
                )
            )
        requests = [self._options(claim, request, constraints) for request in spec.devices.requests]
        if (least := sum(min(option.least for option in request) for request in requests)) > MAX_DEVICES_PER_CLAIM:
            text = f"asks for {least} devices, and a claim can hold {MAX_DEVICES_PER_CLAIM}"
            raise UnmeetableError("claim-invalid", text, claim)
        self._check_parameters(claim, spec.devices.config, "")
        self.constraints += constraints
        self.requests += requests

    def _options(
        self, claim: int, request: DeviceRequest, constraints: list[AttributeConstraint]
    ) -> tuple[Option, ...]:
        options = []
        for rank, spec in enumerate(request.alternatives):
            name = request.name if request.exactly else f"{request.name}/{spec.name}"
            device_class, selectors = self._class(claim, name, spec), Selectors(spec.selectors, self._classes.evaluator)
            bound = tuple(
                constraint
                for constraint in constraints
                if not constraint.requests or {name, request.name}.intersection(constraint.requests)
            )
            amounts = _amounts(claim, name, spec)
            option = Option(
                len(self.options), claim, request.name, name, rank, spec, device_class, selectors, amounts, bound
            )
            if spec.allocation_mode not in ("ExactCount", "All") or option.least < 1:
                raise UnmeetableError("claim-invalid", f"request {name}: its mode or count is not supported", claim)
            options.append(option)
            self.options.append(option)
        if not options:
            raise UnmeetableError("claim-invalid", f"request {request.name} is of an unknown kind", claim)
        return tuple(options)

    def _class(self, claim: int, request: str, spec: Alternative) -> DeviceClass:
        name = spec.device_class_name
        about = f"request {request}: device class {name}"
        if name not in self._classes.by_name:
            raise UnmeetableError("class-missing", f"{about} does not exist", claim)
        if unknown := self._classes.by_name[name].metadata.unknown_field:
            raise UnmeetableError("claim-invalid", f"{about} {unimplemented(unknown)}", claim)
        if error := self._classes.filters[name].error:
            raise UnmeetableError("selector-error", f"{about}: {error}", claim)
        self._check_parameters(claim, self._classes.by_name[name].spec.config, f"{about}: ")
        return self._classes.by_name[name]

    def _check_parameters(self, claim: int, config: Iterable[DeviceConfiguration], about: str) -> None:
        for opaque in (entry.opaque for entry in config if entry.opaque):
            if problem := self._schemas.problem(opaque.driver, bytes(opaque.parameters)):
                raise UnmeetableError("parameters-invalid", about + problem, claim)


def _amounts(claim: int, request: str, spec: Alternative) -> dict[str, int]:
    try:
        amounts = {name: nanos(text) for name, text in spec.capacity.requests.items()} if spec.capacity else {}
    except QuantityError as error:
        raise UnmeetableError("claim-invalid", f"request {request}: {error}", claim) from None
    for name, amount in amounts.items():
        if not 0 <= amount < INT64_MAX * NANO:
            fault = "negative" if amount < 0 else "too large for a 64-bit integer"
            raise UnmeetableError("claim-invalid", f"request {request}: its amount of {name} is {fault}", claim)
    return amounts
