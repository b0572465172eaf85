"""Label selectors, node selectors, taints and tolerations, with Kubernetes' matching rules."""

import re
from collections.abc import Iterable, Mapping

from shim.model.meta import Int64, Slim
from shim.model.quantity import INT64_MAX

Labels = Mapping[str, str]

_INTEGER = re.compile(r"[-+]?\d{1,64}", re.ASCII)
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d*", re.ASCII)
HOSTNAME_LABEL = "kubernetes.io/hostname"
BARRING_EFFECTS = ("NoSchedule", "NoExecute")
DRAINING_TAINT = "ToBeDeletedByClusterAutoscaler"
READINESS_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")

_KEY = r"(?P<key>(?:[a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9][-\w.]{0,62})"
_VALUE = r"[-\w.]{0,63}"
_ITEM = rf"\s*+{_VALUE}\s*+"
_PRESENCE = re.compile(rf"(?P<operator>!?)\s*{_KEY}", re.ASCII)
_EQUALITY = re.compile(rf"{_KEY}\s*(?P<operator>==?|!=)\s*(?P<values>{_VALUE})", re.ASCII)
_MEMBERSHIP = re.compile(rf"{_KEY}\s+(?P<operator>in|notin)\s*\((?!\))(?P<values>{_ITEM}(?:,{_ITEM})*)\)", re.ASCII)
_OPERATORS = {"": "Exists", "!": "DoesNotExist", "=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}


def _int64(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) and -INT64_MAX - 1 <= int(text) <= INT64_MAX else None


class Requirement(Slim, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                have, bound = _int64(value), _int64(self.values[0])
                if have is None or bound is None:
                    return False
                return have > bound if self.operator == "Gt" else have < bound
        return False


class LabelSelector(Slim, frozen=True):
    """Empty matches everything. Where a selector is optional, `None` matches nothing."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def requirements(self) -> tuple[Requirement, ...]:
        """The same selector in a hashable form."""
        equalities = (Requirement(key, "In", (value,)) for key, value in sorted(self.match_labels.items()))
        return (*equalities, *self.match_expressions)

    def matches(self, labels: Labels) -> bool:
        return all(labels.get(key) == value for key, value in self.match_labels.items()) and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


def parse_selector(text: str) -> LabelSelector:
    """From kubectl's spelling: `pool=gpu,zone in (a,b),!spot`. Raises ValueError."""
    return LabelSelector(match_expressions=tuple(map(_requirement, re.split(r",(?![^()]*\))", text))))


def _requirement(text: str) -> Requirement:
    for form in (_PRESENCE, _EQUALITY, _MEMBERSHIP):
        if match := form.fullmatch(text.strip()):
            values = () if form is _PRESENCE else tuple(value.strip() for value in match["values"].split(","))
            return Requirement(match["key"], _OPERATORS[match["operator"]], values)
    raise ValueError(f"{text.strip()!r} is not a label requirement such as pool=gpu, zone in (a,b) or !spot")


class NodeSelectorTerm(Slim, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Labels) -> bool:
        """An empty term matches no node."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(requirement.matches(labels) for requirement in self.match_expressions)
            and all(requirement.matches({"metadata.name": name}) for requirement in self.match_fields)
        )


class NodeSelector(Slim, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, name: str, labels: Labels) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)


class Taint(Slim, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Slim, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: Int64 | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            plain = all(_PLAIN_INTEGER.fullmatch(value) for value in (self.value, taint.value))
            return plain and Requirement("", self.operator, (self.value,)).matches({"": taint.value})
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)
