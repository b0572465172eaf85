"""Puts the questions of `ykshim explain` to a replay's cache and core."""

import msgspec

from shim.admin.explain.inquiry import Query, Record, Unanswered, Unknown
from shim.admin.explain.subjects import inquire
from shim.cache.cache import Cache
from shim.core.machine import Core
from shim.core.views.registry import query
from shim.core.views.view import Invalid, NotFound
from shim.errors import UserError


def explain(cache: Cache, core: Core | None, kind: str, name: str, namespace: str) -> Record:
    inquiry = inquire(cache, kind, name, namespace)
    try:
        asked = next(inquiry)
        while True:
            try:
                answer = _ask(core, asked)
            except (Unanswered, NotFound, Invalid) as trouble:
                asked = inquiry.throw(Unanswered(trouble))
            else:
                asked = inquiry.send(answer)
    except StopIteration as end:
        record: Record = end.value
        return record
    except (Unknown, Unanswered) as error:
        raise UserError(str(error)) from None


def _ask(core: Core | None, asked: Query) -> Record:
    if core is None:
        raise Unanswered("the replay has no core at this point")
    (record,) = [msgspec.json.encode(each) for each in query(core, *asked) if each is not None]
    return msgspec.json.decode(record, type=Record)
