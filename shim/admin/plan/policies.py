"""What the API server enforces on new objects. Only plans need it, so it is read for each, and not watched."""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.kinds import Kind
from shim.manifests.kinds import LIMIT_RANGE, RESOURCE_QUOTA, RUNTIME_CLASS
from shim.manifests.reading import Body, Manifest, objects_in
from shim.model.meta import KubeObject, Slim
from shim.model.selectors import LabelSelector

_GROUP = "admissionregistration.k8s.io"
_HOOK_KINDS = (
    Kind("MutatingWebhookConfiguration", f"{_GROUP}/v1", "mutatingwebhookconfigurations", namespaced=False),
    Kind("ValidatingWebhookConfiguration", f"{_GROUP}/v1", "validatingwebhookconfigurations", namespaced=False),
    Kind("ValidatingAdmissionPolicy", f"{_GROUP}/v1", "validatingadmissionpolicies", namespaced=False),
    Kind("MutatingAdmissionPolicy", f"{_GROUP}/v1", "mutatingadmissionpolicies", False, (f"{_GROUP}/v1beta1",)),
)
KINDS = (RESOURCE_QUOTA, LIMIT_RANGE, RUNTIME_CLASS, *_HOOK_KINDS)

POD_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"
_OUR_WEBHOOKS = ".admission.ykshim.io"


class _Rule(Slim, frozen=True):
    operations: tuple[str, ...] = ()
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()

    def covers(self, kind: Kind) -> bool:
        wanted = (("CREATE", self.operations), (kind.group, self.api_groups), (kind.plural, self.resources))
        return all({value, "*", "*/*"}.intersection(listed) for value, listed in wanted)


class _Hook(Slim, frozen=True):
    """A webhook, or the constraints of an admission policy. Its other conditions are taken to hold."""

    name: str = ""
    rules: tuple[_Rule, ...] = ()
    resource_rules: tuple[_Rule, ...] = ()
    namespace_selector: LabelSelector = LabelSelector()

    def applies(self, kinds: Collection[Kind], namespace_labels: Mapping[str, str]) -> bool:
        covered = any(rule.covers(kind) for rule in self.rules + self.resource_rules for kind in kinds)
        return covered and self.namespace_selector.matches(namespace_labels)


class _PolicySpec(Slim, frozen=True):
    match_constraints: _Hook = _Hook()


class _HookConfiguration(KubeObject, frozen=True):
    webhooks: tuple[_Hook, ...] = ()
    spec: _PolicySpec = _PolicySpec()


@dataclass
class Policies:
    objects: list[Manifest] = field(default_factory=list)  # ResourceQuotas, LimitRanges and RuntimeClasses
    hooks: list[tuple[str, _Hook]] = field(default_factory=list)  # each with what to call it
    unread: dict[Kind, str] = field(default_factory=dict)  # with the cause

    def added_to(self, given: Sequence[Manifest]) -> list[Manifest]:
        """One that is given replaces the cluster's, and takes over what that has in use."""
        live = {(each.kind, each.key): each for each in self.objects}
        merged = []
        for each in given:
            old = live.pop((each.kind, each.key), None)
            merged.append(replace(each, body=each.body | {"status": old.body.get("status")}) if old else each)
        return merged + list(live.values())

    def applying(self, kinds: Collection[Kind], namespace_labels: Mapping[str, str], *, by_user: bool) -> Iterator[str]:
        """What may refuse or change such objects in ways that only a dry run shows. Our webhook only adds the user."""
        if namespace_labels.get(POD_SECURITY_LABEL, "privileged") != "privileged":
            yield "Pod Security"
        for title, hook in self.hooks:
            if (by_user or not hook.name.endswith(_OUR_WEBHOOKS)) and hook.applies(kinds, namespace_labels):
                yield title
        yield from (f"{kind.plural} that the scheduler cannot read" for kind in _HOOK_KINDS if kind in self.unread)


async def read_policies(client: KubeClient, namespaces: Iterable[str]) -> Policies:
    policies = Policies()

    async def read(kind: Kind, namespace: str = "") -> list[Body]:
        try:
            return await _list(client, kind, namespace)
        except KubeError as error:
            policies.unread[kind] = str(error)
            return []

    for kind, items in zip(_HOOK_KINDS, await asyncio.gather(*map(read, _HOOK_KINDS)), strict=True):
        for each in msgspec.convert(items, list[_HookConfiguration]):
            policies.hooks += [(f"the webhook {hook.name}", hook) for hook in each.webhooks]
            policies.hooks.append((f"the {kind.name} {each.metadata.name}", each.spec.match_constraints))
    namespaced = [(kind, namespace) for namespace in namespaces for kind in (RESOURCE_QUOTA, LIMIT_RANGE)]
    for kind, namespace in [(RUNTIME_CLASS, ""), *namespaced]:
        items = [item | {"kind": kind.name} for item in await read(kind, namespace)]
        policies.objects += objects_in(items, "the cluster", namespace)
    return policies


async def _list(client: KubeClient, kind: Kind, namespace: str) -> list[Body]:
    """Empty if the server lacks the kind."""
    for version in kind.versions():
        if (reply := await client.find(version.path(namespace))) is not None:
            return msgspec.json.decode(reply)["items"] or []
    return []
