"""The checks. None of them changes the cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar
from urllib.parse import urlencode

import msgspec

from shim.autoscale.specs import GroupSpec
from shim.cache.cache import KINDS
from shim.config.configmaps import CONFIGS_NAME, DEFAULTS_NAME, Settings, merge
from shim.config.load import InvalidConfiguration, check, load
from shim.config.quota_names import unoffered_quotas
from shim.doctor.permissions import ALWAYS, Permission, group_permissions, permissions_by_flag, spell
from shim.kube import kinds, workloads
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.objects import ConfigMap, Node
from shim.kube.paging import Page, json_page, pages
from shim.model.devices import DeviceClass
from shim.model.meta import KubeObject
from shim.util.text import natural_number

T = TypeVar("T", bound=KubeObject)

OLDEST_TESTED, NEWEST_TESTED = 34, 37  # minor releases of Kubernetes 1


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
    service_account: str | None  # whose permissions to check, in `namespace`; else the caller's own
    flags: Collection[str] = ()  # those of `ykshim run` that were given, as `permissions_by_flag` names them
    groups: Sequence[GroupSpec] = ()
    control: KubeClient | None = None  # of the cluster that holds the groups, if that is another one

    async def examine(self) -> list[Finding]:
        checks = {
            "version": self._version,
            "apis": self._apis,
            "rights": self._permissions,
            "configuration": self._configuration,
            "quotas": self._quotas,
        }
        results = await asyncio.gather(*(_guarded(name, run) for name, run in checks.items()))
        return [finding for findings in results for finding in findings]

    async def _version(self) -> list[Finding]:
        version = await self._get("/version") or {}
        release = tuple(natural_number(version.get(part, "").rstrip("+")) or 0 for part in ("major", "minor"))
        name = f"Kubernetes {version.get('gitVersion', 'of an unknown version')}"
        tested = f"the releases that ykshim is tested on, 1.{OLDEST_TESTED} to 1.{NEWEST_TESTED}"
        if release < (1, OLDEST_TESTED):
            return [Finding("version", "warning", f"{name} is older than {tested}", f"upgrade to 1.{OLDEST_TESTED}")]
        if release > (1, NEWEST_TESTED):
            fix = "upgrade ykshim; until then, a pod, claim or device with a newer field is refused by name"
            return [Finding("version", "warning", f"{name} is newer than {tested}", fix)]
        return [Finding("version", "ok", name)]

    async def _apis(self) -> list[Finding]:
        missing = await self._unserved()
        findings = [Finding("apis", "ok", f"{len(KINDS) - len(missing)} of the {len(KINDS)} kinds it reads are served")]
        if sources := [kind for kind in missing if kind.name in workloads.KINDS]:
            missing = [kind for kind in missing if kind not in sources]
            names = ", ".join(kind.name for kind in sources)
            findings.append(Finding("apis", "note", f"these sources of gangs are not served: {names}"))
        if kinds.DEVICE_TAINT_RULE in missing:
            missing.remove(kinds.DEVICE_TAINT_RULE)
            fix = "turn on their API version, the gate DRADeviceTaints and, from 1.35, DRADeviceTaintRules"
            findings.append(Finding("apis", "note", "DeviceTaintRules are not served", fix))
        for version in dict.fromkeys(kind.group_version for kind in missing):
            plurals = ", ".join(kind.plural for kind in missing if kind.group_version == version)
            fix = f"start the API server with --runtime-config={version}=true"
            findings.append(Finding("apis", "warning", f"pods that need {plurals} will wait: they are not served", fix))
        return findings

    async def _unserved(self) -> list[kinds.Kind]:
        return [kind for name in KINDS if not await self._is_served(kind := kinds.BY_NAME[name])]

    async def _is_served(self, kind: kinds.Kind) -> bool:
        for version in kind.versions():
            listing = await self._get(version.root) or {}
            if any(resource["name"] == kind.plural for resource in listing.get("resources", ())):
                return True
        return False

    async def _permissions(self) -> list[Finding]:
        who = f"the service account {self.service_account}" if self.service_account else "this user"
        unserved = {(kind.group, kind.plural) for kind in await self._unserved()}
        by_flag = permissions_by_flag(self.namespace, self.scheduler_name)
        by_flag[ALWAYS] = [it for it in by_flag[ALWAYS] if (it.group, it.resource.partition("/")[0]) not in unserved]
        by_flag["--nodes"] += () if self.control else group_permissions(self.groups)
        lacking = {flag: await self._lacking(permissions) for flag, permissions in by_flag.items()}
        needed = {ALWAYS, *self.flags}
        if lacking["--preempt-by delete"] and "--preempt-by delete" not in needed:
            needed.add("--preempt-by eviction")
        findings = []
        if granted := [flag for flag, missing in lacking.items() if not missing]:
            findings.append(Finding("rights", "ok", f"{who} has the permissions for {', '.join(granted)}"))
        unmet = {flag: missing for flag, missing in lacking.items() if missing}
        if errors := [f"{missing}, which {flag} needs" for flag, missing in unmet.items() if flag in needed]:
            fix = "grant them, as the Helm chart in conf/helm/ykshim does"
            findings.append(Finding("rights", "error", f"{who} may not {'; nor '.join(errors)}", fix))
        notes = [f"{flag} would also need to {missing}" for flag, missing in unmet.items() if flag not in needed]
        findings += [Finding("rights", "note", note) for note in notes]
        if self.control:
            findings.append(await replace(self, client=self.control, service_account=None)._control_permissions())
        return findings

    async def _control_permissions(self) -> Finding:
        who = "the user of --control-kubeconfig"
        if missing := await self._lacking(group_permissions(self.groups)):
            return Finding("rights", "error", f"{who} may not {missing}", "grant them in the control cluster")
        return Finding("rights", "ok", f"{who} has the permissions for the node groups")

    async def _lacking(self, permissions: list[Permission]) -> str:
        allowed = await asyncio.gather(*map(self._is_allowed, permissions))
        return spell(permission for permission, has in zip(permissions, allowed, strict=True) if not has)

    async def _is_allowed(self, permission: Permission) -> bool:
        resource, _, subresource = permission.resource.partition("/")
        attributes = permission._asdict() | {"resource": resource, "subresource": subresource}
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
            return [*findings, Finding("configuration", "error", f"the queue configuration is invalid: {error}", fix)]
        if not settings.queue_text.strip():
            message = f"namespace {self.namespace} has no queue configuration, so each namespace gets a queue"
            return [*findings, Finding("configuration", "ok", message)]
        advice = [
            Finding("configuration", "warning", each.message, fix) for each in check(settings.queue_text).warnings
        ]
        return [Finding("configuration", "ok", "the queue configuration is valid"), *findings, *advice]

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
        """By a list, as that is the permission which the scheduler has."""
        listing = await self._get(f"{kinds.CONFIG_MAP.path(self.namespace)}?fieldSelector=metadata.name%3D{name}") or {}
        return next((msgspec.convert(item, ConfigMap) for item in listing.get("items") or ()), None)

    async def _get(self, path: str) -> dict[str, Any] | None:
        reply = await self.client.find(path)
        return None if reply is None else msgspec.json.decode(reply, type=dict[str, Any])


async def _guarded(name: str, run: Callable[[], Awaitable[list[Finding]]]) -> list[Finding]:
    try:
        return await run()
    except (KubeError, msgspec.DecodeError) as error:
        return [Finding(name, "error", f"could not be checked: {error}", "run it as a user who may read that")]
