"""Which application a pod belongs to, and what YuniKorn's labels and annotations say of that application."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple

import msgspec

from shim.cache.gangs.source import Membership
from shim.kube.objects import Pod
from shim.model.meta import Metadata
from shim.model.resources import from_quantities
from shim.model.wire import (
    ANONYMOUS_USER,
    APP_CREATED_TAG,
    APP_FORCED_TAG,
    APP_NAMESPACE_TAG,
    GUARANTEE_TAG,
    MAX_APPS_TAG,
    PARENT_QUEUE_TAG,
    QUOTA_TAG,
)
from shim.util.text import natural_number
from si_proto import si_pb2

PREFIX = "yunikorn.apache.org/"
APP_ID, QUEUE, USER_INFO = PREFIX + "app-id", PREFIX + "queue", PREFIX + "user.info"
OLDER_LABELS = {APP_ID: "applicationId", QUEUE: "queue"}
SPARK_APP_ID = "spark-app-selector"
UNIQUE_SUFFIX = "-uniqueautogen"
MAX_GENERATED_ID = 63
QUEUES_OF_OTHERS = ("kueue.x-k8s.io/queue-name", "scheduling.volcano.sh/queue-name", "volcano.sh/queue-name")


class UserInfo(msgspec.Struct):
    user: str = ""
    groups: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Submission:
    queue: str
    user: str
    groups: tuple[str, ...]
    tags: dict[str, str]
    warnings: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # event reasons and messages

    @property
    def placement(self) -> tuple[str, ...]:
        return self.queue, self.user, *self.groups

    def request(self, app_id: str, created: int, *, forced: bool) -> si_pb2.AddApplicationRequest:
        tags = {**self.tags, APP_CREATED_TAG: str(created), APP_FORCED_TAG: str(forced).lower()}
        user = si_pb2.UserGroupInformation(user=self.user, groups=self.groups)
        return si_pb2.AddApplicationRequest(applicationID=app_id, queueName=self.queue, ugi=user, tags=tags)


class AppKey(NamedTuple):
    """Pods with equal keys are one application. An id means nothing outside its namespace."""

    namespace: str
    id: str
    # For pods that state no id: the source of their gang if they have one, and their queue and user.
    scope: tuple[str, ...] = ()

    @property
    def is_shared(self) -> bool:
        """Its pods have nothing to do with each other."""
        return self.scope[:1] == ("",)

    def free_name(self, is_taken: Callable[[str], bool]) -> str:
        """The core and the REST API know an application by one name, which is its id unless another has that."""
        base = self.id if self.scope else f"{self.id}.{self.namespace}"
        names = chain((self.id, base), (f"{base}.{number}" for number in count(2)))
        return next(name for name in names if not is_taken(name))


def application_key(meta: Metadata, membership: Membership, generate_unique: bool) -> AppKey:
    gang, stated = membership.gang, stated_id(meta)
    # An id that is made from the pod's UID cannot hold a gang of several pods.
    if stated and not (membership.workload and gang and stated.endswith(meta.uid)):
        return AppKey(meta.namespace, stated)
    own = (next(iter(_queues(meta)), membership.queue), meta.annotations.get(USER_INFO, ""))
    if gang and membership.workload:
        only = gang.name if gang.source.covers_application else ""
        return AppKey(meta.namespace, membership.workload, (gang.source.name, only, *own))
    return AppKey(meta.namespace, application_id(meta, generate_unique), ("", *own))


def stated_id(meta: Metadata) -> str:
    """The pod's id, unless it has none or only the one that the webhook gives to such pods."""
    named = _named_id(meta)
    by_webhook = named and named in (meta.namespace[:26] + UNIQUE_SUFFIX, _shared_id(meta.namespace))
    return application_id(meta, False) if named and not by_webhook else ""


def _named_id(meta: Metadata) -> str:
    labels = meta.labels
    named = labels.get(APP_ID) or meta.annotations.get(APP_ID) or labels.get(OLDER_LABELS[APP_ID])
    return named or labels.get(SPARK_APP_ID, "")


def _shared_id(namespace: str) -> str:
    return f"yunikorn-{namespace}-autogen"[:MAX_GENERATED_ID]


def application_id(meta: Metadata, generate_unique: bool) -> str:
    if named := _named_id(meta):
        return f"{named.removesuffix(UNIQUE_SUFFIX)}-{meta.uid}" if named.endswith(UNIQUE_SUFFIX) else named
    return f"{meta.namespace[:26]}-{meta.uid}"[:MAX_GENERATED_ID] if generate_unique else _shared_id(meta.namespace)


def application_labels(meta: Metadata) -> dict[str, str]:
    """Those that a placeholder takes from the pod that defines its gang."""
    keys = (APP_ID, QUEUE, *OLDER_LABELS.values(), SPARK_APP_ID)
    return {key: meta.labels[key] for key in keys if key in meta.labels}


def group_queue(*objects: Metadata) -> str:
    """The queue that a gang's objects name in YuniKorn's way, or else in Kueue's or Volcano's."""
    ours = (queue for meta in objects for queue in _queues(meta))
    others = (meta.labels.get(key) or meta.annotations.get(key) for meta in objects for key in QUEUES_OF_OTHERS)
    return next(filter(None, chain(ours, others)), "")


def named_app_ids(meta: Metadata) -> list[str]:
    labels = meta.labels
    named = _distinct(labels.get(APP_ID), meta.annotations.get(APP_ID), labels.get(OLDER_LABELS[APP_ID]))
    return named or _distinct(labels.get(SPARK_APP_ID))


def conflicts(meta: Metadata) -> list[str]:
    """Labels and annotations that disagree. The first of each wins."""
    return [
        f"the pod names more than one {what} ({', '.join(values)}); {values[0]} is used"
        for what, values in (("application id", named_app_ids(meta)), ("queue", _queues(meta)))
        if len(values) > 1
    ]


def submission(pod: Pod, namespace_annotations: Mapping[str, str], queue: str = "") -> Submission:
    """`queue` is for a pod that names none."""
    meta = pod.metadata
    warnings: list[tuple[str, str]] = []
    try:
        info = msgspec.json.decode(meta.annotations.get(USER_INFO) or "{}", type=UserInfo)
    except (msgspec.DecodeError, RecursionError) as error:
        warnings.append(("InvalidUserInfo", f"{USER_INFO} cannot be read, so the user is {ANONYMOUS_USER}: {error}"))
        info = UserInfo()
    tags = {APP_NAMESPACE_TAG: meta.namespace, **_namespace_tags(namespace_annotations, warnings)}
    queue = next(iter(_queues(meta)), queue)
    return Submission(queue, info.user or ANONYMOUS_USER, info.groups or (), tags, tuple(warnings))


def _distinct(*values: str | None) -> list[str]:
    return [value for value in dict.fromkeys(values) if value]


def _queues(meta: Metadata) -> list[str]:
    return _distinct(meta.labels.get(QUEUE), meta.annotations.get(QUEUE), meta.labels.get(OLDER_LABELS[QUEUE]))


def _namespace_tags(annotations: Mapping[str, str], warnings: list[tuple[str, str]]) -> dict[str, str]:
    tags = {}
    older_quota = {
        name: text for name in ("cpu", "memory") if (text := annotations.get(f"{PREFIX}namespace.max.{name}"))
    }
    for tag, annotation, read in (
        (QUOTA_TAG, "namespace.quota", _resource_tag),
        (GUARANTEE_TAG, "namespace.guaranteed", _resource_tag),
        (MAX_APPS_TAG, "namespace.maxApps", _count_tag),
        (PARENT_QUEUE_TAG, "parentqueue", str),
    ):
        text = annotations.get(PREFIX + annotation)
        if not text and tag == QUOTA_TAG and older_quota:
            text, annotation = msgspec.json.encode(older_quota).decode(), "namespace.max.*"
        try:
            if text:
                tags[tag] = read(text)
        except (ValueError, RecursionError) as error:
            warnings.append(
                ("InvalidNamespaceAnnotation", f"{PREFIX}{annotation} of the namespace is ignored: {error}")
            )
    return tags


def _resource_tag(text: str) -> str:
    quantities = msgspec.json.decode(text, type=dict[str, str | int])
    amounts = from_quantities({name: str(quantity) for name, quantity in quantities.items()})
    if any(amount < 0 for amount in amounts.values()):
        raise ValueError("an amount is negative")
    return msgspec.json.encode({"resources": {name: {"value": amount} for name, amount in amounts.items()}}).decode()


def _count_tag(text: str) -> str:
    if natural_number(text) is None:
        raise ValueError(f"{text!r} is not a whole number")
    return text
