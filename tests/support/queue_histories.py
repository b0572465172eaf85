"""Random histories of asks, releases and reloads. As a program, it prints a digest of all that the core said."""

import hashlib
import random

from structlog.testing import capture_logs

from shim.sandbox import manifests
from tests.support.queues import document, queue, queued
from tests.support.rig import Rig

USERS = {"ann": "dev", "bob": "dev", "cat": "ops"}
PATHS = ("p.a", "p.b", "p.dynamic", "c")


class History:
    """`caps` holds what the document in force allows, as {(queue, holder): cpus}. A holder is a user, a group or ""."""

    def __init__(self, seed):
        self._dice = random.Random(seed)
        self.pods = {}  # name -> (holders, cpus)
        self.caps, self.most_apps = {}, {}
        self._serial = 0
        self.rig = Rig(self._document())
        self.rig.apply(*(manifests.node(f"n{number}", cpu=100) for number in range(3)))

    def step(self):
        dice, rig = self._dice, self.rig
        roll = dice.random()
        if roll < 0.5:
            self._ask()
        elif roll < 0.75 and self.pods:
            self.release(dice.choice(list(self.pods)))
        elif roll < 0.88:
            rig.configure(self._document())
        elif roll < 0.92:
            rig.restart_core()
        else:
            rig.advance(dice.choice((5, 40)))
        rig.bind()
        for name in [name for name in self.pods if rig.task(name).state == "Rejected"]:
            self.release(name)

    def release(self, name):
        del self.pods[name]
        self.rig.delete("Pod", name)

    def _ask(self):
        dice = self._dice
        self._serial += 1
        name, path, user, cpu = f"pod{self._serial}", dice.choice(PATHS), dice.choice(list(USERS)), dice.randint(1, 3)
        # Only root.p limits a group, so only below it is any group charged.
        self.pods[name] = (("", user) if path == "c" else ("", user, USERS[user]), cpu)
        app = f"{path}-{user}-{dice.randrange(2)}"
        self.rig.apply(queued(name, path, app=app, user=user, groups=[USERS[user]], cpu=cpu, priority=cpu % 2))

    def _document(self):
        """A leaf that is left out drains under its last caps, or comes back as a dynamic queue with none."""
        dice = self._dice
        self.caps, self.most_apps = {}, {}
        leaves = [self._queue(f"root.p.{name}", 2, 6) for name in "ab" if dice.random() < 0.8]
        parent, other = self._queue("root.p", 6, 12, *leaves, parent=True), self._queue("root.c", 3, 8)
        other["maxapplications"] = self.most_apps["root.c"] = dice.randrange(3)
        parent["limits"] = [self._limit("users", "ann"), self._limit("groups", "dev")][: dice.randrange(3)]
        for limit in parent["limits"]:
            (holder,) = limit.get("users") or limit["groups"]
            self.caps["root.p", holder] = limit["maxresources"]["vcore"]
        return document(parent, other, placementrules=[{"name": "provided", "create": True}])

    def _queue(self, path, least, most, *children, **fields):
        if self._dice.random() < 0.8:
            self.caps[path, ""] = cpus = self._dice.randint(least, most)
            fields["max"] = {"vcore": cpus}
        policy = {"application.sort.policy": self._dice.choice(("fifo", "fair"))}
        return queue(path.rpartition(".")[2], *children, properties=policy, **fields)

    def _limit(self, kind, holder):
        return {kind: [holder], "maxresources": {"vcore": self._dice.randint(2, 6)}}


def digest(seeds):
    said = hashlib.sha256()
    with capture_logs():
        for seed in seeds:
            history = History(seed)
            for _ in range(80):
                history.step()
            rig = history.rig
            said.update(repr((rig.events, rig.sync_responses, list(rig.core.partition.events.recent))).encode())
    return said.hexdigest()


if __name__ == "__main__":
    print(digest(range(2)))
