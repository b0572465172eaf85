"""Discovery, and queues and applications as read-only objects for `kubectl get`."""

from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import hdrs, web

from shim import __version__
from shim.admin import namespaces, workloads
from shim.admin.errors import Handler, Refusal
from shim.admin.queries import Queries, Record
from shim.admin.replies import json_reply
from shim.cache.cache import Cache
from shim.config.problems import quote
from shim.model.resources import DEVICE_CLASS_DOMAIN, DEVICES_SUFFIX, PODS, kubernetes_name, spell_amount
from shim.model.visibility import GROUP_VERSION, ROOT


class _Resource(NamedTuple):
    kind: str
    short_name: str
    namespaced: bool
    key: str  # the field that is its name
    columns: dict[str, str]  # the field under each heading

    @property
    def plural(self) -> str:
        return f"{self.kind.lower()}s"


_COUNTS = {"State": "state", "Pods": "placedPods", "Waiting": "waitingPods", "Used": "used"}
_QUEUE = _Resource("Queue", "ykq", False, "path", _COUNTS | {"Guaranteed": "guaranteed", "Max": "max"})
_APPLICATION = _Resource("Application", "ykapp", True, "id", {"Queue": "queue", "User": "user"} | _COUNTS)


def routes(queries: Queries, cache: Cache) -> list[web.RouteDef]:
    async def queues(request: web.Request) -> list[Record]:
        if request.query.get("labelSelector"):
            raise Refusal(HTTPStatus.BAD_REQUEST, "queues have no labels")
        root, *others = await queries.all("queues", Record)
        # Its max is the number of devices, however many shares each has.
        return [root | {"used": root["used"] | root["devicesInUse"]}, *others]

    async def applications(request: web.Request) -> list[Record]:
        wanted = workloads.Filter.of({"selector": request.query.get("labelSelector", "")}, namespaces.scope(request))
        return [app async for batch in workloads.applications(cache, queries, wanted) for app in batch]

    of_cluster, of_apps = _reader(_QUEUE, queues), _reader(_APPLICATION, applications)
    of_namespace = namespaces.confined("apps", of_apps, cache)
    return [
        web.get(ROOT, _discovery),
        web.get("/openapi/{version:v2|v3}", _no_schemas),
        web.get(f"{ROOT}/queues", of_cluster),
        web.get(f"{ROOT}/queues/{{name:.+}}", of_cluster),
        web.get(f"{ROOT}/applications", of_apps),
        web.get(f"{ROOT}/{namespaces.PREFIX}/applications", of_namespace),
        web.get(f"{ROOT}/{namespaces.PREFIX}/applications/{{name:.+}}", of_namespace),
    ]


async def _discovery(request: web.Request) -> web.Response:
    listed = [
        {
            "name": each.plural,
            "singularName": each.kind.lower(),
            "shortNames": [each.short_name],
            "kind": each.kind,
            "namespaced": each.namespaced,
            "verbs": ["get", "list"],
        }
        for each in (_QUEUE, _APPLICATION)
    ]
    head = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": GROUP_VERSION}
    return json_reply(request, head | {"resources": listed})


async def _no_schemas(request: web.Request) -> web.Response:
    """Nothing here can be written, so nothing needs a schema. Without an answer the API server logs errors."""
    head = {"swagger": "2.0", "info": {"title": "ykshim", "version": __version__}}
    return json_reply(request, (head if request.match_info["version"] == "v2" else {}) | {"paths": {}})


def _reader(resource: _Resource, fetch: Callable[[web.Request], Awaitable[list[Record]]]) -> Handler:
    async def read(request: web.Request) -> web.Response:
        if request.query.get("watch") in ("true", "1") or request.query.get("fieldSelector"):
            raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"{resource.plural} cannot be watched or selected by field")
        name = request.match_info.get("name")
        objects = [_object(resource, each) for each in await fetch(request) if name in (None, each[resource.key])]
        if name and not objects:
            raise Refusal(HTTPStatus.NOT_FOUND, f"there is no {resource.kind.lower()} {quote(name)}")
        if "as=Table" in request.headers.get(hdrs.ACCEPT, ""):
            return json_reply(request, _table(resource, objects))
        head = {"kind": f"{resource.kind}List", "apiVersion": GROUP_VERSION, "metadata": {}}
        return json_reply(request, objects[0] if name else head | {"items": objects})

    return read


def _object(resource: _Resource, item: Record) -> Record:
    metadata = {"name": item[resource.key]}
    if resource.namespaced:
        metadata |= {"namespace": item["namespace"], "creationTimestamp": item["submitted"]}
    return {"kind": resource.kind, "apiVersion": GROUP_VERSION, "metadata": metadata, "status": item}


def _table(resource: _Resource, objects: list[Record]) -> Record:
    columns = [{"name": "Name", "type": "string", "format": "name"}]
    columns += [{"name": heading, "type": "string"} for heading in resource.columns]
    rows = [
        {
            "cells": [each["metadata"]["name"], *(_cell(each["status"][key]) for key in resource.columns.values())],
            "object": each,
        }
        for each in objects
    ]
    return {"kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": {}, "columnDefinitions": columns, "rows": rows}


def _cell(value: object) -> str:
    if not isinstance(value, Mapping):
        return str(value)
    amounts = (
        f"{kubernetes_name(name).removesuffix(DEVICES_SUFFIX)}={spell_amount(name, amount)}"
        for name, amount in value.items()
        if name != PODS and DEVICE_CLASS_DOMAIN not in name.removesuffix(DEVICES_SUFFIX)  # -o yaml has these too
    )
    return ",".join(sorted(amounts)) or "<none>"
