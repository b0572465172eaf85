"""Usage, from the pods to the stored documents and back."""

import gzip
import random
from collections import Counter

import msgspec
import pytest

from shim.core.views.registry import query
from shim.model.times import rfc3339
from shim.model.usage import OTHERS, Average, Checkpoint, Question, Reading
from shim.sandbox.manifests import gpu_claim, gpu_class, gpu_slice, node
from shim.usage import archive
from shim.usage.archive import Archive
from shim.usage.ledger import DAY, HOUR
from shim.usage.report import report
from tests.support.gangs import Gang, group
from tests.support.queues import document, queue, queued
from tests.support.rig import START, Rig
from tests.support.views import GPUS

QUEUES = document(queue("a", guaranteed={"vcore": 4}), queue("b", guaranteed={"vcore": 4}))


class Accounting:
    """What the accountant does, without its I/O."""

    def __init__(self, queues=QUEUES):
        self.rig, self.stored, self.summaries = Rig(queues), {}, []
        self.restart()

    def restart(self):
        self.archive, self.acknowledgement = Archive(90 * DAY), {}
        self.archive.load(self.stored.get(True), self.stored.get(False))
        self.rig.cache.usage_checkpoint = self.archive.checkpoint
        self.rig.restart_core()

    def ask(self):
        return [each for each in query(self.rig.core, "usage", self.acknowledgement) if each]

    def collect(self):
        *readings, receipt = self.ask()
        self.acknowledgement = {"registration": receipt.registration, "serial": receipt.serial}
        self.rig.cache.usage_checkpoint = receipt.checkpoint
        self.archive.record(readings, receipt.checkpoint)
        self.summaries += [each.summary for each in readings if each.summary]

    def save(self, *, arrives=True, answered=True):
        self.collect()
        if (write := self.archive.next_write()) and arrives:
            self.stored[write.is_history] = write.content
            if answered:
                self.archive.written(write)

    def by(self, by, **filters):
        self.collect()
        return items(self.archive, self.rig.now, by=by, **filters)


def items(kept, now, since=0, **question):
    return {
        item["name"]: item for item in report((kept.history, kept.recent), Question(since, **question), now)["items"]
    }


@pytest.mark.parametrize("seed", range(6))
def test_usage_adds_up_to_what_the_pods_ran(seed):
    dice, accounting = random.Random(seed), Accounting(document(queue("a"), queue("b")))
    rig, pods, ran, stored_since_an_end = accounting.rig, {}, Counter(), True
    rig.apply(node("n1", cpu=16))
    for step in range(150):
        roll = dice.random()
        if roll < 0.3:
            owner = {"queue": dice.choice("ab"), "user": dice.choice(["ada", "bo"])}
            app, cpu = f"{owner['queue']}-{owner['user']}-{dice.randrange(2)}", dice.randint(1, 4)
            pods[f"p{step}"] = (f"root.{owner['queue']}", owner["user"], app, "default"), cpu
            rig.apply(queued(f"p{step}", owner["queue"], app=app, user=owner["user"], cpu=cpu))
        elif roll < 0.5 and pods:
            del pods[name := dice.choice(list(pods))]
            rig.delete("Pod", name)
            stored_since_an_end = False
        elif roll < 0.6:
            accounting.ask()  # the reply is lost
        elif roll < 0.8:
            arrives = dice.random() < 0.8
            accounting.save(arrives=arrives, answered=dice.random() < 0.7)
            stored_since_an_end |= arrives
        elif roll < 0.85:
            accounting.collect()
            rig.restart_core()
        elif stored_since_an_end:  # a crash loses only the last moments of the pods that ended
            accounting.restart()
        for task in rig.in_flight():
            bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": rfc3339(rig.now)}
            pod = rig.get("Pod", task.name)
            rig.apply(pod | {"spec": pod["spec"] | {"nodeName": task.node}, "status": {"conditions": [bound]}})
        if step == 0:
            rig.apply(queued("first", "a", user="ada", cpu=0, memory="1Mi", nodeName="n1"))
            rig.advance(1)
            accounting.save()
            ran.update({name: cpu / HOUR for pod, (names, cpu) in pods.items() for name in names})
        seconds = dice.choice([1, 40, 2000, 3 * HOUR, 2 * DAY if step % 10 == 0 else 5])
        for pod, (names, cpu) in pods.items():
            ran.update({name: cpu * seconds / HOUR for name in names if rig.node_of(pod)})
        rig.advance(seconds)
    found = {name: item for by in ("queue", "user", "app", "namespace") for name, item in accounting.by(by).items()}
    hours = {name: item["usedHours"]["cpu"] for name, item in found.items() if "cpu" in item["usedHours"]}
    assert hours == pytest.approx(dict(ran), rel=1e-5, abs=1e-5)


def test_recent_usage_outlasts_a_restart():
    accounting = Accounting()
    rig = accounting.rig
    rig.apply(node("n1", cpu=8), queued("old", "a", cpu=8))
    rig.bind()
    rig.advance(HOUR)
    rig.delete("Pod", "old")
    accounting.save()
    rig.apply(node("n1", cpu=8, unschedulable=True), queued("b", "b", cpu=8))
    rig.apply(*(queued(f"a-{n}", "a", cpu=8) for n in range(3)))
    accounting.restart()
    rig.apply(node("n1", cpu=8))
    assert rig.decided == ["old", "b"]


def test_a_pod_that_ends_while_no_core_runs_is_charged_up_to_its_end_and_only_once():
    def finish(name):
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": rfc3339(START)}
        container = {"name": "main", "state": {"terminated": {"finishedAt": rfc3339(rig.now)}}}
        status = {"phase": "Succeeded", "conditions": [scheduled], "containerStatuses": [container]}
        rig.watch(rig.get("Pod", name) | {"status": status})

    accounting = Accounting()
    rig = accounting.rig
    template = {"kind": "ResourceClaimTemplate", "metadata": {"name": "two"}}
    rig.apply(node("n1", cpu=8), gpu_class(), template | {"spec": {"spec": gpu_claim("-", 2)["spec"]}})
    claims = [{"name": "gpus", "resourceClaimTemplateName": "two"}]
    rig.apply(
        queued("seen", "a", cpu=1, nodeName="n1"), queued("unseen", "b", cpu=4, nodeName="n1", resourceClaims=claims)
    )
    rig.advance(HOUR)
    finish("seen")
    rig.settle()
    accounting.save()
    rig.now += 2 * HOUR
    finish("unseen")
    rig.now += HOUR
    for _ in range(2):
        accounting.restart()
        hours = {name: item["usedHours"] for name, item in accounting.by("queue").items()}
        assert (hours["root.a"]["cpu"], hours["root.b"]["cpu"], hours["root.b"][GPUS]) == (1, 12, 4)
        accounting.save()
    partition = rig.core.partition
    recent = [partition.recent_usage.amounts(partition.queues.by_path[path])["vcore"] for path in ("root.a", "root.b")]
    assert recent[1] / recent[0] == pytest.approx(12, rel=0.01)


def test_waits_and_reserved_and_preempted_time_are_apart():
    accounting = Accounting()
    rig = accounting.rig
    rig.apply(node("n1", cpu=8), *(queued(f"a-{n}", "a", cpu=4) for n in range(2)))
    rig.bind()
    rig.advance(HOUR - 30)
    rig.apply(queued("b", "b", cpu=4))
    rig.advance(30)
    (victim,) = rig.evicted
    rig.advance(HOUR / 10)
    rig.delete("Pod", victim)
    found = accounting.by("queue")
    a, b = found["root.a"], found["root.b"]
    assert (a["usedHours"]["cpu"], a["preemptedHours"]["cpu"], a["preemptions"]) == (8.8, 4.4, 1)
    assert (b["usedHours"], b["reservedHours"]["cpu"], b["pods"], b["longestWaitSeconds"]) == ({}, 0.4, 1, 390)


def test_a_gang_s_missing_members_are_reserved_time():
    accounting = Accounting()
    accounting.rig.apply(node("n1", cpu=8), Gang("g", group(size=3), queue="root.a").pod(0))
    accounting.rig.bind()
    accounting.rig.advance(60)
    item = accounting.by("app")["g"]
    assert (item["usedHours"]["cpu"], item["reservedHours"]["cpu"]) == pytest.approx((1 / 60, 2 / 60), abs=1e-6)


def test_an_ended_application_has_yunikorn_s_summary_with_its_devices():
    accounting = Accounting()
    rig = accounting.rig
    rig.apply(node("n1"), gpu_class(), gpu_slice("n1", 2), gpu_claim("two", 2))
    rig.apply(queued("p", "a", app="train", user="ada", claims=["two"]))
    rig.advance(100)
    rig.delete("Pod", "p")
    rig.advance(60)
    assert accounting.by("user")["ada"]["usedHours"][GPUS] == round(200 / HOUR, 6)
    (line,) = accounting.summaries
    assert line.startswith(f"YK_APP_SUMMARY: {{ApplicationID: train, SubmissionTime: {START * 1000:.0f}, StartTime: ")
    assert "User: ada, Queue: root.a, State: Completed, RmID: " in line
    assert "UNKNOWN:vcore=100000" in line
    assert f"UNKNOWN:{GPUS}=200" in line
    assert line.endswith("PreemptedResource: TrackedResource{}, PlaceholderResource: TrackedResource{}}")


def test_a_full_archive_gives_up_the_smallest_applications_and_keeps_the_sums(monkeypatch):
    monkeypatch.setattr(archive, "MAX_BYTES", 12_000)
    dice, kept, total = random.Random(1), Archive(20 * DAY), Counter()
    for day in range(25):
        now = START - START % DAY + day * DAY + HOUR
        sizes = {f"{dice.getrandbits(64):x}": dice.uniform(1, 100) for _ in range(100)} | {"large": 1000.0}
        readings = [
            Reading("root.a", "ns", f"user-{number % 3}", app, now - HOUR, now, {"gpu": gpus * HOUR})
            for number, (app, gpus) in enumerate(sizes.items())
        ]
        for reading in readings if day >= 4 else ():
            total[reading.user] += reading.used["gpu"] / HOUR
        kept.record(readings, Checkpoint(now, [Average("root.a", "", now, {"gpu": 1.0})]))
        write = kept.next_write()
        assert len(write.content) <= 12_000
    again = Archive(20 * DAY)
    again.load(write.content, None)
    assert {name: item["usedHours"]["gpu"] for name, item in items(again, now, by="user").items()} == pytest.approx(
        total
    )
    apps = items(again, now, by="app")
    assert apps["large"]["usedHours"]["gpu"] == 21_000
    assert list(apps)[-1] == OTHERS


def test_the_stored_format_of_version_1():
    row = [["root.a", "ns", "ada", "app"], [{"vcore": 7.2e6}, {}, {}, 0, 2, 30.0, 20.0]]
    stored = {"version": 1, "checkpoint": {"until": 7200, "averages": []}, "periods": [[3600, 3600, [row]]]}
    kept = Archive(DAY)
    kept.load(gzip.compress(msgspec.json.encode(stored)), None)
    item = items(kept, 7200, by="user")["ada"]
    assert (item["usedHours"], item["meanWaitSeconds"]) == ({"cpu": 2}, 15)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(gzip.compress(b'{"version": 2}'), "version 2"), (b"text", "damaged"), (gzip.compress(b"[]")[:-3], "damaged")],
)
def test_what_cannot_be_read_is_refused(content, cause):
    with pytest.raises(ValueError, match=cause):
        Archive(DAY).load(None, content)


def test_what_is_loaded_late_is_stored_with_what_was_counted_meanwhile():
    def counted(until):
        kept = Archive(DAY)
        kept.record([Reading("root.a", "ns", "ada", "app", until - 60, until, {"gpu": HOUR})], Checkpoint(until))
        return kept, kept.next_write()

    (_, stored), (late, _) = counted(START), counted(START + 60)
    late.load(stored.content, None)
    write, again = late.next_write(), Archive(DAY)
    again.load(*((write.content, None) if write.is_history else (stored.content, write.content)))
    assert items(again, START + 60)["root.a"]["usedHours"] == {"gpu": 2}
