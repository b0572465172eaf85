"""Rigs that keep a journal, and a seeded history to fill one with."""

import json
import random
from contextlib import contextmanager
from unittest.mock import patch

from shim.cache.cache import Cache
from shim.journal.recorder import Journal
from shim.journal.replay import Replay
from shim.journal.segments import find_segments, read_segment
from shim.journal.writer import Writer
from shim.sandbox import manifests
from si_proto.extensions_pb2 import Options
from tests.support import preemption
from tests.support.lagging import LaggingRig
from tests.support.rig import START

QUEUES = [preemption.queue(name, guaranteed={"vcore": 6}) for name in ("a", "b")]


class Tape:
    """While it is entered, the one rig that is made keeps a journal in the rig's own time."""

    def __init__(self, folder, cap=1 << 30, *, remote_core=False, **options):
        self.rig = None
        self.writer = Writer(folder, cap)
        self.journal = Journal(self.writer, Options(**options), self._now, remote_core=remote_core)

    @contextmanager
    def recording(self):
        try:
            with patch("tests.support.rig.Cache", self._cache):
                if self.journal.remote_core:
                    yield self
                else:
                    with patch("tests.support.rig.Core", self.journal.core):
                        yield self
        finally:
            self.writer.close()

    def sync(self):
        self.writer.flush().result()

    def _now(self):
        return self.rig.now if self.rig else START

    def _cache(self, name, actions, changed, _clock):
        self.rig = changed.__self__
        cache = Cache(name, actions, changed, self._now)
        cache.standing_by = True
        self.journal.listen_to_cache(cache, name)
        cache.lead()
        return cache


def churn(tape, seed, changes, between=lambda rig: None):
    """Nodes, gangs and preemption, with every part lagging and some bindings refused."""
    rig, dice = LaggingRig(preemption.document(*QUEUES)), random.Random(seed)
    for number in range(changes):
        _change(rig, dice, number)
        for _ in range(dice.choice((2, 20, 60))):
            rig.move(dice)
        while rig.evicted:
            rig.remove("Pod", rig.evicted.pop())
        tape.sync()
        between(rig)
    return rig


def _change(rig, dice, number):
    node, queue, pods = f"n{dice.randrange(3)}", dice.choice("aab"), list(rig.stored["Pod"])
    match dice.randrange(16) if number > 2 else 0:
        case 0:
            rig.create(manifests.node(node, cpu=4, unschedulable=dice.random() < 0.1))
        case 1:
            for index in range(3):
                rig.create(preemption.member(f"g{number}-{index}", queue, f"g{number}", 3))
        case 2:
            rig.create(manifests.pod(f"other{number}", scheduler="other", nodeName=node))
        case 3 | 4 | 5 | 6 if pods:
            rig.remove("Pod", dice.choice(pods))
        case 7 if pods:
            rig.store(rig.stored["Pod"][dice.choice(pods)] | {"status": {"phase": "Succeeded"}})
        case 8 | 9 | 10:
            rig.now += dice.choice((0.3, 6, 31))
        case 11 if dice.random() < 0.2:
            rig.restart_core()
        case 12 if pods:
            waits = {"type": "PodScheduled", "status": "False", "message": f"reason {number}"}
            pod = rig.stored["Pod"][dice.choice(pods)]
            rig.store(pod | {"status": pod.get("status", {}) | {"conditions": [waits]}})
        case _:
            rig.create(preemption.pod(f"p{number}", queue, dice.randint(1, 2), app=f"{queue}{number % 3}"))


def replayed(source, **stops):
    replay = Replay(**stops)
    replay.run(source)
    return replay


def segments(folder):
    return list(find_segments(folder).values())


def records_in(folder, kind):
    return [record for path in segments(folder) for record in read_segment(path) if isinstance(record, kind)]


def opaque(driver, **parameters):
    """A claim's or a class's `config`."""
    return [{"opaque": {"driver": driver, "parameters": {"apiVersion": "gpu/v1", "kind": "Config", **parameters}}}]


def schemas(driver, schema):
    return json.dumps([{"driver": driver, "apiVersion": "gpu/v1", "kind": "Config", "schema": schema}]).encode()
