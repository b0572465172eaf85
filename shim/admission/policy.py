"""The `admissionController.*` settings: which namespaces are routed and labelled, and who may name another user."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shim.admission.reviews import Requester
from shim.cache.submission import PREFIX
from shim.config.configmaps import Settings
from shim.config.literals import parse_boolean
from shim.config.names import searcher
from shim.config.problems import quote

ENABLE = PREFIX + "namespace.enableYuniKorn"
GENERATE_APP_ID = PREFIX + "namespace.generateAppId"


class Patterns:
    """Regular expressions separated by commas, each of which may match anywhere in a name."""

    def __init__(self, text: str = "") -> None:
        self._searches = [_compile(pattern) for part in text.split(",") if (pattern := part.strip())]

    def __bool__(self) -> bool:
        return bool(self._searches)

    def match(self, *names: str) -> bool:
        return any(search(name) for search in self._searches for name in names)


def _compile(pattern: str) -> Callable[[str], object]:
    try:
        return searcher(pattern)
    except ValueError as error:
        raise ValueError(f"{quote(pattern)} is not a regular expression: {error}") from None


@dataclass(frozen=True)
class Policy:
    process_namespaces: Patterns = Patterns()
    bypass_namespaces: Patterns = Patterns("^kube-system$")
    label_namespaces: Patterns = Patterns()
    no_label_namespaces: Patterns = Patterns()
    generate_unique_app_id: bool = False
    bypass_auth: bool = False
    trust_controllers: bool = True
    # The second is every controller's name where the controller manager does not give each its own account.
    system_users: Patterns = Patterns("^system:serviceaccount:kube-system:,^system:kube-controller-manager$")
    external_users: Patterns = Patterns()
    external_groups: Patterns = Patterns()
    faults: dict[str, str] = field(default_factory=dict)  # by key, why its value was not used

    def routes(self, namespace: str, annotations: Mapping[str, str]) -> bool:
        return _selects(namespace, annotations.get(ENABLE), self.process_namespaces, self.bypass_namespaces)

    def labels(self, namespace: str, annotations: Mapping[str, str]) -> bool:
        return _selects(namespace, annotations.get(GENERATE_APP_ID), self.label_namespaces, self.no_label_namespaces)

    def trusts(self, requester: Requester) -> bool:
        return (
            (self.trust_controllers and self.system_users.match(requester.username))
            or self.external_users.match(requester.username)
            or self.external_groups.match(*requester.groups)
        )


def _selects(namespace: str, override: str | None, included: Patterns, excluded: Patterns) -> bool:
    if override is not None:
        return override == "true"
    return (not included or included.match(namespace)) and not excluded.match(namespace)


SETTINGS: dict[str, tuple[str, Callable[[str], object]]] = {
    "admissionController.filtering.processNamespaces": ("process_namespaces", Patterns),
    "admissionController.filtering.bypassNamespaces": ("bypass_namespaces", Patterns),
    "admissionController.filtering.labelNamespaces": ("label_namespaces", Patterns),
    "admissionController.filtering.noLabelNamespaces": ("no_label_namespaces", Patterns),
    "admissionController.accessControl.bypassAuth": ("bypass_auth", parse_boolean),
    "admissionController.accessControl.trustControllers": ("trust_controllers", parse_boolean),
    "admissionController.accessControl.systemUsers": ("system_users", Patterns),
    "admissionController.accessControl.externalUsers": ("external_users", Patterns),
    "admissionController.accessControl.externalGroups": ("external_groups", Patterns),
}


def read_policy(settings: Settings) -> Policy:
    """A setting with a bad value keeps its default and is listed in `faults`."""
    values: dict[str, Any] = {}
    faults = {}
    for key, (name, parse) in SETTINGS.items():
        try:
            if key in settings.extra:
                values[name] = parse(settings.extra[key].strip())
        except ValueError as error:
            faults[key] = str(error)
    return Policy(generate_unique_app_id=settings.generate_unique_app_id, faults=faults, **values)
