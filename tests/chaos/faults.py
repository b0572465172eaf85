"""What goes wrong, on the network and to processes."""

import time
from collections import Counter

from tests.chaos.fleet import LEASE_SECONDS
from tests.support.cluster import paused

WRITES = ("POST .*/binding", "PATCH .*/resourceclaims/", "PATCH .*/pods/", "POST .*/eviction", "^(PUT|PATCH) .*/leases")
READS = ("GET .*/pods/", "GET .*/resourceclaims/", "GET .*limit=", "GET .*/leases")
WATCHES = tuple(
    f"/{kinds}\\?.*watch=true" for kinds in ("pods", "resourceclaims", "nodes", "resourceslices", "configmaps")
)


class Faults:
    def __init__(self, sandbox, proxy, fleet, dice):
        self._sandbox, self._proxy, self._fleet, self._dice = sandbox, proxy, fleet, dice
        self._set = []
        self._dealt = Counter()
        self._ambush = None

    def tally(self):
        """By kind, the faults that have really struck."""
        return sum((Counter({kind: fault.hits}) for kind, fault in self._set), self._dealt)

    def spoil_requests(self):
        dice, proxy = self._dice, self._proxy
        write, request, times = dice.choice(WRITES), dice.choice(WRITES + READS), dice.choice((1, 1, 2, 5))
        seconds = dice.uniform(0.1, 1.5)
        choices = {
            "delay": lambda: proxy.delay(request, seconds, times=times),
            "reset": lambda: proxy.reset(request, times=times),
            "lost reply": lambda: proxy.drop_reply(write, times=times),
            "409": lambda: proxy.answer(write, 409, times=times),
            "429": lambda: proxy.answer(request, 429, retry_after=1, times=times),
            "500": lambda: proxy.answer(request, 500, times=times),
        }
        kind = dice.choice(list(choices))
        self._set.append((kind, choices[kind]()))

    def break_a_watch(self):
        """Its next attempt is late, so that the scheduler works from an old view, or is told to list again."""
        watch = self._dice.choice(WATCHES)
        if self._dice.random() < 0.5:
            self._set.append(("410", self._proxy.answer(watch, 410)))
        else:
            self._set.append(("late watch", self._proxy.delay(watch, self._dice.uniform(0.5, 2))))
        self._proxy.cut(watch)

    def mute_a_watch(self):
        self._proxy.mute(self._dice.choice(WATCHES))
        self._dealt["silent watch"] += 1

    def hit_a_process(self):
        member, fault = self._dice.choice(self._fleet.members), self._dice.choice(("kill", "kill", "stop", "pause"))
        if fault == "kill":
            member.kill()
        elif fault == "stop":
            member.terminate()
        else:
            member.pause(self._dice.uniform(0.3, 1.7) * LEASE_SECONDS)
        self._dealt[f"{fault} {member.name.partition('-')[0]}"] += 1

    def lay_an_ambush(self):
        """The leader is to be killed between the writes of one decision."""
        self._ambush = self._proxy.delay(self._dice.choice(("POST .*/binding", "PATCH .*/resourceclaims/.*/status")), 1)

    def spring_the_ambush(self):
        if self._ambush and self._ambush.hits:
            self._ambush = None
            self._fleet.leader().kill()
            self._dealt["kill shim in mid-write"] += 1

    def pause_the_api_server(self):
        with paused(self._sandbox.api_server):
            time.sleep(self._dice.uniform(0.3, 1.2) * LEASE_SECONDS)
        self._dealt["pause API server"] += 1

    def kill_the_api_server(self):
        self._sandbox.restart_api_server()
        self._dealt["kill API server"] += 1
