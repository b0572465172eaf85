"""One group as the planner follows it: which nodes have arrived, are on their way, or have failed to come."""

import math
from dataclasses import replace

import structlog

from shim.autoscale.groups import GroupStatus, Instance, InstanceState, NodeGroup, ScaleError
from shim.autoscale.planner.cluster import NodeStore, counts_as
from shim.autoscale.planner.policy import Policy
from shim.autoscale.templates import NodeTemplate
from shim.model.resources import from_quantities
from shim.model.scaling import Offer
from shim.util.text import printable, shorten

log = structlog.get_logger()

# A node that has just started still counts as upcoming, so that the core has used it before it is missed.
SETTLE_SECONDS = 3.0
FIRST_BACK_OFF, LONGEST_BACK_OFF, BACK_OFF_MEMORY = 300.0, 1800.0, 3 * 3600.0
# MCM freezes a group with far more machines than replicas, as after a large scale-down, and checks again each minute.
FREEZE_PATIENCE = 180.0


class BackOff:
    def __init__(self) -> None:
        self.until = -math.inf
        self.reason = ""
        self._length = 0.0

    def begin(self, reason: str, now: float) -> float:
        forgotten = now - self.until >= BACK_OFF_MEMORY
        self._length = FIRST_BACK_OFF if forgotten else min(LONGEST_BACK_OFF, 2 * self._length)
        self.until, self.reason = now + self._length, reason
        return self._length


class GroupTracker:
    def __init__(self, group: NodeGroup, policy: Policy, store: NodeStore) -> None:
        self.group, self.id = group, group.spec.id
        self.policy = self._defaults = policy
        self._store = store
        self.status = GroupStatus()
        self.template: NodeTemplate | None = None
        self.unowned = "" if policy.dry_run else "its Lease has not been taken yet"
        self.back_off = BackOff()
        self.members: dict[str, Instance] = {}  # by node name; neither upcoming nor being deleted
        self.starting: dict[str, Instance] = {}  # by node name; upcoming
        self.deleting: dict[str, Instance] = {}  # by node name
        self.upcoming = 0
        self.failed: list[Instance] = []  # overdue or refused by the cloud
        self.last_error = ""  # of an instance that is still awaited
        self.ignored_requests = 0  # for which no machine was made in time
        self.decision = ""
        self.decided_at: float | None = None
        self.added = self.removed = self.failures = 0
        self._now = -math.inf
        self._no_template = ""
        self._started_at: dict[str, float] = {}  # by instance
        self._awaited: set[str] = set()
        self._requested_at: dict[str, float] = {}  # by instance
        self._creating: list[str] = []
        self._unanswered: list[float] = []  # the times of the requests that have no instance, oldest first
        self._frozen_at = math.inf

    def update(self, now: float) -> None:
        first, self._now = not self.status.exists, now
        self.status, self.policy = self.group.status(), self._defaults.overridden(self.group.options())
        if self.decided_at is None and (stored := self.status.last_decision):
            self.decision, self.decided_at = stored.text, stored.time
        try:
            self.template, self._no_template = self.group.template(), ""
        except ScaleError as error:
            self.template, self._no_template = None, str(error)
        instances = self.group.instances()
        active = [one for one in instances if one.is_active]
        preserved = [one for one in instances if one.state is InstanceState.PRESERVED]
        self.deleting = {one.node_name: one for one in instances if one.node_name and not one.is_active}
        self._frozen_at = min(self._frozen_at, now) if self.status.frozen else math.inf
        for instance in preserved:
            if instance.name in self._awaited:
                self.fail(self._why_failed(instance), now)
        # Below zero in a rollout with a surge, whose new machines only replace old ones.
        vacant = self.status.target_size - self.status.held_back - len(preserved) - len(active)
        self._note_starts(active, -math.inf if first else now)
        self._time_requests(active, max(0, vacant))
        self._classify(active)
        self.ignored_requests = sum(now - since >= self.policy.provision_time for since in self._unanswered)
        if self.ignored_requests:
            self.fail(f"no machine was made {self._in_time}", now)
        hopeless = len(self._unanswered) if self.status.frozen and not self.briefly_frozen else self.ignored_requests
        self.upcoming = max(0, len(self._awaited) + vacant - hopeless)

    def decide(self, text: str, now: float) -> None:
        """A dry run comes to the same decision in every round, and says it once."""
        text = printable(text)
        if not (self.policy.dry_run and text == self.decision):
            self.decision, self.decided_at = text, now
            log.info("node group decision", group=self.id, decision=text, dry_run=self.policy.dry_run)

    def fail(self, reason: str, now: float) -> None:
        if now >= self.back_off.until:
            self.failures += 1
            seconds = self.back_off.begin(shorten(reason, 300), now)
            self.decide(f"backed off for {seconds / 60:g} min: {self.back_off.reason}", now)

    @property
    def backed_off(self) -> bool:
        return self._now < self.back_off.until

    @property
    def briefly_frozen(self) -> bool:
        """Whether it has been frozen so briefly that pods should wait for it, and not get a worse group's nodes."""
        return self.status.frozen and self._now - self._frozen_at < FREEZE_PATIENCE

    @property
    def growth_obstacle(self) -> str:
        status = replace(self.status, frozen=False) if self.briefly_frozen else self.status
        if obstacle := status.growth_obstacle or self.unowned or self._no_template:
            return obstacle
        return f"it is backed off, as {self.back_off.reason}" if self.backed_off else ""

    @property
    def spare(self) -> int:
        """How many nodes it has above its minimum."""
        return max(0, self.status.target_size - self.group.spec.min_size)

    def offer(self) -> Offer | None:
        template, most = self.template, self.group.spec.max_size
        if template is None:
            return None
        return Offer(
            group=self.id,
            labels=template.labels,
            taints=template.taints,
            allocatable={name: amount for name, amount in from_quantities(template.allocatable).items() if amount},
            slices=template.slice_specs,
            features=None if template.features is None else frozenset(template.features),
            upcoming=self.upcoming,
            headroom=0 if self.growth_obstacle else max(0, most - self.status.target_size),
            obstacle=self.growth_obstacle or f"its maximum size is {most}",
            counts_as=counts_as(template.capacity, template.slice_specs),
        )

    def _note_starts(self, staying: list[Instance], now: float) -> None:
        before, self._started_at = self._started_at, {}
        for instance in staying:
            if instance.name in before:
                self._started_at[instance.name] = before[instance.name]
            elif (node := self._store.nodes.get(instance.node_name)) and self._store.has_started(node, self.template):
                self._started_at[instance.name] = now

    def _time_requests(self, active: list[Instance], vacant: int) -> None:
        """A machine that replaces one that never joined takes over its request, and with it the deadline."""
        known, names = self._requested_at, {one.name for one in active}
        new = [one for one in active if one.name not in known]
        times = sorted([*self._unanswered, *(known[name] for name in self._creating if name not in names)])
        # If the target has fallen, the oldest requests are the ones that were given back.
        del times[: max(0, len(times) - len(new) - vacant)]
        self._requested_at = {name: since for name, since in known.items() if name in names}
        for instance in new:
            created = instance.created.timestamp() if instance.created else self._now
            self._requested_at[instance.name] = times.pop(0) if times else created
        self._unanswered = times + [self._now] * (vacant - len(times))
        self._creating = [one.name for one in active if one.state is InstanceState.CREATING]

    def _classify(self, active: list[Instance]) -> None:
        now, before = self._now, self._awaited
        self.members, self.starting, self.failed, self._awaited, self.last_error = {}, {}, [], set(), ""
        for instance in active:
            started, error = self._started_at.get(instance.name), instance.error
            if started is not None:
                awaited = now < started + SETTLE_SECONDS
            else:
                in_time = now < self._requested_at[instance.name] + self.policy.provision_time
                awaited = in_time and (error is None or error.transient)
            if instance.node_name:
                (self.starting if awaited else self.members)[instance.node_name] = instance
            if awaited:
                self._awaited.add(instance.name)
                self.last_error = shorten(printable(error.message), 300) if error else self.last_error
            elif started is None and instance.state is InstanceState.CREATING:
                self.failed.append(instance)
                self.fail(self._why_failed(instance), now)
            elif started is None and instance.name in before:
                self.fail(self._why_failed(instance), now)

    def _why_failed(self, instance: Instance) -> str:
        if instance.error:
            return f"a machine could not be created: {instance.error.message}"
        if instance.node_name:
            devices = " with its devices" if instance.state is InstanceState.RUNNING else ""
            return f"node {instance.node_name} did not get ready{devices} {self._in_time}"
        return f"machine {instance.name} did not join {self._in_time}"

    @property
    def _in_time(self) -> str:
        return f"within {self.policy.provision_time:g} s"


def nodes_text(count: int) -> str:
    return f"{count} node{'' if count == 1 else 's'}"
