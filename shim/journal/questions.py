"""Puts the questions of `ykshim explain` to a replay's cache and core."""

from functools import partial
from http import HTTPStatus

import msgspec

from shim.admin.errors import Refusal
from shim.admin.explain import subjects
from shim.admin.explain.inquiry import Inquiry
from shim.admin.queries import Record
from shim.cache.cache import Cache
from shim.core.machine import Core
from shim.core.simulation.query import Invalid, NotFound
from shim.core.views.registry import query
from shim.util.errors import UserError


def explain(cache: Cache, core: Core, kind: str, name: str, namespace: str) -> Record:
    try:
        # This core answers at once, so the coroutine ends in its first step and needs no event loop.
        subjects.explain(Inquiry(cache, partial(_ask, core), namespace), kind, name).send(None)
    except StopIteration as end:
        record: Record = end.value
        return record
    except Refusal as error:
        raise UserError(str(error)) from None
    raise AssertionError("an offline explanation waited")


async def _ask(core: Core, name: str, arguments: Record) -> Record:
    try:
        (record,) = [msgspec.json.encode(each) for each in query(core, name, arguments) if each is not None]
    except (NotFound, Invalid) as trouble:
        raise Refusal(HTTPStatus.NOT_FOUND, str(trouble)) from None
    return msgspec.json.decode(record, type=Record)
