"""Which pods a rule speaks of, in a form that is equal for equal meanings and that an index can look up."""

from collections.abc import Iterable
from typing import NamedTuple

from shim.core.state.asks import Ask
from shim.model.rules import PodTerm, SpreadConstraint
from shim.model.selectors import Labels, LabelSelector, Requirement

Requirements = tuple[Requirement, ...]

# Something that a pod has: a label with its value, or one of the two below, whose keys no label can have.
Feature = tuple[str, str]
_NAMESPACE = " namespace"
_ANY_POD: Feature = (" any", "")

_NO_POD: Requirements = (Requirement("", "In", ()),)


def features(ask: Ask) -> tuple[Feature, ...]:
    return (*ask.labels.items(), (_NAMESPACE, ask.namespace), _ANY_POD)


class Scope(NamedTuple):
    """The namespaces that are listed, and those that are selected by their labels."""

    names: tuple[str, ...]
    selector: Requirements | None = None

    def covers(self, namespace: str, labels: Labels) -> bool:
        return namespace in self.names or (self.selector is not None and _meets(labels, self.selector))


class PodQuery(NamedTuple):
    requirements: Requirements
    scopes: tuple[Scope, ...]  # a pod must be in all of them
    skips_terminating: bool = False

    def selects(self, ask: Ask, namespace_labels: Labels) -> bool:
        return (
            _meets(ask.labels, self.requirements)
            and self.covers(ask.namespace, namespace_labels)
            and not (self.skips_terminating and ask.terminating)
        )

    def covers(self, namespace: str, labels: Labels) -> bool:
        return all(scope.covers(namespace, labels) for scope in self.scopes)

    def anchors(self) -> list[list[Feature]]:
        """Ways to look the query up. Every pod that it selects has exactly one feature of each list."""
        choices = [(each.key, each.values) for each in self.requirements if each.operator == "In"]
        choices += [(_NAMESPACE, scope.names) for scope in self.scopes if scope.selector is None]
        return [[(key, value) for value in dict.fromkeys(values)] for key, values in choices] or [[_ANY_POD]]

    def __str__(self) -> str:
        if _NO_POD[0] in self.requirements:
            return "an absent selector"
        return ",".join(map(_spell, self.requirements)) or "any labels"


def term_query(terms: Iterable[PodTerm], owner: Ask) -> PodQuery:
    """The pods that match all of the terms."""
    requirements: dict[Requirement, None] = {}
    scopes: dict[Scope, None] = {}
    for term in terms:
        requirements.update(dict.fromkeys(_term_requirements(term, owner.labels)))
        if term.namespace_selector is None:
            scopes[Scope(term.namespaces or (owner.namespace,))] = None
        else:
            scopes[Scope(term.namespaces, term.namespace_selector.requirements())] = None
    return PodQuery(tuple(requirements), tuple(scopes))


def spread_query(constraint: SpreadConstraint, owner: Ask) -> PodQuery:
    own = _own_values(constraint.match_label_keys, "In", owner.labels)
    requirements = tuple(dict.fromkeys([*_requirements(constraint.label_selector), *own]))
    # Unlike an affinity term, a constraint with an empty selector counts no pod.
    return PodQuery(requirements or _NO_POD, (Scope((owner.namespace,)),), skips_terminating=True)


def _term_requirements(term: PodTerm, labels: Labels) -> Requirements:
    stated = _requirements(term.label_selector)
    own = _own_values(term.match_label_keys, "In", labels) + _own_values(term.mismatch_label_keys, "NotIn", labels)
    # The API server adds these when it creates the pod, and they keep those values if the pod is relabelled.
    added = {(each.key, each.operator) for each in stated}
    return (*stated, *(each for each in own if (each.key, each.operator) not in added))


def _requirements(selector: LabelSelector | None) -> Requirements:
    return _NO_POD if selector is None else selector.requirements()


def _own_values(keys: tuple[str, ...], operator: str, labels: Labels) -> list[Requirement]:
    return [Requirement(key, operator, (labels[key],)) for key in keys if key in labels]


def _meets(labels: Labels, requirements: Requirements) -> bool:
    return all(requirement.matches(labels) for requirement in requirements)


def _spell(requirement: Requirement) -> str:
    """As kubectl takes it."""
    match requirement.operator, requirement.values:
        case "In", (value,):
            return f"{requirement.key}={value}"
        case "Exists", _:
            return requirement.key
        case "DoesNotExist", _:
            return f"!{requirement.key}"
    return f"{requirement.key} {requirement.operator.lower()} ({','.join(requirement.values)})"
