"""Which application a pod belongs to, and what YuniKorn's labels and annotations say of that application."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from shim.cache.task_groups import TASK_GROUPS, GangDefinition, gang_definition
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
from shim.util.text import natural_number, shorten
from si_proto import si_pb2

PREFIX = "yunikorn.apache.org/"
APP_ID, QUEUE, USER_INFO = PREFIX + "app-id", PREFIX + "queue", PREFIX + "user.info"
OLDER_LABELS = {APP_ID: "applicationId", QUEUE: "queue"}
SPARK_APP_ID = "spark-app-selector"
UNIQUE_SUFFIX = "-uniqueautogen"
MAX_GENERATED_ID = 63
TASK_GROUPS_ERROR = "TaskGroupsError"
# What keeps room for a member to come has these labels of the first pod, as YuniKorn's placeholders do.
_MEMBER_LABELS = (APP_ID, QUEUE, *OLDER_LABELS.values(), SPARK_APP_ID)


class UserInfo(msgspec.Struct):
    user: str = ""
    groups: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Submission:
    queue: str
    user: str
    groups: tuple[str, ...]
    tags: dict[str, str]
    gang: GangDefinition | None = None
    warnings: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # event reasons and messages
    ignores_groups: bool = field(default=False, compare=False)  # gangs are off, or its definition is unusable

    def request(self, app_id: str, created: int, *, forced: bool) -> si_pb2.AddApplicationRequest:
        tags = {**self.tags, APP_CREATED_TAG: str(created), APP_FORCED_TAG: str(forced).lower()}
        user = si_pb2.UserGroupInformation(user=self.user, groups=self.groups)
        request = si_pb2.AddApplicationRequest(applicationID=app_id, queueName=self.queue, ugi=user, tags=tags)
        if self.gang:
            self.gang.write(request)
        return request

    def membership_mistake(self, group: str) -> str:
        if not group or self.ignores_groups or (self.gang and self.gang.group(group)):
            return ""
        if self.gang:
            fault = f"its application has only {shorten(', '.join(each.name for each in self.gang.groups), 200)}"
        else:
            fault = f"the first pod of its application had no {TASK_GROUPS}"
        return f"the pod names the task group {group[:64]!r}, but {fault}; it is scheduled as an ordinary pod"


def application_id(meta: Metadata, generate_unique: bool) -> str:
    if named := named_app_ids(meta):
        return f"{named[0].removesuffix(UNIQUE_SUFFIX)}-{meta.uid}" if named[0].endswith(UNIQUE_SUFFIX) else named[0]
    generated = f"{meta.namespace[:26]}-{meta.uid}" if generate_unique else f"yunikorn-{meta.namespace}-autogen"
    return generated[:MAX_GENERATED_ID]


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


def submission(pod: Pod, namespace_annotations: Mapping[str, str], *, gangs: bool = True) -> Submission:
    meta = pod.metadata
    warnings: list[tuple[str, str]] = []
    try:
        info = msgspec.json.decode(meta.annotations.get(USER_INFO) or "{}", type=UserInfo)
    except (msgspec.DecodeError, RecursionError) as error:
        warnings.append(("InvalidUserInfo", f"{USER_INFO} cannot be read, so the user is {ANONYMOUS_USER}: {error}"))
        info = UserInfo()
    tags = {APP_NAMESPACE_TAG: meta.namespace, **_namespace_tags(namespace_annotations, warnings)}
    queue = next(iter(_queues(meta)), "")
    mistakes: list[str] = []
    member_labels = {key: meta.labels[key] for key in _MEMBER_LABELS if key in meta.labels}
    gang = gang_definition(meta.annotations, member_labels, mistakes) if gangs else None
    warnings += [(TASK_GROUPS_ERROR, "; ".join(mistakes))] if mistakes else []
    ignores_groups = not gangs or (gang is None and bool(mistakes))
    user = info.user or ANONYMOUS_USER
    return Submission(queue, user, info.groups or (), tags, gang, tuple(warnings), ignores_groups)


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
