"""Explanations from a cache and a core in this process, as in a replay."""

import msgspec

from shim.admin.explain.inquiry import Query, Record, Unanswered, Unknown
from shim.admin.explain.subjects import inquire
from shim.cache.cache import Cache
from shim.core.machine import Core
from shim.core.views.registry import query as run_query
from shim.core.views.view import NotFound
from shim.errors import UserError


def explain(cache: Cache, core: Core | None, kind: str, name: str, namespace: str = "default") -> Record:
    """What `GET /api/v1/explain/KIND/NAME` would answer. Raises UserError."""
    inquiry = inquire(cache, kind, name, namespace)
    try:
        query = next(inquiry)
        while True:
            try:
                answer = _answer(core, query)
            except Unanswered as trouble:
                query = inquiry.throw(trouble)
            else:
                query = inquiry.send(answer)
    except StopIteration as end:
        record: Record = end.value
        return record
    except (Unknown, Unanswered) as error:
        raise UserError(str(error)) from None


def _answer(core: Core | None, query: Query) -> Record:
    if core is None:
        raise Unanswered("there is no core")
    try:
        (record,) = filter(None, run_query(core, query.name, query.arguments))
    except NotFound as error:
        raise Unanswered(error) from None
    return msgspec.json.decode(msgspec.json.encode(record), type=Record)
