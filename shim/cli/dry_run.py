"""Has the API server judge a plan's objects, and a pod of each workload, in dry runs with the user's credentials."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from shim.kube.client import KubeClient
from shim.kube.errors import ApiError
from shim.kube.kinds import POD, Kind
from shim.manifests import operators
from shim.manifests.kinds import API_KINDS
from shim.manifests.reading import Body, Manifest
from shim.manifests.workloads import SUPPORTING_KINDS, Workload, workloads
from shim.model.plans import MAX_PODS, DryRunResult

AT_ONCE = 8
_DRY_RUN = "dryRun=All&fieldValidation=Strict"
_API_VERSION = re.compile(r"([a-z][a-z0-9.-]*/)?v[a-z0-9]+")
# A 500 is a webhook that fails closed, or an error in an admission plugin.
_REFUSALS = frozenset({400, 403, 404, 413, 422, 500})


class _Outcome(NamedTuple):
    judged: bool = True
    refusal: str = ""
    stored: Body | None = None  # as the server would store it


async def dry_run(
    client: KubeClient, manifests: Sequence[Manifest], everything: Sequence[Manifest]
) -> tuple[list[Manifest], dict[str, DryRunResult]]:
    """The manifests as they would be stored, and the result for each workload. Raises KubeError and UserError.

    `everything` also has what the plan leaves out, such as ServiceAccounts.
    """
    if sum(each.replicas for each in workloads(manifests)) > MAX_PODS:
        return list(manifests), {}  # the scheduler says so
    server = _Server(client, everything)
    given = [each for each in manifests if each.whole is None]
    outcomes = await asyncio.gather(*map(server.create_object, given))
    stored = [replace(each, body=outcome.stored or each.body) for each, outcome in zip(given, outcomes, strict=True)]
    by_title = {each.title: outcome for each, outcome in zip(given, outcomes, strict=True)}
    supporting = [by_title[each.title] for each in given if each.kind in SUPPORTING_KINDS]

    async def judge(workload: Workload, owner: Manifest) -> DryRunResult | None:
        steps = [*supporting, by_title[owner.title]]
        if not any(each.refusal for each in steps):
            steps.append(await server.create_pod(workload))
        if refusal := next((each.refusal for each in steps if each.refusal), ""):
            return DryRunResult(refusal=refusal)
        return DryRunResult(pod=steps[-1].stored) if all(each.judged for each in steps) else None

    parts = [(part, each) for each in stored for part in (each, *operators.parts(each, stored))]
    owners = {part.title: owner for part, owner in parts}
    found = [each for each in workloads([part for part, _ in parts]) if each.replicas]
    dry_runs = await asyncio.gather(*(judge(each, owners[each.manifest.title]) for each in found))
    return stored, {each.manifest.title: result for each, result in zip(found, dry_runs, strict=True) if result}


class _Server:
    def __init__(self, client: KubeClient, everything: Sequence[Manifest]) -> None:
        self._client, self._turn = client, asyncio.Semaphore(AT_ONCE)
        # A dry run stores nothing, so the server misses an object that would be created together with another.
        missing = {
            "Namespace": 'namespaces "{}" not found',
            "PriorityClass": "no PriorityClass with name {} was found",
            "RuntimeClass": 'RuntimeClass "{}" not found',
            "ServiceAccount": 'serviceaccount "{}" not found',
        }
        self._excuses = [missing[each.kind].format(each.name) for each in everything if each.kind in missing]
        # These say something of the user, and not of the object.
        self._excuses += ["cannot create resource", "cannot patch resource"]

    async def create_object(self, manifest: Manifest) -> _Outcome:
        """One that was dumped from a cluster has been admitted. A pod has its turn as a workload."""
        if manifest.kind == POD.name or manifest.body["metadata"].get("uid"):
            return _Outcome()
        kind = API_KINDS[manifest.kind]
        version = str(manifest.body.get("apiVersion") or kind.group_version)
        if not _API_VERSION.fullmatch(version):  # it becomes part of a path
            raise manifest.error(f"apiVersion: {version!r} is not a version such as {kind.group_version}")
        kind = replace(kind, group_version=version)
        outcome = await self._create(kind, manifest.body, manifest.title)
        path = kind.path(manifest.namespace, manifest.name)
        # A quota refuses a second one before the server finds that the name is taken.
        if outcome is None or (not outcome.stored and await self._exists(path)):
            return await self._update(path, _typed(kind, manifest.body), manifest.title)
        return outcome

    async def create_pod(self, workload: Workload) -> _Outcome:
        pod, title = workload.first_pod(), f"a pod of {workload.manifest.title}"
        renamed = pod | {"metadata": pod["metadata"] | {"name": "", "generateName": f"{workload.manifest.name}-"}}
        outcome = await self._create(POD, pod, title) or await self._create(POD, renamed, title)
        return outcome or _Outcome(judged=False)

    async def _create(self, kind: Kind, body: Body, title: str) -> _Outcome | None:
        """None if the name is taken."""
        path = f"{kind.path(body['metadata']['namespace'])}?{_DRY_RUN}"
        try:
            async with self._turn:
                stored = msgspec.json.decode(await self._client.post(path, _typed(kind, body)))
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT:
                return None
            return self._refused(error, title)
        stored["metadata"].pop("managedFields", None)
        return _Outcome(stored=stored)

    async def _update(self, path: str, body: Body, title: str) -> _Outcome:
        """As `kubectl apply` would. Most of a Job, for one, cannot be changed."""
        try:
            async with self._turn:
                await self._client.patch(f"{path}?{_DRY_RUN}&fieldManager=ykshim&force=true", body, "apply")
        except ApiError as error:
            return self._refused(error, f"{title} exists already")
        return _Outcome()

    def _refused(self, error: ApiError, title: str) -> _Outcome:
        if error.status not in _REFUSALS:
            raise error
        if any(excuse in error.message for excuse in self._excuses):
            return _Outcome(judged=False)
        return _Outcome(refusal=f"{title}: {error.message}")

    async def _exists(self, path: str) -> bool:
        try:
            async with self._turn:
                await self._client.get(path)
        except ApiError:
            return False
        return True


def _typed(kind: Kind, body: Body) -> Body:
    return body | {"apiVersion": kind.group_version, "kind": kind.name.split()[-1]}
