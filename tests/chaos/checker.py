"""The promises: what must hold in every state, and what must hold once the cluster has settled."""

from collections import defaultdict

from tests.chaos.gangs import SIZE
from tests.chaos.recorder import PATHS
from tests.chaos.state import (
    CPU,
    GPU,
    State,
    capacity,
    claim_names,
    cpus,
    devices,
    label,
    name_of,
    node_of,
    reservers,
)
from tests.support.queues import PREFIX

TASK_GROUP = PREFIX + "task-group-name"
RECOVERY_QUEUE = "root.@recovery@"
FOREIGN = "foreign-"  # begins the names of the other scheduler's pods and claims


def violations(history):
    """Each broken promise in a recorded history, with the revision at which it was first broken."""
    checker, found = _Checker(), {}
    for change in history:
        for problem in checker.apply(change):
            found.setdefault(problem, change.revision)
    return [f"{problem} (revision {revision})" for problem, revision in found.items()]


def unsettled(state):
    """What the scheduler, or the controller manager after it, still has to do."""
    return [*_left_waiting(state), *_held_for_nobody(state), *_given_twice(state.holders())]


class _Checker:
    """No scheduler can know of a change that is still on its way to it, so a quota counts at the highest that it has
    been. A queue's pods count whatever their namespace or application, also on a node that is gone."""

    def __init__(self):
        self._objects = {kind: {} for kind in PATHS}
        self._capacities = {}
        self._highest = defaultdict(dict)
        self._members = defaultdict(set)  # all that each gang has had

    def apply(self, change):
        before = self._objects[change.kind].pop(change.name, None)
        if change.current:
            self._objects[change.kind][change.name] = change.current
        state = State(self._objects)
        if change.kind == "Pod" and change.current and _gang_size(change.current):
            self._members[label(change.current, "app-id")].add(change.name)
        if change.kind == "Node" and change.current:
            self._capacities[change.name] = capacity(change.current)
        elif change.kind == "ConfigMap":
            self._note_quotas(state.quotas() or {})
        elif change.kind == "ResourceClaim":
            # What the other scheduler takes from under us is a clash that must end, which `unsettled` checks.
            ours = {key: [it for it in claims if not it.startswith(FOREIGN)] for key, claims in state.holders().items()}
            yield from _given_twice(ours)
            yield from _without_claims(state, [pod for pod in state.bound if change.name in claim_names(pod)])
        elif change.kind == "Pod" and before and change.current and node_of(change.current) != node_of(before):
            yield from self._admission(state, change.current)

    def _note_quotas(self, quotas):
        for queue, maximum in quotas.items():
            for resource, amount in maximum.items():
                self._highest[queue][resource] = max(amount, self._highest[queue].get(resource, 0))

    def _admission(self, state, pod):
        node, queue = node_of(pod), label(pod, "queue")
        if (used := state.cpus_on(node)) > self._capacities[node]:
            yield f"{name_of(pod)} overcommits {node}: {used:g} of {self._capacities[node]} CPUs"
        elif used + state.cpus_nominated(node, pod) > self._capacities[node]:
            yield f"{name_of(pod)} takes what a nominated pod needs on {node}"
        if queue == RECOVERY_QUEUE:
            yield f"{name_of(pod)} starts in {queue}"
        if len(self._members[label(pod, "app-id")]) < _must_exist(pod):
            yield f"{name_of(pod)} starts before its gang has all its pods"
        usage = state.usage(queue)
        for resource, maximum in self._highest[queue].items():
            if usage[resource] > maximum:
                yield f"{name_of(pod)} exceeds the quota of {queue}: {usage[resource]:g} of {maximum} {resource}"
        yield from _without_claims(state, [pod])


def _given_twice(holders):
    for (node, device), claims in holders.items():
        if len(claims) > 1:
            yield f"{device} of {node} is given to {' and '.join(sorted(claims))}"


def _without_claims(state, pods):
    for pod in pods:
        for name in claim_names(pod):
            claim = state.claims.get(name)
            reserved = claim and pod["metadata"]["uid"] in reservers(claim)
            usable = reserved and {node for node, _ in devices(claim)} == {node_of(pod)}
            if not usable and "deletionTimestamp" not in pod["metadata"]:
                yield f"{name_of(pod)} is bound without its claim {name}"


def _held_for_nobody(state):
    running = {pod["metadata"]["uid"] for pod in state.bound}
    for name, claim in state.claims.items():
        if devices(claim) and not reservers(claim) & running:
            yield f"claim {name} holds devices for no running pod"


def _left_waiting(state):
    """A gang's members go together or not at all, and any other pod goes alone."""
    units = defaultdict(list)
    for pod in (pod for pod in state.pending if label(pod, "queue") != RECOVERY_QUEUE):
        units[label(pod, "app-id") if _gang_size(pod) else name_of(pod)].append(pod)
    for name, pods in units.items():
        if len(pods) + sum(label(pod, "app-id") == name for pod in state.bound) < _must_exist(pods[0]):
            continue
        if _within_quota(state, pods) and _capacity_for(state, pods[0]) >= len(pods):
            yield f"{name} fits but waits: {[condition.get('message') for condition in _conditions(pods[0])]}"


def _gang_size(pod):
    return int(pod["metadata"].get("labels", {}).get(SIZE, 0))


def _must_exist(pod):
    """How many pods its gang must have to start. YuniKorn's may start with reservations in place of some."""
    return 0 if TASK_GROUP in pod["metadata"].get("annotations", {}) else _gang_size(pod)


def _conditions(pod):
    return pod["status"].get("conditions", ())


def _gpus_wanted(state, pods):
    unallocated = [claim for claim in state.claims_of(pods) if not devices(claim)]
    return sum(claim["spec"]["devices"]["requests"][0]["exactly"]["count"] for claim in unallocated)


def _within_quota(state, pods):
    queue = label(pods[0], "queue")
    usage, wanted = state.usage(queue), {CPU: sum(map(cpus, pods)), GPU: _gpus_wanted(state, pods)}
    maximum = state.quotas().get(queue, {})
    return all(usage[resource] + wanted[resource] <= maximum[resource] for resource in maximum)


def _capacity_for(state, pod):
    """How many pods like this one the nodes can take."""
    claims = state.claims_of([pod])
    if any("deletionTimestamp" in claim["metadata"] for claim in claims) or _lacks_a_named_claim(state, pod):
        return 0
    tied_to = {node for claim in claims for node, _ in devices(claim)}
    gpus, free_gpus, copies = _gpus_wanted(state, [pod]), state.free_gpus(), 0
    for name, node in state.nodes.items():
        if not node["spec"].get("unschedulable") and tied_to <= {name}:
            by_cpu = max(0, capacity(node) - state.cpus_on(name) - state.cpus_nominated(name, pod)) // cpus(pod)
            copies += min(by_cpu, free_gpus[name] // gpus) if gpus else by_cpu
    return copies


def _lacks_a_named_claim(state, pod):
    return any(name and name not in state.claims for name in claim_names(pod))
