"""What a new queue configuration changes, and what it would harm."""

from collections import Counter
from collections.abc import Iterator
from copy import copy

from shim.config.spec import PartitionSpec
from shim.core.simulation.query import Record
from shim.core.state.accounts import Account
from shim.core.state.placement_rules import Rejection, Submission
from shim.core.state.queue_tree import QueueTree
from shim.core.state.queues import Queue
from shim.model.resources import Resources, spell_amount
from shim.model.wire import APP_FORCED_TAG

_PARTITION_SETTINGS = {
    "rules": "the placement rules",
    "preemption": "the preemption setting",
    "node_sort": "the node sort policy",
    "resource_weights": "the resource weights",
}
_QUEUE_SETTINGS = {
    "acls": "its ACLs",
    "template": "its child template",
    "user_limits": "its user limits",
    "group_limits": "its group limits",
}


def snapshot(tree: QueueTree) -> QueueTree:
    """Copies of the queues and their accounts, to compare with after another configuration is loaded."""
    twin = copy(tree)
    twin.by_path = {}
    for path, queue in tree.by_path.items():
        copied = twin.by_path[path] = copy(queue)
        copied.lineage = (copied, *(twin.by_path[queue.parent.path].lineage if queue.parent else ()))
        copied.account = copy(queue.account)
        copied.users = {name: copy(account) for name, account in queue.users.items()}
        copied.groups = {name: copy(account) for name, account in queue.groups.items()}
    return twin


def queue_changes(before: QueueTree, after: QueueTree) -> list[Record]:
    records = [_record("", text) for text in _partition_changes(before.spec, after.spec)]
    for path in sorted({*before.by_path, *after.by_path}):
        old, new = before.by_path.get(path), after.by_path.get(path)
        if old and new:
            records += [_record(path, text) for text in _changes(old, new)]
            records += [_record(path, text, harmful=True) for text in _harms(old, new)]
            records += _reroutings(before, after, new)
        else:
            records.append(_record(path, "is removed" if old else "is added"))
    return records


def _record(path: str, text: str, *, harmful: bool = False) -> Record:
    return {"queue": path, "text": text, "harmful": harmful}


def _partition_changes(old: PartitionSpec, new: PartitionSpec) -> Iterator[str]:
    return (f"changes {noun}" for name, noun in _PARTITION_SETTINGS.items() if getattr(old, name) != getattr(new, name))


def _changes(old: Queue, new: Queue) -> Iterator[str]:
    yield from _amount_changes("max", old.account.max, new.account.max)
    yield from _amount_changes("guaranteed", old.guaranteed, new.guaranteed)
    if (was := old.account.max_applications) != (now := new.account.max_applications):
        yield f"maxapplications: {was or 'none'} -> {now or 'none'}"
    for name in sorted({*old.raw_properties, *new.raw_properties}):
        if (before := old.raw_properties.get(name, "none")) != (after := new.raw_properties.get(name, "none")):
            yield f"{name}: {before} -> {after}"
    if old.is_leaf != new.is_leaf:
        yield f"becomes a {'leaf' if new.is_leaf else 'parent'}"
    yield from (f"changes {noun}" for name, noun in _QUEUE_SETTINGS.items() if getattr(old, name) != getattr(new, name))


def _amount_changes(title: str, old: Resources, new: Resources) -> Iterator[str]:
    for name in sorted({*old, *new}):
        if old.get(name) != new.get(name):
            was, now = (spell_amount(name, each[name]) if name in each else "none" for each in (old, new))
            yield f"{title} {name}: {was} -> {now}"


def _harms(old: Queue, new: Queue) -> Iterator[str]:
    if new.draining and not old.draining and new.apps:
        yield f"is dropped, and drains its {len(new.apps)} application(s)"
    earlier = {account.title: account for account in _accounts(old)}
    for account in _accounts(new):
        yield from _excesses(earlier.get(account.title, Account("")), account)


def _accounts(queue: Queue) -> tuple[Account, ...]:
    return (queue.account, *queue.users.values(), *queue.groups.values())


def _excesses(old: Account, new: Account) -> Iterator[str]:
    for name, most in new.max.items():
        if most != old.max.get(name) and (used := new.allocated.get(name, 0)) > most:
            yield f"{new.title} uses {spell_amount(name, used)} {name}, above its new maximum"
    if new.max_applications != old.max_applications and 0 < new.max_applications < len(new.running):
        yield f"{new.title} runs {len(new.running)} applications, above its new maximum"


def _reroutings(before: QueueTree, after: QueueTree, queue: Queue) -> Iterator[Record]:
    """An application stays where it is, but the next of its kind may not follow it."""
    moved: Counter[str] = Counter()
    for app in queue.apps.values():
        submission = Submission(queue.path, app.user, app.groups, {**app.tags, APP_FORCED_TAG: "false"})
        if _destination(before, submission) == queue.path != (path := _destination(after, submission)):
            moved[path] += 1
    for path, count in moved.items():
        fate = f"go to {path}" if path else "be rejected"
        yield _record(queue.path, f"new work like {count} of its applications would {fate}", harmful=not path)


def _destination(tree: QueueTree, submission: Submission) -> str:
    try:
        return tree.route(submission).path
    except Rejection:
        return ""
