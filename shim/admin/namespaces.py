"""Answers for someone who may see one namespace: only its own work, and no name from any other."""

import re
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from aiohttp import web

from shim.admin.errors import Handler, Refusal
from shim.admin.replies import REDACT
from shim.cache.cache import Cache

PREFIX = "namespaces/{scope:[a-z0-9-]+}"
HIDDEN = "(hidden)"

# The routes whose handlers keep to `scope`. Any other, a new one too, needs permissions in the whole cluster.
_CONFINED = (
    *("queues", "apps", "pods", "explain", "history", "plan", "usage", "leader"),
    *("dashboard/summary", "dashboard/pods", "dashboard/apps", "dashboard/files"),
)
# NAMESPACE/NAME. A resource, device or queue has a dot or slash before it, and a label has `=` after it.
_KEY = re.compile(r"(?<![\w./-])(?P<namespace>[a-z0-9-]++)/(?P<name>[\w.-]*\w)(?![\w.-]*=)")
_APPLICATION = re.compile(r"\b(?P<lead>(?P<other>for )?(?:application|gang) )(?P<name>[^\s,;()]*[^\s,;().:])")


def scope(request: web.Request) -> str:
    """The namespace that the API server authorised the request for. Empty for the whole cluster."""
    return request.match_info.get("scope", "")


def needs_cluster(what: str) -> Refusal:
    return Refusal(HTTPStatus.FORBIDDEN, f"{what} needs permissions in the whole cluster, not in one namespace")


def confined(route: str, handler: Handler, cache: Cache) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        if not any(f"{route}/".startswith(f"{each}/") for each in _CONFINED):
            raise needs_cluster("this view")
        redact: Callable[[object], object] = partial(redacted, scope(request), cache)
        request[REDACT] = redact
        return await handler(request)

    return handle


def redacted(namespace: str, cache: Cache, value: object) -> object:
    """Explanations name whoever is in the way, in fields and in sentences, so all text is searched for names."""

    def key(match: re.Match[str]) -> str:
        is_fraction = match["namespace"].isdigit() and match["name"][0].isdigit()
        return match[0] if is_fraction or match["namespace"] == namespace else HIDDEN

    def application(name: str, *, known_only: bool) -> str:
        """After "application" may come any word, but after "for application" comes a name."""
        app = cache.tasks.apps.by_id.get(name)
        return name if (app.key.namespace == namespace if app else known_only) else HIDDEN

    def in_sentence(match: re.Match[str]) -> str:
        return match["lead"] + application(match["name"], known_only=not match["other"])

    def walk(item: object, field: str) -> object:
        if isinstance(item, dict):
            return {name: walk(each, name) for name, each in item.items()}
        if isinstance(item, list):
            return [walk(each, field) for each in item]
        if not isinstance(item, str) or field == "apiVersion":
            return item
        if field in ("application", "reservedFor"):
            return application(item, known_only=False)
        return _APPLICATION.sub(in_sentence, _KEY.sub(key, item))

    return walk(value, "")
