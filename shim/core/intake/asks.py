"""An Allocation message as an Ask."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.model.resources import Resources
from shim.model.rules import PodClaim, PodRules
from shim.model.selectors import Labels
from shim.model.wire import (
    CREATED_TAG,
    LABEL_TAG_PREFIX,
    NAMESPACE_TAG,
    POD_NAME_TAG,
    REQUIRED_NODE_TAG,
    read_resources,
)
from shim.util.text import natural_number
from si_proto import si_pb2


class BadAsk(Exception):
    pass


# The pods of a job share one copy of whatever is equal between them, and it is read once.
_SHARED = 8192
_NONE: Resources = {}
_OWN_TAGS = frozenset((POD_NAME_TAG, CREATED_TAG))


class _Tags(NamedTuple):
    namespace: str
    labels: Labels
    others: Mapping[str, str]


@lru_cache(maxsize=_SHARED)
def _rules(text: bytes) -> tuple[PodRules, bytes]:
    try:
        return msgspec.json.decode(text or b"{}", type=PodRules), text
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise BadAsk(f"its rules cannot be read: {error}") from None


@lru_cache(maxsize=_SHARED)
def _resources(encoded: bytes) -> Resources:
    resources = read_resources(si_pb2.Resource.FromString(encoded))
    if not resources or min(resources.values()) < 0:
        raise BadAsk("an allocation must ask for some resource, and for no negative amount")
    return resources


@lru_cache(maxsize=_SHARED)
def _tags(keys: tuple[str, ...], values: tuple[str, ...]) -> _Tags:
    labels: dict[str, str] = {}
    others: dict[str, str] = {}
    for position, name, is_label in _tag_names(keys):
        (labels if is_label else others)[name] = sys.intern(values[position])
    return _Tags(others.pop(NAMESPACE_TAG, ""), labels, others)


@lru_cache(maxsize=_SHARED)
def _tag_names(keys: tuple[str, ...]) -> list[tuple[int, str, bool]]:
    """Sorted. Pods that differ in a label's value, such as their index, still share this."""
    return [
        (position, sys.intern(key.removeprefix(LABEL_TAG_PREFIX)), key.startswith(LABEL_TAG_PREFIX))
        for key, position in sorted((key, position) for position, key in enumerate(keys))
    ]


def read_ask(message: si_pb2.Allocation, app: Application | None, now: float, arrival: int) -> Ask:
    if not (key := message.allocationKey):
        raise BadAsk("an allocation needs a key")
    resources = _resources(message.resourcePerAlloc.SerializeToString())
    sent = message.allocationTags
    common = tuple([tag for tag in sent if tag not in _OWN_TAGS])
    namespace, labels, tags = _tags(common, tuple([sent[tag] for tag in common]))
    created_tag = sys.intern(sent.get(CREATED_TAG, ""))
    facts, policy = message.facts, message.preemptionPolicy
    (rules, rules_json), claims = _rules(facts.rules), facts.claims
    return Ask(
        key=key,
        resources=resources,
        app=app,
        namespace=namespace,
        name=sent.get(POD_NAME_TAG, ""),
        created_tag=created_tag,
        labels=labels,
        tags=tags,
        rules=rules,
        rules_json=rules_json,
        claims=tuple([PodClaim(entry.name, entry.claim, entry.template) for entry in claims]) if claims else (),
        required_node=tags.get(REQUIRED_NODE_TAG, ""),
        terminating=facts.terminating,
        priority=message.priority,
        gang_name=facts.gang,
        task_group=message.taskGroupName,
        placeholder=message.placeholder,
        nominated_node=facts.nominated_node,
        originator=message.originator,
        may_preempt=policy.allowPreemptOther,
        preemptible=policy.allowPreemptSelf,
        time_limit=facts.time_limit,
        deadline=facts.deadline,
        controlled=facts.controlled,
        unready=facts.unready,
        starting=facts.starting,
        endless=facts.endless,
        workload_kind=sys.intern(facts.workload_kind),
        deferred_growth=dict(sorted(facts.deferred_growth.items())) if facts.deferred_growth else _NONE,
        revision=facts.revision,
        created=natural_number(created_tag) or now,
        arrival=arrival,
        placed_at=facts.started,
    )
