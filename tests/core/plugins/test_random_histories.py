"""After any order of events, the rules' running counts give the answers that a fresh calculation gives."""

import gc
import itertools

import pytest

from shim.core.plugins.candidates import Tier
from shim.core.plugins.node_index import NodeCounts, NodeMemo
from shim.core.plugins.pod_index import PodSet
from shim.core.state.asks import Ask
from tests.support.differential.core_answers import HELD, QUEUES, ask_of
from tests.support.differential.dice import NAMESPACES, NODE_NAMES, POD_LABELS, Dice
from tests.support.differential.oracle import Oracle, name_of
from tests.support.rig import Rig

SEEDS = range(12)
EVENTS = 80


class History:
    def __init__(self, seed):
        self.dice, self.rig = Dice(seed), Rig(QUEUES)
        self._names = (f"p{number}" for number in itertools.count())
        self.rig.apply(*map(self.dice.namespace, NAMESPACES), *map(self.dice.node, NODE_NAMES[:5]))

    def play(self, *extra_events):
        """Yields once things have settled after each event."""
        pod_events = (self.add_job, self.add_resident, self.relabel_pod, self.terminate_pod, *[self.remove_pod] * 3)
        events = (*pod_events, self.change_node, self.remove_node, self.relabel_namespace, *extra_events)
        for _ in range(EVENTS):
            self.dice.choice(events)()
            self.rig.settle()
            self.rig.bind()
            yield self.oracle()

    def all(self, kind):
        return [manifest for (stored, _), manifest in self.rig.manifests.items() if stored == kind]

    def waiting(self):
        return [pod for pod in self.all("Pod") if "nodeName" not in pod["spec"]]

    def oracle(self):
        nodes = {name_of(node): node for node in self.all("Node")}
        placed = [(pod, nodes[where]) for pod in self.all("Pod") if (where := pod["spec"].get("nodeName")) in nodes]
        return Oracle({name_of(each): each for each in self.all("Namespace")}, list(nodes.values()), placed)

    def add_job(self):
        """Its pods have the same rules, but may differ in their labels."""
        template = self.dice.pod("", cpu="1m")
        for name in itertools.islice(self._names, self.dice.randint(1, 4)):
            labels = {"labels": self.dice.labels(POD_LABELS)} if self.dice.chance(0.4) else {}
            self.rig.watch(template | {"metadata": template["metadata"] | {"name": name, **labels}})

    def add_resident(self):
        where = self.dice.choice(NODE_NAMES)
        self.rig.watch(self.dice.pod(next(self._names), cpu="1m", scheduler="other", nodeName=where))

    def add_probe(self):
        self.rig.watch(self.dice.pod(next(self._names), cpu="1m", annotations=HELD))

    def relabel_pod(self):
        self._edit(self.all("Pod"), labels=self.dice.labels(POD_LABELS))

    def terminate_pod(self):
        self._edit([pod for pod, _ in self.oracle().placed], deletionTimestamp="2030-01-01T00:00:00Z")

    def remove_pod(self):
        if pods := self.all("Pod"):
            pod = self.dice.choice(pods)
            self.rig.delete("Pod", name_of(pod), pod["metadata"]["namespace"], settle=False)

    def change_node(self):
        self.rig.watch(self.dice.node(self.dice.choice(NODE_NAMES)))

    def remove_node(self):
        self.rig.delete("Node", self.dice.choice(NODE_NAMES), settle=False)

    def relabel_namespace(self):
        self.rig.watch(self.dice.namespace(self.dice.choice(NAMESPACES)))

    def _edit(self, pods, **metadata):
        if pods:
            pod = self.dice.choice(pods)
            self.rig.watch(pod | {"metadata": pod["metadata"] | metadata})


def above_the_worst(scores):
    return [score - min(scores) for score in scores]


def reachable_from(root):
    seen, stack = {}, [root]
    while stack:
        item = stack.pop()
        if id(item) not in seen and not callable(item):
            seen[id(item)] = item
            stack += gc.get_referents(item)
    return seen.values()


@pytest.mark.parametrize("seed", SEEDS)
def test_feasible_nodes_and_scores_are_those_of_the_oracle(seed):
    history = History(seed)
    partition = history.rig.core.partition
    for oracle in history.play(history.add_probe, history.add_probe):
        for pod in history.waiting():
            ask, expected = ask_of(history.rig, pod), oracle.feasible(pod)
            candidates = partition.framework.filter(ask, {})
            indexes = [partition.nodes.by_name[name_of(node)].index for node in expected]
            assert candidates.mask.nonzero()[0].tolist() == sorted(indexes), pod
            if expected:
                for plugin in ask.plugins:
                    plugin.score(ask, candidates)
                scores = candidates._scores.get(Tier.PREFERENCE, candidates.mask * 0)[indexes].tolist()
                assert above_the_worst(scores) == above_the_worst(oracle.scores(pod, expected)), pod


@pytest.mark.parametrize("seed", SEEDS)
def test_no_pod_is_left_waiting_while_a_node_would_take_it(seed):
    history = History(seed)
    for oracle in history.play(history.add_job):
        for pod in history.waiting():
            assert not oracle.feasible(pod), (pod, history.rig.reason(name_of(pod), pod["metadata"]["namespace"]))


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_nothing_is_kept_for_pods_that_have_gone(seed):
    history = History(seed)
    list(history.play(history.add_job))
    while history.all("Pod"):
        history.remove_pod()
    history.rig.settle()

    kept = reachable_from(history.rig.core.partition.framework)
    assert not [item for item in kept if isinstance(item, Ask | PodSet | NodeCounts)]
    assert not [item for item in kept if isinstance(item, NodeMemo) and item._values]
