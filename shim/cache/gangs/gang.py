"""One gang: its pods, its definition, and from those what should be sent to the core and which pods must wait."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import chain
from typing import Annotated, Literal, NamedTuple

import msgspec

from shim.cache.gangs import trees
from shim.cache.gangs.runs import Run, started_at
from shim.cache.gangs.source import Definition, GangId, Membership, Objects, Unusable
from shim.cache.gangs.task_groups import TASK_GROUPS, Style, read_parameters
from shim.cache.pod_facts import created_at
from shim.kube.objects import Condition, Pod
from shim.model.gangs import MAX_GANG_SIZE, GangSpec, TaskGroup
from shim.util.text import shorten
from si_proto.extensions_pb2 import GangProgress

STATE = "ykshim.io/gang-state"

_Counts = dict[str, Annotated[int, msgspec.Meta(ge=0, le=MAX_GANG_SIZE)]]


class StoredState(msgspec.Struct, omit_defaults=True):
    """What the next scheduler cannot tell from the pods that exist. A few members carry it in an annotation."""

    version: Literal[1]
    pod: str  # the UID of that member, so that a copy of the pod does not inherit it
    core: str = ""
    succeeded: _Counts = {}
    failed: _Counts = {}


class MemberState(Enum):
    WAITING = auto()
    GATED = auto()
    ALLOCATED = auto()
    BOUND = auto()
    LEAVING = auto()  # it is being deleted, or is about to be failed
    SUCCEEDED = auto()
    FAILED = auto()


PLACED = (MemberState.ALLOCATED, MemberState.BOUND)
STAYING = (MemberState.WAITING, MemberState.GATED, *PLACED)


class Member(NamedTuple):
    pod: Pod
    task_group: str
    state: MemberState


class Gang:
    def __init__(self, gang_id: GangId) -> None:
        self.id = gang_id
        self.members: dict[str, Member] = {}  # by UID, for as long as the pod exists
        self.phases: Counter[str] = Counter()
        self.settled = False  # no member has come in the last moment
        self.saved = b""  # the core's own state
        self.disrupted = False  # its last running member was evicted
        self.restarts = 0
        # These are as of the last `review`.
        self.definition: Definition | None = None
        self.spec: GangSpec | None = None
        self.succeeded: Counter[str] = Counter()  # members that need no pod
        self.mistake = ""
        self.warnings: tuple[str, ...] = ()
        self.defining_pod: Pod | None = None  # the member whose annotations count for the gang
        self._hold = ""
        self._style: Style = ""
        self._timeout = 0
        self._incomplete: frozenset[str] = frozenset()  # task groups with too few pods, which the gang can do without
        self._counts: dict[MemberState, Counter[str]] = {state: Counter() for state in MemberState}
        self._totals: Counter[MemberState] = Counter()
        self._task_groups: dict[str, None] = {}
        self._run = Run()
        self._found: dict[str, None] = {}  # members that had ended when they were first seen
        self._outdated = self.restore_due = True

    @property
    def running(self) -> bool:
        return any(self._totals[state] for state in PLACED)

    @property
    def staying(self) -> int:
        return sum(self._totals[state] for state in STAYING)

    @property
    def holds(self) -> tuple[str, frozenset[str]]:
        """It changes when `hold` does."""
        return self._hold, self._incomplete

    @property
    def has_successes(self) -> bool:
        return bool(self._run.succeeded)

    def count(self, *states: MemberState) -> Counter[str]:
        return sum((self._counts[state] for state in states), Counter())

    def in_state(self, *states: MemberState) -> Iterator[Member]:
        return (member for member in self.members.values() if member.state in states)

    def hold(self, task_group: str) -> str:
        """Why the pods of that task group are kept from the core, if they are."""
        if not self._hold and task_group in self._incomplete:
            return f"task group {task_group} of {self.id} does not have all its pods yet"
        return self._hold

    def leaf(self, name: str) -> TaskGroup | None:
        return next((leaf for leaf in self.spec.root.leaves() if leaf.name == name), None) if self.spec else None

    def observe(self, pod: Pod, membership: Membership, state: MemberState) -> bool:
        """Whether the gang needs a review."""
        uid, task_group = pod.metadata.uid, membership.task_group
        before = self.members.get(uid)
        if before:
            self._tally(before, -1)
        elif state in STAYING:
            self._join(pod, membership)
        elif state is not MemberState.LEAVING:
            self._found[uid] = None
        self.members[uid] = member = Member(pod, task_group, state)
        self._tally(member, 1)
        if task_group not in self._task_groups:
            self._task_groups[task_group], self._outdated = None, True
        if before and before.state in STAYING and state not in STAYING:
            self._ended(before, member)
        edited = bool(before and self._defines_it(pod) and before.pod.metadata.annotations != pod.metadata.annotations)
        self._outdated |= edited
        return edited or before is None or before[1:] != member[1:]

    def forget(self, uid: str) -> None:
        member = self.members.pop(uid)
        self._tally(member, -1)
        self._found.pop(uid, None)
        if member.state in STAYING:
            self._ended(member, member._replace(state=MemberState.LEAVING))

    def invalidate(self) -> None:
        """An object that the definition was read from has changed."""
        self._outdated = True

    def review(self, objects: Objects) -> None:
        if not self.staying:
            self.spec, self.saved, self._hold = None, b"", ""
            return
        if self._outdated:
            self._outdated = False
            self._define(objects)
        self._adopt_found()
        if self.restore_due:
            self.restore_due = False
            self._restore()
        self._hold, self._incomplete = self.mistake, frozenset()
        if self.definition:
            self._fit(self.definition)
        elif not (self.mistake or self.defining_pod or self.settled or self.running):
            self._hold = f"no pod of its application has the annotation {TASK_GROUPS} yet"

    def progress(self, app_id: str) -> GangProgress:
        return GangProgress(
            application_id=app_id,
            gang=self.id.wire_name,
            definition=msgspec.json.encode(self.spec),
            succeeded=self.succeeded,
            failed=+self._run.failed,
            saved=self.saved,
        )

    def stored_state(self, pod: Pod) -> str:
        """The annotation for that member, or nothing if there is nothing to keep."""
        succeeded = {name: min(count, MAX_GANG_SIZE) for name, count in sorted(self._run.succeeded.items())}
        failed = dict(sorted((+self._run.failed).items()))
        if not (self.spec and (self.saved or succeeded or failed)):
            return ""
        state = StoredState(1, pod.metadata.uid, self.saved.decode(errors="replace"), succeeded, failed)
        return msgspec.json.encode(state).decode()

    def _tally(self, member: Member, change: int) -> None:
        self._counts[member.state][member.task_group] += change
        self._totals[member.state] += change
        self.phases[member.pod.status.phase] += change

    def _defines_it(self, pod: Pod) -> bool:
        return self.defining_pod is None or self.defining_pod.metadata.uid == pod.metadata.uid

    def _unfinished(self, succeeded: int) -> bool:
        """Whether a pod without a controller may be a retry. An application id is too often used again for that."""
        least = trees.least_pods(self.definition.root) if self.definition else 0
        return not self.id.source.covers_application and succeeded < least

    def _join(self, pod: Pod, membership: Membership) -> None:
        if not self.staying:
            if not self._run.goes_on_with(pod, unfinished=self._unfinished(self._run.succeeded.total())):
                self._run, self._task_groups = Run(), {}
            self.restarts += self.spec is not None
            self.defining_pod = self.definition = self.spec = None
            self.saved, self.disrupted = b"", False
        self._outdated |= self.defining_pod is None
        self._run.join(pod, membership.task_group, membership.job_successes)
        self.settled = False

    def _ended(self, before: Member, now: Member) -> None:
        """A pod that is deleted on purpose has neither succeeded nor failed, however it then exits."""
        self._outdated |= self._defines_it(now.pod)
        evicted = (now.pod.condition("DisruptionTarget") or Condition()).status == "True"
        if now.state is MemberState.SUCCEEDED and not evicted:
            self._run.succeed(now.pod, now.task_group)
        elif before.state in PLACED:
            failed = now.state is MemberState.FAILED and not now.pod.metadata.deletion_timestamp
            self._run.failed[now.task_group] += evicted or failed
            self.disrupted = evicted and not self.running

    def _define(self, objects: Objects) -> None:
        if self.defining_pod is None or self.mistake or not self.running:
            self.defining_pod = self._next_defining_pod() or (None if self.mistake else self.defining_pod)
        self.mistake = ""
        if self.defining_pod is None:
            return
        try:
            definition = self.id.source.define(self.id.name, objects, self.defining_pod, self._task_groups)
            trees.check(definition)
        except Unusable as error:
            self.mistake = shorten(f"the gang cannot start: {error}", 1000)
            self.warnings = ()
            if not self.running:
                self.definition = self.spec = None
            return
        warnings = list(definition.warnings)
        self._style, self._timeout = read_parameters(self.defining_pod.metadata.annotations, warnings)
        self.definition, self.warnings = definition, tuple(warnings)

    def _next_defining_pod(self) -> Pod | None:
        """At first the oldest member. It keeps that role for as long as it stays."""
        last = self.members.get(self.defining_pod.metadata.uid) if self.defining_pod else None
        members = (each for each in chain([last] if last else [], self.members.values()) if each.state in STAYING)
        covers = self.id.source.covers_application
        pods = (each.pod for each in members if not covers or each.pod.metadata.annotations.get(TASK_GROUPS))
        return next(pods, None) if self.defining_pod else min(pods, key=created_at, default=None)

    def _adopt_found(self) -> None:
        if not self._found:
            return
        found = [self.members[uid] for uid in self._found]
        self._found.clear()
        since = min((created_at(member.pod) for member in self.in_state(*PLACED)), default=None)
        successes = sum(member.state is MemberState.SUCCEEDED for member in found)
        retried = since is None and self._unfinished(successes) and self._run.retries([each.pod for each in found])
        newest = {member.task_group: created_at(member.pod) for member in sorted(self.members.values(), key=_age)}
        for pod, task_group, state in found:
            if pod.metadata.deletion_timestamp or not (retried or self._run.includes(pod, since)):
                continue
            if state is MemberState.SUCCEEDED:
                self._run.succeed(pod, task_group)
            elif started_at(pod) >= newest[task_group]:  # no replacement has come since
                self._run.failed[task_group] += 1

    def _restore(self) -> None:
        for member in self.in_state(*STAYING):
            if text := member.pod.metadata.annotations.get(STATE):
                with suppress(msgspec.DecodeError, RecursionError):
                    state = msgspec.json.decode(text, type=StoredState)
                    if state.pod == member.pod.metadata.uid:
                        self.saved = state.core.encode()
                        self._run.restore(state.succeeded, state.failed)
                        return

    def _fit(self, definition: Definition) -> None:
        running, leaves = self.running, list(definition.root.leaves())
        waiting, placed = self.count(MemberState.WAITING), self.count(*PLACED)
        self.succeeded = self._needless(definition, leaves, waiting)
        present = waiting + placed + self.succeeded
        root = trees.complete_part(definition.root, present, placed)
        extra = definition.total - trees.least_pods(root) if root and definition.total else 0
        for counts in (placed + self.succeeded + self._run.failed, present):
            if root and extra > 0:
                root, extra = trees.raised(root, extra, counts)
        if root is None or (extra > 0 and not running):
            size = max(definition.total, trees.least_pods(definition.root))
            self.spec, self._hold = None, self._hold or f"{self.id} does not have the pods it needs yet: {size} or more"
            return
        if self.succeeded.keys() - definition.completions.keys() and not (running or self.settled):
            self.spec, self._hold = None, self._hold or f"{self.id} may be starting again, and waits for its other pods"
            return
        minimums = {leaf.name: leaf.min_member for leaf in root.leaves()}
        if not self.id.source.covers_application:
            self._incomplete = frozenset((+waiting).keys() - minimums.keys())
        self._run.failed &= Counter(minimums) - present if running else Counter()
        self.spec = self._spec(root, definition) if _constrains(root) else None

    def _needless(self, definition: Definition, leaves: list[TaskGroup], waiting: Counter[str]) -> Counter[str]:
        """A gang that does not run takes its successes into account only as far as it must."""
        done, running = self._run.succeeded | Counter(definition.done), self.running
        needless: Counter[str] = Counter()
        for leaf in leaves:
            name, size = leaf.name, max(leaf.min_member, definition.total)
            if name in definition.completions and not running:
                needless[name] = size - max(0, definition.completions[name] - done[name])
            elif running or waiting[name] < leaf.min_member or waiting.total() < definition.total:
                needless[name] = min(done[name], size)
        return +needless

    def _spec(self, root: TaskGroup, definition: Definition) -> GangSpec:
        whole = self._style == "Hard" or not (self._style or self.id.source.covers_application)
        return GangSpec(root, self._style, self._timeout, whole, definition.evict_singly)


def _constrains(group: TaskGroup) -> bool:
    return bool(group.topology) or (any(map(_constrains, group.groups)) if group.groups else group.min_member > 0)


def _age(member: Member) -> int:
    return created_at(member.pod)
