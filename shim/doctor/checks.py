"""The checks. None of them changes the cluster."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Literal, TypeVar
from urllib.parse import urlencode

import msgspec

from shim.cache.cache import KINDS
from shim.config.configmaps import CONFIGS_NAME, DEFAULTS_NAME, Settings, merge
from shim.config.load import InvalidConfiguration, check, load
from shim.config.quota_names import unoffered_quotas
from shim.doctor.rights import ALWAYS, Right, rights_by_feature, spell
from shim.kube import kinds, workloads
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.kube.objects import ConfigMap, Node
from shim.kube.paging import Page, json_page, pages
from shim.model.devices import DeviceClass
from shim.model.meta import KubeObject
from shim.util.text import natural_number

T = TypeVar("T", bound=KubeObject)

FIRST_WITH_DEVICES = (1, 34)


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "note", "warning", "error"]
    message: str
    fix: str = ""


@dataclass(frozen=True)
class Doctor:
    client: KubeClient
    namespace: str
    scheduler_name: str
    service_account: str | None  # whose rights to check, in `namespace`; else the caller's own

    async def examine(self) -> list[Finding]:
        checks = {
            "version": self._version,
            "apis": self._apis,
            "rights": self._rights,
            "configuration": self._configuration,
            "quotas": self._quotas,
        }
        results = await asyncio.gather(*(_guarded(name, run) for name, run in checks.items()))
        return [finding for findings in results for finding in findings]

    async def _version(self) -> list[Finding]:
        version = await self._get("/version") or {}
        numbers = tuple(natural_number(version.get(part, "").rstrip("+")) or 0 for part in ("major", "minor"))
        name = f"Kubernetes {version.get('gitVersion', 'of an unknown version')}"
        if numbers >= FIRST_WITH_DEVICES:
            return [Finding("version", "ok", name)]
        return [Finding("version", "warning", f"{name} is older than any that ykshim is tested on", "upgrade to 1.34")]

    async def _apis(self) -> list[Finding]:
        missing = [kind for name in KINDS if not await self._is_served(kind := kinds.BY_NAME[name])]
        findings = [Finding("apis", "ok", f"{len(KINDS) - len(missing)} of the {len(KINDS)} kinds it reads are served")]
        if sources := [kind for kind in missing if kind.name in workloads.KINDS]:
            missing = [kind for kind in missing if kind not in sources]
            names = ", ".join(kind.name for kind in sources)
            findings.append(Finding("apis", "note", f"these sources of gangs are not served: {names}"))
        if kinds.DEVICE_TAINT_RULE in missing:
            missing.remove(kinds.DEVICE_TAINT_RULE)
            fix = "to use them, turn on the gate DRADeviceTaints and their API version"
            findings.append(Finding("apis", "note", "DeviceTaintRules are not served", fix))
        for version in dict.fromkeys(kind.group_version for kind in missing):
            plurals = ", ".join(kind.plural for kind in missing if kind.group_version == version)
            fix = f"start the API server with --runtime-config={version}=true"
            findings.append(Finding("apis", "warning", f"pods that need {plurals} will wait: they are not served", fix))
        return findings

    async def _is_served(self, kind: kinds.Kind) -> bool:
        for version in kind.versions():
            listing = await self._get(version.root) or {}
            if any(resource["name"] == kind.plural for resource in listing.get("resources", ())):
                return True
        return False

    async def _rights(self) -> list[Finding]:
        who = f"the service account {self.service_account}" if self.service_account else "this user"
        findings = []
        lacking = {}
        for feature, rights in rights_by_feature(self.namespace, self.scheduler_name).items():
            allowed = await asyncio.gather(*map(self._is_allowed, rights))
            lacking[feature] = spell(right for right, has in zip(rights, allowed, strict=True) if not has)
        if granted := [feature for feature, missing in lacking.items() if not missing]:
            findings.append(Finding("rights", "ok", f"{who} has the rights for {', '.join(granted)}"))
        for feature, missing in lacking.items():
            if missing and feature == ALWAYS:
                fix = "bind the roles of the Helm chart in conf/helm/ykshim to it"
                findings.append(Finding("rights", "error", f"{who} may not {missing}", fix))
            elif missing:
                findings.append(Finding("rights", "note", f"{feature} would also need to {missing}"))
        return findings

    async def _is_allowed(self, right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        attributes = right._asdict() | {"resource": resource, "subresource": subresource}
        spec: dict[str, object] = {"resourceAttributes": attributes}
        review = "selfsubjectaccessreviews"
        if self.service_account:
            review, accounts = "subjectaccessreviews", "system:serviceaccounts"
            spec["user"] = f"system:serviceaccount:{self.namespace}:{self.service_account}"
            spec["groups"] = ["system:authenticated", accounts, f"{accounts}:{self.namespace}"]
        reply = await self.client.post(f"/apis/authorization.k8s.io/v1/{review}", {"spec": spec})
        return bool(msgspec.json.decode(reply)["status"]["allowed"])

    async def _configuration(self) -> list[Finding]:
        settings = await self._settings()
        findings = [
            Finding("configuration", "warning", problem, "correct or remove it") for problem in settings.problems
        ]
        fix = f"kubectl -n {self.namespace} get configmap -o yaml | ykshim config check -"
        try:
            if settings.unreadable:
                return [*findings, Finding("configuration", "error", settings.unreadable, fix)]
            load(settings.queue_text)
        except InvalidConfiguration as error:
            return [*findings, Finding("configuration", "error", f"the queue document is invalid: {error}", fix)]
        if not settings.queue_text.strip():
            message = f"namespace {self.namespace} has no queue document, so each namespace gets a queue"
            return [*findings, Finding("configuration", "ok", message)]
        advice = [
            Finding("configuration", "warning", each.message, fix) for each in check(settings.queue_text).warnings
        ]
        return [Finding("configuration", "ok", "the queue document is valid"), *findings, *advice]

    async def _quotas(self) -> list[Finding]:
        if (configuration := check((await self._settings()).queue_text).document) is None:
            return []
        mistakes = unoffered_quotas(
            configuration.partition.root,
            await self._list(kinds.NAMESPACE, KubeObject),
            {name for node in await self._list(kinds.NODE, Node) for name in node.status.allocatable},
            await self._list(kinds.DEVICE_CLASS, DeviceClass) if await self._is_served(kinds.DEVICE_CLASS) else (),
        )
        fix = "correct the name, unless the nodes that offer it are yet to come"
        return [Finding("quotas", "warning", mistake, fix) for mistake in mistakes]

    async def _list(self, kind: kinds.Kind, model: type[T]) -> list[T]:
        async def fetch(query: dict[str, str]) -> Page:
            return json_page(await self.client.get(f"{kind.path()}?{urlencode(query)}"))

        return [msgspec.json.decode(item, type=model) async for page in pages(fetch) for item in page.items]

    async def _settings(self) -> Settings:
        return merge(await self._config_map(DEFAULTS_NAME), await self._config_map(CONFIGS_NAME))

    async def _config_map(self, name: str) -> ConfigMap | None:
        """By a list, as that is the right which the scheduler has."""
        listing = await self._get(f"{kinds.CONFIG_MAP.path(self.namespace)}?fieldSelector=metadata.name%3D{name}") or {}
        return next((msgspec.convert(item, ConfigMap) for item in listing.get("items") or ()), None)

    async def _get(self, path: str) -> dict[str, Any] | None:
        try:
            return msgspec.json.decode(await self.client.get(path), type=dict[str, Any])
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None


async def _guarded(name: str, run: Callable[[], Awaitable[list[Finding]]]) -> list[Finding]:
    try:
        return await run()
    except (KubeError, msgspec.DecodeError) as error:
        return [Finding(name, "error", f"could not be checked: {error}", "run it as a user who may read that")]
