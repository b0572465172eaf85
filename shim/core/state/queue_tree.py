"""The queue tree: loading a configuration into it, and the coming and going of dynamic and dropped queues."""

from collections.abc import Mapping
from functools import partial

import msgspec

from shim.config.properties import inherit
from shim.config.spec import Allowance, PartitionSpec, QueueSpec
from shim.core.state.applications import Application, AppState
from shim.core.state.event_log import EventLog
from shim.core.state.placement_rules import RECOVERY_QUEUE, Route, Submission, route
from shim.core.state.queues import Queue
from shim.model.resources import add_into
from shim.model.wire import APP_NAMESPACE_TAG, GUARANTEE_TAG, MAX_APPS_TAG, QUOTA_TAG
from shim.util.text import natural_number
from shim.util.timers import Timers
from si_proto.si_pb2 import EventRecord

SWEEP_DELAY = 10.0


class _Amount(msgspec.Struct):
    value: int = 0


class _ResourceTag(msgspec.Struct):
    resources: dict[str, _Amount] = {}


class QueueTree:
    def __init__(self, spec: PartitionSpec, timers: Timers, events: EventLog) -> None:
        self._timers, self._events = timers, events
        self.by_path: dict[str, Queue] = {}
        self.root = self._create("root", None, is_leaf=False, detail=EventRecord.QUEUE_CONFIG)
        self.served: dict[Queue, None] = {}  # the leaves that had a pod placed most recently, the latest last
        self.spec = spec
        self.configure(spec)

    def configure(self, spec: PartitionSpec) -> None:
        """Applications stay in their queues, and their usage moves to whatever accounts now apply."""
        self.spec = spec
        apps = [app for queue in self.by_path.values() for app in queue.apps.values()]
        for app in apps:
            self._close_accounts(app)
        self._load(self.root, spec.root)
        for app in apps:
            self._open_accounts(app)
        for queue in list(self.by_path.values()):
            self._sweep(queue)

    def route(self, submission: Submission) -> Route:
        """Raises Rejection."""
        return route(self.spec.rules, submission, self.by_path.get)

    def leaf(self, path: str) -> Queue:
        """It is made if need be."""
        queue = self.root
        names = path.split(".")[1:]
        for depth, name in enumerate(names, 1):
            queue = queue.children.get(name) or self._create_dynamic(name, queue, is_leaf=depth == len(names))
        return queue

    def apply_namespace_tags(self, queue: Queue, tags: Mapping[str, str]) -> bool:
        """They count only for a dynamic queue, in place of that namespace's earlier ones. True if they changed it."""
        if queue.managed or queue.path == RECOVERY_QUEUE:
            return False
        # An idle queue is only waiting to be swept, and must not pass on a quota that its namespace has dropped.
        if idle := all(app.state is AppState.COMPLETING for app in reversed(queue.apps.values())):
            queue.namespace_tags.clear()
        namespace = tags.get(APP_NAMESPACE_TAG, "")
        stated = {tag: tags[tag] for tag in (QUOTA_TAG, GUARANTEE_TAG, MAX_APPS_TAG) if tag in tags}
        if not idle and stated == queue.namespace_tags.get(namespace, {}):
            return False
        queue.namespace_tags.pop(namespace, None)
        if stated:
            queue.namespace_tags[namespace] = stated
        return _derive_allowance(queue)

    def drop_namespace_tags(self, queue: Queue, namespace: str) -> bool:
        """Unless the namespace has an application there: only those bring a change. True if that changed it."""
        if queue.managed or namespace not in queue.namespace_tags:
            return False
        if any(app.namespace == namespace for app in reversed(queue.apps.values())):
            return False
        del queue.namespace_tags[namespace]
        return _derive_allowance(queue)

    def add(self, app: Application) -> None:
        app.queue.apps[app.id] = app
        self._open_accounts(app)
        self._events.record(EventRecord.QUEUE, EventRecord.ADD, EventRecord.QUEUE_APP, app.queue.path, app.id)

    def remove(self, app: Application) -> None:
        queue = app.queue
        del queue.apps[app.id]
        self._close_accounts(app)
        self._events.record(EventRecord.QUEUE, EventRecord.REMOVE, EventRecord.QUEUE_APP, queue.path, app.id)
        if queue.draining:
            self._sweep(queue)
        else:
            self.sweep_later(queue)

    def sweep_later(self, queue: Queue) -> None:
        if not queue.managed:
            self._timers.set(("sweep", queue.path), SWEEP_DELAY, partial(self._sweep, queue))

    def _load(self, queue: Queue, spec: QueueSpec) -> None:
        parent = queue.parent
        queue.managed, queue.dropped, queue.is_leaf = True, False, not spec.parent
        queue.allow(spec.allowance, inherit(parent.raw_properties if parent else {}, spec.allowance.properties))
        queue.template = spec.child_template
        queue.acls = (spec.submit_acl, spec.admin_acl)
        queue.limit(spec.limits)
        named = {child.name: child for child in spec.children}
        for name, child in queue.children.items():
            child.dropped = name not in named and (child.managed or queue.is_leaf)
        for name, child_spec in named.items():
            child = queue.children.get(name) or self._create(name, queue, is_leaf=True, detail=EventRecord.QUEUE_CONFIG)
            self._load(child, child_spec)

    def _create(
        self, name: str, parent: Queue | None, *, is_leaf: bool, detail: EventRecord.ChangeDetail.ValueType
    ) -> Queue:
        queue = Queue(name, parent, is_leaf=is_leaf)
        self.by_path[queue.path] = queue
        if parent:
            parent.children[name] = queue
        self._events.record(EventRecord.QUEUE, EventRecord.ADD, detail, queue.path)
        return queue

    def _create_dynamic(self, name: str, parent: Queue, *, is_leaf: bool) -> Queue:
        queue = self._create(name, parent, is_leaf=is_leaf, detail=EventRecord.QUEUE_DYNAMIC)
        if is_leaf and queue.path != RECOVERY_QUEUE:
            _apply_template(queue)
        return queue

    def _sweep(self, queue: Queue) -> None:
        """Remove the queue if nothing needs it any more, and then likewise its parent."""
        wanted = queue.apps or queue.children or (queue.managed and not queue.draining)
        if wanted or not queue.parent or self.by_path.get(queue.path) is not queue:
            return
        self.served.pop(queue, None)
        del self.by_path[queue.path], queue.parent.children[queue.name]
        detail = EventRecord.QUEUE_CONFIG if queue.managed else EventRecord.QUEUE_DYNAMIC
        self._events.record(EventRecord.QUEUE, EventRecord.REMOVE, detail, queue.path)
        self._sweep(queue.parent)

    def _open_accounts(self, app: Application) -> None:
        app.group = app.queue.charged_group(app.groups)
        app.accounts = tuple(account for queue in app.queue.lineage for account in queue.join(app.user, app.group))
        for account in app.accounts:
            add_into(account.allocated, app.allocated)
            if app.running:
                account.running[app] = None

    def _close_accounts(self, app: Application) -> None:
        for account in app.accounts:
            add_into(account.allocated, app.allocated, -1)
            account.running.pop(app, None)
        for queue in app.queue.lineage:
            queue.leave(app.user, app.group)
        app.accounts = ()


def _apply_template(queue: Queue) -> None:
    template = next((above.template for above in queue.lineage[1:] if above.template), Allowance())
    queue.allow(template, template.properties)


def _derive_allowance(queue: Queue) -> bool:
    """From its template and its namespaces' tags. True if that changed it."""
    account = queue.account
    before = (account.max, queue.guaranteed, account.max_applications, queue.raw_properties)
    _apply_template(queue)
    for tags in queue.namespace_tags.values():
        account.max = _resources_in(tags.get(QUOTA_TAG)) or account.max
        queue.guaranteed = _resources_in(tags.get(GUARANTEE_TAG)) or queue.guaranteed
        account.max_applications = natural_number(tags.get(MAX_APPS_TAG)) or account.max_applications
    return before != (account.max, queue.guaranteed, account.max_applications, queue.raw_properties)


def _resources_in(tag: str | None) -> dict[str, int]:
    """Nothing for a tag that is malformed, negative or all zeros."""
    try:
        resources = msgspec.json.decode(tag or "{}", type=_ResourceTag).resources
    except (msgspec.DecodeError, RecursionError):
        return {}
    amounts = {name: amount.value for name, amount in sorted(resources.items())}
    return amounts if any(amounts.values()) and min(amounts.values()) >= 0 else {}
