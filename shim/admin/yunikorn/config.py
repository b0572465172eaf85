"""Showing the configuration in force, and validating another."""

import asyncio

import yaml
from aiohttp import hdrs, web

from shim.admin.queries import Queries, Record
from shim.admin.replies import json_reply, reply
from shim.config.load import MAX_SIZE, check
from shim.model import yamltext

# The Go names of the keys that are more than one word.
_GO_NAMES = {
    name.lower(): name
    for name in (
        "AdminACL",
        "ChildTemplate",
        "DeadlockDetectionEnabled",
        "DeadlockTimeoutSeconds",
        "MaxApplications",
        "MaxResources",
        "NodeSortPolicy",
        "PlacementRules",
        "QuotaPreemptionEnabled",
        "ResourceWeights",
        "SubmitACL",
        "UserGroupResolver",
    )
}
# The keys inside these stay as they are.
_VERBATIM = ("extra", "guaranteed", "max", "maxresources", "properties", "resourceweights", "usergroupresolver")
# What Go writes even when it is empty, by the key above it.
_DEFAULTS: dict[str, dict[str, object]] = {
    "partitions": {"preemption": {}, "nodesortpolicy": {}, "usergroupresolver": {}},
    "nodesortpolicy": {"type": ""},
    "queues": {"resources": {}, "childtemplate": {}},
    "childtemplate": {"resources": {}},
    **{rule: {"filter": {}} for rule in ("placementrules", "parent")},
    "filter": {"type": ""},
    "limits": {"limit": ""},
}


class Config:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        # A large document takes seconds. One thread at a time leaves the event loop its share of the interpreter.
        self._thread = asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/ws/v1/config", self._show), web.post("/ws/v1/validate-conf", self._validate)]

    async def with_go_names(self) -> object:
        document = await self._document()
        async with self._thread:
            return await asyncio.to_thread(lambda: _with_go_names(_with_defaults(document)))

    async def _document(self) -> Record:
        document = await self._queries.one("configuration", Record)
        return document | {"deadlockdetectionenabled": False, "deadlocktimeoutseconds": 0}

    async def _show(self, request: web.Request) -> web.Response:
        if request.headers.get(hdrs.ACCEPT) == "application/json":
            return json_reply(request, await self.with_go_names())
        document = await self._document()
        async with self._thread:
            text = await asyncio.to_thread(_as_yaml, document)
        return reply(request, text.encode(), "application/x-yaml; charset=UTF-8")

    async def _validate(self, request: web.Request) -> web.Response:
        try:
            body = await request.clone(client_max_size=MAX_SIZE).read()
        except web.HTTPRequestEntityTooLarge:
            return json_reply(request, _refused(f"the document is larger than the limit of {MAX_SIZE >> 20} MiB"))
        async with self._thread:
            return json_reply(request, await asyncio.to_thread(_validation, body))


def _as_yaml(document: object) -> str:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def _validation(body: bytes) -> dict[str, object]:
    try:
        report = check(text := yamltext.decode(body))
    except ValueError as error:
        return _refused(str(error))
    if report.errors:
        return _refused("; ".join(map(str, report.errors)))
    states_it = f"checksum: {report.checksum}" in text
    return {"allowed": True, "checksum": report.checksum, "checksumMatch": states_it}


def _refused(reason: str) -> dict[str, object]:
    return {"allowed": False, "reason": reason}


def _with_defaults(value: object, key: str = "") -> object:
    if isinstance(value, list):
        return [_with_defaults(item, key) for item in value]
    if not isinstance(value, dict) or key in _VERBATIM:
        return value
    is_root = key == "queues" and value["name"].lower() == "root" and "queues" in value
    filled = _DEFAULTS.get(key, {}) | value | ({"parent": True} if is_root else {})
    return {name: _with_defaults(item, name) for name, item in filled.items()}


def _with_go_names(value: object) -> object:
    if isinstance(value, list):
        return [_with_go_names(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        _GO_NAMES.get(key) or key.capitalize(): item if key in _VERBATIM else _with_go_names(item)
        for key, item in value.items()
    }
