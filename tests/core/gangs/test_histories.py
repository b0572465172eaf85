"""Random histories of gangs, loose pods, nodes and restarts."""

import contextlib
import random

import msgspec
import pytest
from msgspec.structs import replace

from shim.core.actions import allocate
from shim.core.state import pod_groups
from shim.model.gangs import Topology
from shim.sandbox.manifests import node
from si_proto import si_pb2
from si_proto.extensions_pb2 import GangProgress
from tests.support.devices import carry_out, claim, device_class, gpus, pool, want
from tests.support.gangs import Gang, finish, group, template
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig

DEVICES = "gpu.deviceclass.resource.k8s.io/devices"
QUEUES = document(queue("a", max={"vcore": 12, DEVICES: 6}), queue("b", guaranteed={"vcore": 4}))


class History:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.rig = Rig(QUEUES, report_gang_rooms=True)
        self.rig.apply(device_class(), template("gpu"))
        self.gangs = [self._gang(f"g{index}") for index in range(3)]
        self.made = 0
        for _ in range(dice.randint(1, 3)):
            self.add_node()

    def _gang(self, app):
        dice = self.dice
        extras = [{}, {}, {"resourceClaimTemplateName": "gpu"}, {"topology": {"key": "rack"}}]
        groups = [group(name, dice.randint(1, 3), **dice.choice(extras)) for name in "xy"[: dice.randint(1, 2)]]
        parameters = f"placeholderTimeoutInSeconds=60 gangSchedulingStyle={dice.choice(['Soft', 'Hard'])}"
        return Gang(app, *groups, parameters=parameters, queue=dice.choice(["root.a", "root.b"]))

    def step(self):
        self.made += 1
        moves = [self.add_member] * 5 + [self.bind] * 2 + [self.add_pod, self.end_pod, self.delete_pod]
        self.dice.choice([*moves, self.add_node, self.delete_node, self.wait, self.nest, self.rig.restart_core])()

    def add_member(self):
        gang, name = self.dice.choice(self.gangs), f"c{self.made}"
        claims = [name] if self.dice.random() < 0.4 else []
        self.rig.apply(*(claim(name, want(self.dice.randint(1, 2))) for name in claims))
        member_of = self.dice.choice([*(each["name"] for each in gang.groups * 3), ""])
        self.rig.apply(gang.pod(self.made, member_of, cpu=self.dice.choice([1, 1, 2]), claims=claims))

    def nest(self):
        """Gives a gang an outer topology, or lets it do with fewer of its task groups."""
        dice, core = self.dice, self.rig.core
        for gang in self._some([gang for app in core.partition.apps.active.values() for gang in app.gangs.values()]):
            least, topology = dice.randint(1, len(gang.subgroups)), dice.choice([None, Topology("rack")])
            spec = replace(gang.spec, root=replace(gang.spec.root, min_member=least, topology=topology))
            progress = GangProgress(application_id=gang.app.id, definition=msgspec.json.encode(spec))
            core.receive(si_pb2.ApplicationRequest(progress=[progress]), self.rig.now)
            self.rig.settle()

    def add_pod(self):
        self.rig.apply(queued(f"loose-{self.made}", self.dice.choice("ab")))

    def add_node(self):
        name, labels = f"n{self.dice.randrange(4)}", {"rack": self.dice.choice("pq")}
        if ("Node", name) not in self.rig.manifests:
            self.rig.apply(node(name, cpu=self.dice.randint(2, 6), labels=labels), pool(name, gpus(3)))

    def delete_node(self):
        for name in self._some(self.names("Node")):
            self.rig.delete("Node", name)
            for task in self.rig.cache.tasks.loads.tasks_on(name):
                self.remove(task.name)

    def bind(self):
        for task in self.rig.in_flight():
            if task.decision and task.decision.grants:
                carry_out(self.rig, task.name)
            elif task.decision:
                self.rig.bind(task.name)

    def end_pod(self):
        for name in self._some([key for key, task in self.rig.cache.tasks.by_key.items() if task.pod.spec.node_name]):
            finish(self.rig, name, self.dice.choice(["Succeeded", "Failed"]))

    def delete_pod(self):
        for name in self._some(self.names("Pod")):
            self.remove(name)

    def remove(self, name):
        claims = self.rig.get("Pod", name)["spec"].get("resourceClaims", ())
        self.rig.delete("Pod", name)
        for entry in claims:
            self.rig.delete("ResourceClaim", entry["name"])

    def wait(self):
        self.rig.advance(self.dice.choice([1, 35, 70]))

    def names(self, wanted):
        return [key for kind, key in self.rig.manifests if kind == wanted]

    def _some(self, names):
        return self.dice.sample(names, min(1, len(names)))


def filled(each):
    asks = (*each.members.values(), *each.placeholders.values())
    return each.succeeded + sum(bool(ask.node) and ask.stays for ask in asks)


@pytest.fixture
def whole_admissions(monkeypatch):
    """Checks every attempt for a waiting gang, at the moment that it is made."""
    place = allocate.place

    def checked(partition, group, ask):
        if not isinstance(group, pod_groups.Gang):
            return place(partition, group, ask)
        before = {name: filled(each) for name, each in group.subgroups.items()}
        outcome = place(partition, group, ask)
        for name, each in group.subgroups.items():
            assert filled(each) >= each.size if hasattr(outcome, "asks") else filled(each) == before[name]
        return outcome

    monkeypatch.setattr(allocate, "place", checked)


def fingerprint(partition):
    """All that placing a pod can change, with the answer that each waiting pod would get."""
    asks, apps = partition.asks.values(), partition.apps.active.values()
    nodes = partition.nodes
    return (
        [(ask.key, ask.node, dict(ask.grants), dict(ask.device_charge)) for ask in asks],
        [(each.name, dict(each.used), sorted(each.asks)) for each in nodes.by_name.values()],
        [column.tolist() for column in (nodes.fullness, *map(nodes.free, nodes.capacity))],
        [(dict(app.allocated), [dict(account.allocated) for account in app.accounts]) for app in apps],
        [
            record._replace(holders=sorted(each._replace(pods=sorted(each.pods)) for each in record.holders))
            for record in partition.framework.devices.inventory()
        ],
        [partition.find(ask.app, ask) for ask in asks if not ask.node],
        partition.outbox.take(),
    )


def check_rollback(rig, dice):
    partition = rig.core.partition
    before = fingerprint(partition)
    with contextlib.suppress(InterruptedError), partition.transaction.checkpoint():
        for ask in dice.sample(list(partition.asks.values()), min(4, len(partition.asks))):
            if ask.node:
                dice.choice([partition.transaction.deallocate, partition.transaction.evict])(ask)
                break
            allocate.place(partition, pod_groups.pod_group_of(ask), ask)
        if dice.random() < 0.5:
            raise InterruptedError
    assert fingerprint(partition) == before


def check_placeholders(partition):
    for gang in (gang for app in partition.apps.active.values() for gang in app.gangs.values()):
        for each in gang.subgroups.values():
            pending = {key for key, ask in each.members.items() if not ask.node}
            assert each.running == {key for key, ask in each.members.items() if ask.node and ask.stays}
            assert sorted([*each.required, *each.surplus]) == sorted(pending)
            assert set(each.unreserved) == {key for key, ask in each.placeholders.items() if not ask.node}
            assert not (each.gang.waiting and any(ask.node for ask in each.placeholders.values()))
            assert not each.placeholders or filled(each) <= each.size


@pytest.mark.usefixtures("whole_admissions")
@pytest.mark.parametrize("seed", range(25))
def test_gangs_are_whole_rollbacks_leave_no_trace_and_nothing_leaks(seed):
    history = History(seed)
    rig = history.rig
    for _ in range(50):
        history.step()
        check_placeholders(rig.core.partition)
        check_rollback(rig, history.dice)

    for name in history.names("Pod"):
        history.remove(name)
    partition = rig.core.partition
    backlog, root = partition.backlog, partition.queues.root
    left = (
        partition.asks,
        backlog.classes,
        backlog.class_of,
        partition.reservations.by_holder,
        root.account.allocated,
        root.pending,
    )
    assert not any(left)
    assert not any(each.used for each in partition.nodes.by_name.values())
    assert not rig.cache.placeholders.nodes
    for _ in range(2):
        rig.advance(4 * 24 * 3600)
    assert not partition.apps.active
    assert partition.timers.next_deadline is None
