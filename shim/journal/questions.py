"""Puts the questions of `ykshim explain` to a replay's cache and core."""

import msgspec

from shim.admin.explain.inquiry import Query, Record, Unanswered, Unknown
from shim.admin.explain.subjects import inquire
from shim.core.views.registry import query
from shim.core.views.view import Invalid, NotFound
from shim.errors import UserError
from shim.journal.stage import Stage


def explain(stage: Stage, kind: str, name: str, namespace: str) -> Record:
    inquiry = inquire(stage.cache, kind, name, namespace)
    try:
        asked = next(inquiry)
        while True:
            try:
                answer = _ask(stage, asked)
            except (Unanswered, NotFound, Invalid) as trouble:
                asked = inquiry.throw(Unanswered(trouble))
            else:
                asked = inquiry.send(answer)
    except StopIteration as end:
        record: Record = end.value
        return record
    except (Unknown, Unanswered) as error:
        raise UserError(str(error)) from None


def _ask(stage: Stage, asked: Query) -> Record:
    if stage.core is None:
        raise Unanswered("the replay has no core at this point")
    (record,) = [msgspec.json.encode(each) for each in query(stage.core, *asked) if each is not None]
    return msgspec.json.decode(record, type=Record)
