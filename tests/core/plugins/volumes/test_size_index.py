"""The index of entries against a search through all of them, while entries and nodes come and go."""

import random

import pytest

from shim.core.plugins.volumes.supply import SizeIndex
from shim.core.plugins.volumes.topology import VolumeTopology
from shim.core.state.hints import RequeueHints
from shim.core.state.nodes import NodeFacts, NodeTable
from shim.model.selectors import Requirement
from shim.model.volumes import EVERYWHERE, reaches

HOSTS = [f"n{index}" for index in range(12)]


def random_reach(dice):
    hosts = Requirement("host", "In", tuple(dice.sample(HOSTS, dice.choice((1, 1, 3)))))
    zone = Requirement("zone", dice.choice(("In", "NotIn")), (dice.choice("abc"),))
    return dice.choice((((hosts,),), ((hosts,),), ((zone, hosts),), ((hosts,), (zone,)), ((zone,),), EVERYWHERE, ()))


def change_a_node(dice, nodes):
    name = dice.choice(HOSTS)
    facts = NodeFacts(labels={"host": name, "zone": dice.choice("abc")})
    if name not in nodes.by_name:
        nodes.add(name, {}, facts, {})
    elif dice.random() < 0.3:
        nodes.remove(nodes.by_name[name])
    else:
        nodes.describe(nodes.by_name[name], facts)


@pytest.mark.parametrize("most", [4, 25, 80])
def test_answers_are_those_of_a_full_search(most):
    dice, nodes, known = random.Random(most), NodeTable(RequeueHints()), {}
    index = SizeIndex(VolumeTopology(nodes))
    for _ in range(600):
        name = f"v{dice.randrange(most)}"
        index.discard(name)
        if not known.pop(name, None) or dice.random() < 0.5:
            known[name] = dice.randint(1, 6), random_reach(dice)
            index.add(name, *known[name])
        if dice.random() < 0.2:
            change_a_node(dice, nodes)

        size, rank = dice.randint(1, 7), dice.randrange(3)
        mask = index.mask(size, rank)
        for node in nodes.by_name.values():
            near = sorted((has, name) for name, (has, reach) in known.items() if reaches(reach, node.facts.labels))
            names = [name for has, name in near if has >= size]
            assert mask[node.index] == (len(names) > rank)
            assert index.smallest(node, size, names[:rank]) == next(iter(names[rank:]), None)
