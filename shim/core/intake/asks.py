"""An Allocation message as an Ask, and back."""

import sys
from functools import lru_cache

import msgspec

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.model.rules import PodClaim, PodRules
from shim.model.text import natural_number
from shim.model.wire import (
    CREATED_TAG,
    LABEL_TAG_PREFIX,
    NAMESPACE_TAG,
    POD_NAME_TAG,
    REQUIRED_NODE_TAG,
    read_resources,
    write_resources,
)
from si_proto import si_pb2


class BadAsk(Exception):
    pass


@lru_cache(maxsize=4096)
def _rules(text: bytes) -> tuple[PodRules, bytes]:
    """Pods of one job share both values."""
    try:
        return msgspec.json.decode(text or b"{}", type=PodRules), text
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise BadAsk(f"its rules cannot be read: {error}") from None


def read_ask(message: si_pb2.Allocation, app: Application | None, now: float, arrival: int) -> Ask:
    resources = read_resources(message.resourcePerAlloc)
    if not message.allocationKey:
        raise BadAsk("an allocation needs a key")
    if not resources or min(resources.values()) < 0:
        raise BadAsk("an allocation must ask for some resource, and for no negative amount")
    labels, tags, all_tags = {}, {}, message.allocationTags
    for key in sorted(all_tags):
        if key.startswith(LABEL_TAG_PREFIX):
            labels[sys.intern(key[len(LABEL_TAG_PREFIX) :])] = all_tags[key]
        else:
            tags[sys.intern(key)] = all_tags[key]
    facts, policy = message.facts, message.preemptionPolicy
    rules, rules_json = _rules(facts.rules)
    return Ask(
        key=message.allocationKey,
        resources=resources,
        app=app,
        namespace=sys.intern(tags.pop(NAMESPACE_TAG, "")),
        name=tags.pop(POD_NAME_TAG, ""),
        labels=labels,
        tags=tags,
        rules=rules,
        rules_json=rules_json,
        claims=tuple([PodClaim(entry.name, entry.claim, entry.template) for entry in facts.claims]),
        required_node=tags.get(REQUIRED_NODE_TAG, ""),
        terminating=facts.terminating,
        priority=message.priority,
        task_group=message.taskGroupName,
        placeholder=message.placeholder,
        nominated_node=facts.nominated_node,
        originator=message.originator,
        may_preempt=policy.allowPreemptOther,
        preemptible=policy.allowPreemptSelf,
        revision=facts.revision,
        created=natural_number(tags.get(CREATED_TAG)) or now,
        arrival=arrival,
    )


def all_tags(ask: Ask) -> dict[str, str]:
    """The allocation tags as they were sent."""
    named = {NAMESPACE_TAG: ask.namespace, POD_NAME_TAG: ask.name}
    labels = {LABEL_TAG_PREFIX + key: value for key, value in ask.labels.items()}
    return {**{tag: value for tag, value in named.items() if value}, **labels, **ask.tags}


def write_allocation(ask: Ask, partition: str) -> si_pb2.Allocation:
    """A client that numbers its asks remembers them, so it is not sent back what it said."""
    assert ask.node
    assert ask.app
    message = si_pb2.Allocation(allocationKey=ask.key, nodeID=ask.node.name, applicationID=ask.app.id)
    if not ask.revision:
        message.partitionName, message.priority = partition, ask.priority
        message.taskGroupName, message.placeholder, message.originator = ask.task_group, ask.placeholder, ask.originator
        message.preemptionPolicy.allowPreemptSelf = ask.preemptible
        message.preemptionPolicy.allowPreemptOther = ask.may_preempt
        message.allocationTags.update(all_tags(ask))
        write_resources(ask.resources, message.resourcePerAlloc)
    return message
