"""One group as the planner follows it: which nodes have arrived, are on their way, or have failed to come."""

import math

import structlog

from shim.autoscale.groups import GroupStatus, Instance, InstanceState, NodeGroup, ScaleError
from shim.autoscale.planner.policy import Policy
from shim.autoscale.planner.sights import Sights, counts_as
from shim.autoscale.templates import NodeTemplate
from shim.model.resources import from_quantities
from shim.model.scaling import Offer
from shim.util.text import printable, shorten

log = structlog.get_logger()

# A node that has just started still counts as upcoming, so that the core has used it before it is missed.
SETTLE_SECONDS = 3.0
FIRST_BACK_OFF, LONGEST_BACK_OFF, BACK_OFF_MEMORY = 300.0, 1800.0, 3 * 3600.0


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


class Fleet:
    def __init__(self, group: NodeGroup, policy: Policy, sights: Sights) -> None:
        self.group, self.id = group, group.spec.id
        self.policy = self._defaults = policy
        self._sights = sights
        self.status = GroupStatus()
        self.template: NodeTemplate | None = None
        self.unowned = "" if policy.dry_run else "its Lease has not been taken yet"
        self.back_off = BackOff()
        self.members: dict[str, Instance] = {}  # by node name; neither upcoming nor being deleted
        self.starting: dict[str, Instance] = {}  # by node name; upcoming
        self.deleting: dict[str, Instance] = {}  # by node name
        self.upcoming = 0
        self.failed: list[Instance] = []  # without a node, and with no hope of one
        self.ignored_requests = 0  # for which no machine was made in time
        self.decision = ""
        self.decided_at: float | None = None
        self.added = self.removed = self.failures = 0
        self._now = -math.inf
        self._no_template = ""
        self._started_at: dict[str, float] = {}  # by instance
        self._awaited: dict[str, float] = {}  # by instance: since when
        self._unanswered, self._unanswered_since = 0, 0.0

    def survey(self, now: float) -> None:
        first, self._now = not self.status.exists, now
        self.status, self.policy = self.group.status(), self._defaults.overridden(self.group.options())
        try:
            self.template, self._no_template = self.group.template(), ""
        except ScaleError as error:
            self.template, self._no_template = None, str(error)
        instances = self.group.instances()
        staying = [one for one in instances if one.state is not InstanceState.DELETING]
        self.deleting = {
            one.node_name: one for one in instances if one.node_name and one.state is InstanceState.DELETING
        }
        self._note_starts(staying, -math.inf if first else now)
        awaited = self._sort_out(staying)
        self._note_unanswered(self.status.target_size - len(staying))
        # In a rollout there can be more machines than the target, and the new ones only replace old ones.
        unfilled = self.status.target_size - (len(staying) - awaited) - self.ignored_requests
        self.upcoming = max(0, unfilled)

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
    def growth_obstacle(self) -> str:
        if obstacle := self.status.growth_obstacle or self.unowned or self._no_template:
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
            upcoming=self.upcoming,
            room=0 if self.growth_obstacle else max(0, most - self.status.target_size),
            obstacle=self.growth_obstacle or f"its maximum size is {most}",
            counts_as=counts_as(template.capacity, template.slice_specs),
        )

    def _note_starts(self, staying: list[Instance], now: float) -> None:
        before, self._started_at = self._started_at, {}
        for instance in staying:
            if instance.name in before:
                self._started_at[instance.name] = before[instance.name]
            elif (node := self._sights.nodes.get(instance.node_name)) and self._sights.has_started(node, self.template):
                self._started_at[instance.name] = now

    def _sort_out(self, staying: list[Instance]) -> int:
        """Gives the number that are still awaited."""
        now, before = self._now, self._awaited
        self.members, self.starting, self.failed, self._awaited = {}, {}, [], {}
        for instance in staying:
            since = instance.created.timestamp() if instance.created else before.get(instance.name, now)
            started = self._started_at.get(instance.name)
            deadline = since + self.policy.provision_time if started is None else started + SETTLE_SECONDS
            if now < deadline and not instance.error:
                self._awaited[instance.name] = since
                if instance.node_name:
                    self.starting[instance.node_name] = instance
            elif instance.node_name:
                self.members[instance.node_name] = instance
                if started is None and instance.name in before:
                    self.fail(f"node {instance.node_name} did not get ready with its devices {self._in_time}", now)
            elif instance.state is InstanceState.CREATING:
                self.failed.append(instance)
                late = f"machine {instance.name} did not join {self._in_time}"
                self.fail(f"the cloud refused a machine: {instance.error.message}" if instance.error else late, now)
        return len(self._awaited)

    def _note_unanswered(self, count: int) -> None:
        count = max(0, count)
        if count > self._unanswered:
            self._unanswered_since = self._now
        self._unanswered = count
        self.ignored_requests = count if self._now - self._unanswered_since >= self.policy.provision_time else 0
        if self.ignored_requests:
            self.fail(f"no machine was made {self._in_time}", self._now)

    @property
    def _in_time(self) -> str:
        return f"within {self.policy.provision_time:g} s"


def nodes_text(count: int) -> str:
    return f"{count} node{'' if count == 1 else 's'}"
