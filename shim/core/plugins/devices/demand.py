"""The claims of a pod that still need devices, compiled into what the search reads."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shim.cel import AttributeReads, Expression, Meter, SelectorError, merge_reads
from shim.core.plugins.devices.classes import Classes, Filter, Steps
from shim.core.plugins.devices.device import Device, comparable
from shim.core.plugins.devices.parameters import ParameterSchemas
from shim.core.plugins.devices.pools import unimplemented
from shim.model.devices import MAX_DEVICES_PER_CLAIM, Alternative, ClaimSpec, Configuration, DeviceClass, DeviceRequest
from shim.model.quantity import INT64_MAX, NANO, QuantityError, nanos


class Refusal(NamedTuple):
    code: str
    text: str
    claim: int = 0  # among the demand's claims


class UnmeetableError(Exception):
    """No node could serve the demand, whatever its devices."""

    def __init__(self, code: str, text: str, claim: int) -> None:
        self.refusal = Refusal(code, text, claim)


@dataclass(frozen=True, slots=True, eq=False)
class Tie:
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
    selectors: Filter
    amounts: dict[str, int]
    ties: tuple[Tie, ...]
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
        self.ties: list[Tie] = []
        self.requests: list[tuple[Option, ...]] = []
        self.options: list[Option] = []
        # The attributes that its expressions read, as `merge_reads` keeps them. None if that could be any.
        self.reads: dict[str, tuple[str, ...] | None] | None = {}
        self.literals: dict[str, None] = {}  # the strings that attributes are compared with
        for claim, spec in enumerate(specs):
            self._add(claim, spec)
        self.attributes = tuple(dict.fromkeys(tie.attribute for tie in self.ties))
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
        for tie in (tie for tie in self.ties if tie.derived):
            self._note_reads(dict.fromkeys((tie.attribute, tie.attribute.partition("/")[2])))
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
        ties = []
        for constraint in spec.devices.constraints:
            if not (attribute := constraint.match_attribute or constraint.distinct_attribute):
                raise UnmeetableError("claim-invalid", "has a constraint of an unknown kind", claim)
            ties.append(
                Tie(claim, attribute, not constraint.match_attribute, constraint.requests, attribute in derived)
            )
        requests = [self._options(claim, request, ties) for request in spec.devices.requests]
        if (least := sum(min(option.least for option in request) for request in requests)) > MAX_DEVICES_PER_CLAIM:
            text = f"asks for {least} devices, and a claim can hold {MAX_DEVICES_PER_CLAIM}"
            raise UnmeetableError("claim-invalid", text, claim)
        self._check_parameters(claim, spec.devices.config, "")
        self.ties += ties
        self.requests += requests

    def _options(self, claim: int, request: DeviceRequest, ties: list[Tie]) -> tuple[Option, ...]:
        options = []
        for rank, spec in enumerate(request.alternatives):
            name = request.name if request.exactly else f"{request.name}/{spec.name}"
            device_class, selectors = self._class(claim, name, spec), Filter(spec.selectors, self._classes.evaluator)
            bound = tuple(tie for tie in ties if not tie.requests or {name, request.name}.intersection(tie.requests))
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

    def _check_parameters(self, claim: int, config: Iterable[Configuration], about: str) -> None:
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
