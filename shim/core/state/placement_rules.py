"""Placement rules: which queue an application goes to, or why none will take it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shim.config.literals import parse_boolean
from shim.config.names import QUEUE_NAME, QUEUE_NAME_FORM, RECOVERY, ROOT, is_full_path, searcher
from shim.config.problems import quote
from shim.config.spec import RuleFilter, RuleSpec
from shim.core.state.queues import Queue
from shim.model.wire import APP_FORCED_TAG

RECOVERY_QUEUE = f"{ROOT}.{RECOVERY}"
DEFAULT_QUEUE = f"{ROOT}.default"
MAX_QUEUE_DEPTH = 64

_LAST_RESORT = RuleSpec("fixed", value=DEFAULT_QUEUE)


Find = Callable[[str], Queue | None]


@dataclass(frozen=True)
class Submission:
    queue: str
    user: str
    groups: tuple[str, ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict)

    def tag(self, name: str) -> str:
        return next((value for key, value in self.tags.items() if key.lower() == name.lower()), "")

    @property
    def forced(self) -> bool:
        """Whether the application's pods already run, so that it must be given a queue."""
        try:
            return parse_boolean(self.tag(APP_FORCED_TAG))
        except ValueError:
            return False


class Route(NamedTuple):
    path: str  # in lower case; the caller creates whatever part of it is missing
    passed_over: str = ""  # why it is not the queue that the application names, or is the recovery queue


class Rejection(Exception):
    """No queue takes the application. The message says what each rule made of it."""


class _NoResultError(Exception):
    """A rule gives no usable queue, and the next may be tried."""


class _DeadEndError(_NoResultError):
    """A rule gives a queue that can never exist, which ends the search."""


def route(rules: Sequence[RuleSpec], submission: Submission, find: Find) -> Route:
    attempts = [(f"rule {number} ({rule.name})", rule) for number, rule in enumerate(rules, 1)]
    reasons, passed_over = [], ""
    for label, rule in (*attempts, ("the default queue", _LAST_RESORT)):
        try:
            path = _path_from(rule, submission, find)
            _check_usable(path, submission, find)
        except _NoResultError as reason:
            reasons.append(f"{label}: {reason}")
            if isinstance(reason, _DeadEndError):
                break
            if rule.name == "provided" and submission.queue:
                passed_over = passed_over or str(reason)
        else:
            as_named = rule.name == "provided" or submission.queue.lower() in (path, path.rpartition(".")[2])
            return Route(path, "" if as_named else passed_over)
    if submission.forced:
        return Route(RECOVERY_QUEUE, "; ".join(reasons))
    raise Rejection(f"no placement rule matched: {'; '.join(reasons)}")


def _path_from(rule: RuleSpec, submission: Submission, find: Find) -> str:
    name = _name_from(rule, submission)
    if rule.filter and not _passes(rule.filter, submission):
        raise _NoResultError(f"its filter excludes user {quote(submission.user)}")
    if rule.name == "fixed":
        is_absolute = is_full_path(name)
    else:
        is_absolute = rule.name != "user" and name.startswith(f"{ROOT}.")
        name = name if is_absolute else name.replace(".", "_dot_")
    if not all(QUEUE_NAME.fullmatch(part) for part in name.split(".")):
        raise _DeadEndError(f"{quote(name)} is not a legal queue name ({QUEUE_NAME_FORM})")
    path = (name if is_absolute else f"{_parent_path(rule.parent, submission, find)}.{name}").lower()
    if path.count(".") >= MAX_QUEUE_DEPTH:
        raise _DeadEndError(f"{quote(path)} is deeper than the limit of {MAX_QUEUE_DEPTH} queues")
    if not rule.create and find(path) is None:
        raise _NoResultError(f"queue {path} does not exist")
    return path


def _name_from(rule: RuleSpec, submission: Submission) -> str:
    if rule.name == "fixed":
        return rule.value.lower()
    if rule.name == "user":
        return submission.user
    if rule.name == "tag":
        name, absence = submission.tag(rule.value), f"the application has no tag {quote(rule.value)}"
    else:
        name, absence = submission.queue, "the application names no queue"
    if not name:
        raise _NoResultError(absence)
    return name


def _passes(rule_filter: RuleFilter, submission: Submission) -> bool:
    matched = _matches(submission.user, rule_filter.users, rule_filter.user_pattern) or any(
        _matches(group, rule_filter.groups, rule_filter.group_pattern) for group in submission.groups
    )
    return matched != rule_filter.deny


def _matches(name: str, listed: tuple[str, ...], pattern: str) -> bool:
    return searcher(pattern)(name) is not None if pattern else name in listed


def _parent_path(rule: RuleSpec | None, submission: Submission, find: Find) -> str:
    if rule is None:
        return ROOT
    try:
        path = _path_from(rule, submission, find)
    except _NoResultError as reason:
        raise type(reason)(f"parent rule ({rule.name}): {reason}") from None
    if (queue := find(path)) is not None and queue.is_leaf:
        raise _DeadEndError(f"parent rule ({rule.name}): {path} is a leaf queue")
    return path


def _check_usable(path: str, submission: Submission, find: Find) -> None:
    if RECOVERY in path.split("."):
        raise _NoResultError(f"the name {RECOVERY} is reserved")
    nearest = path
    while (queue := find(nearest)) is None:
        if nearest == ROOT:
            raise _DeadEndError("there is no root queue")
        nearest = nearest.rpartition(".")[0]
    if nearest == path and not queue.is_leaf:
        raise _NoResultError(f"{path} is a parent queue")
    if not queue.admits(submission.user, submission.groups):
        groups = f" (groups {quote(','.join(submission.groups))})" if submission.groups else ""
        raise _NoResultError(
            f"no submit or admin ACL on or above {nearest} admits user {quote(submission.user)}{groups}"
        )
    if queue.draining:
        raise _NoResultError(f"queue {nearest} is draining")
    if nearest != path and queue.is_leaf:
        raise _DeadEndError(f"{path} cannot be created below the leaf queue {nearest}")
