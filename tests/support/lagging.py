"""The rig with everything between its parts under control: two watches, four streams and the binder's writes."""

import copy
import itertools
from collections import defaultdict, deque

from shim.cache.states import TaskState
from shim.model.wire import Response
from tests.support.rig import Rig

WATCHED = ("Node", "Pod")


class LaggingRig(Rig):
    """`stored` is what the API server has, and `manifests` what the cache has been shown of it."""

    def __init__(self, queues):
        self.stored = {kind: {} for kind in WATCHED}
        self.watches = {kind: deque() for kind in WATCHED}
        self.requests, self.answers = deque(), defaultdict(deque)
        self.writes = {}  # task -> None while its binding is on its way, and then whether it took effect
        self.bound_by_us = {}  # pod UID -> node
        self.before_write = lambda task: None
        self._uids = itertools.count()
        super().__init__(queues)

    def settle(self):
        """Nothing moves by itself."""

    def create(self, manifest):
        manifest["metadata"]["uid"] = f"uid-{next(self._uids)}"
        self.store(manifest)

    def store(self, manifest):
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        self.stored[kind][name] = manifest
        self.watches[kind].append((name, copy.deepcopy(manifest)))

    def remove(self, kind, name):
        if self.stored[kind].pop(name, None):
            self.watches[kind].append((name, None))

    def restart_core(self):
        self.requests.clear()
        self.answers.clear()
        super().restart_core()

    def relist(self, kind):
        """All but the last change of each object is missed."""
        self.watches[kind] = deque(dict(self.watches[kind]).items())

    def show(self, kind):
        if self.watches[kind]:
            name, manifest = self.watches[kind].popleft()
            self.watch(manifest) if manifest else self.delete(kind, name)

    def send(self):
        self.requests += self.cache.differences()

    def run_core(self, requests, steps):
        for _ in range(min(requests, len(self.requests))):
            self.core.receive(self.requests.popleft(), self.now)
        more = self.core.run(self.now, steps)
        for response in self.core.take():
            self.answers[type(response)].append(response)
        return more

    def answer(self, stream):
        if self.answers[stream]:
            self.cache.receive(self.answers[stream].popleft())

    def carry_on(self, task, *, denied=False):
        """The binder's next step for the task: its check, its write, or its reading of the reply."""
        decisions = self.cache.decisions
        if task not in self.writes:
            if objection := decisions.objection(task):
                decisions.not_bound(task, objection, stale=True)
            else:
                self.before_write(task)
                self.writes[task] = None
        elif self.writes[task] is None:
            self.writes[task] = self._write_binding(task, denied)
        elif self.writes.pop(task):
            decisions.bound(task)
        else:
            decisions.not_bound(task, "the binding was refused", stale=False)

    def move(self, dice):
        """One step of one part."""
        match dice.randrange(6):
            case 0:
                self.show(dice.choice(WATCHED))
            case 1:
                self.send()
            case 2:
                self.run_core(dice.choice((1, 3, 100)), dice.choice((1, 100)))
            case 3 | 4 if waiting := [stream for stream in Response.__args__ if self.answers[stream]]:
                self.answer(dice.choice(waiting))
            case _ if tasks := self.in_flight():
                self.carry_on(dice.choice(tasks), denied=dice.random() < 0.15)

    def catch_up(self):
        """Until nothing is left to do and no deadline is pending. Differences are taken only when the cache asks."""
        for _ in range(200):
            if not self._round():
                if (pause := self.cache.idle_time()) is None:
                    return
                self.now += pause + 0.001
                self.send()
        raise AssertionError("it never comes to rest")

    def _round(self):
        self._fail_rejected_pods()
        busy = any((self._changed, self.requests, self.in_flight(), *self.watches.values(), *self.answers.values()))
        for kind in WATCHED:
            while self.watches[kind]:
                self.show(kind)
        if self._changed:
            self._changed = False
            self.send()
        busy |= self.run_core(len(self.requests), 100) or any(self.answers.values())
        for stream in Response.__args__:
            while self.answers[stream]:
                self.answer(stream)
        for task in self.in_flight():
            self.carry_on(task)
        return busy

    def _stored_pod(self, task):
        pod = self.stored["Pod"].get(task.pod.metadata.name)
        return pod if pod and pod["metadata"]["uid"] == task.uid else None

    def _write_binding(self, task, denied):
        pod = self._stored_pod(task)
        if pod and not denied and "nodeName" not in pod["spec"]:
            pod["spec"]["nodeName"] = self.bound_by_us[task.uid] = task.node
            self.store(pod)
        return bool(pod) and pod["spec"].get("nodeName") == task.node

    def _fail_rejected_pods(self):
        for task in self.cache.tasks.by_key.values():
            pod = self._stored_pod(task)
            if pod and task.state == TaskState.REJECTED and "nodeName" not in pod["spec"]:
                self.store(pod | {"status": {"phase": "Failed"}})
