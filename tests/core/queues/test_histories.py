"""No sequence of asks, releases and reloads admits a pod past a max, strands one, or leaks usage."""

import os
import subprocess
import sys
from collections import Counter

import pytest
from structlog.testing import capture_logs

from tests.support.queue_histories import History, digest


def charges(history, name):
    """The accounts that the pod counts in. Only its queue is taken from the core."""
    app = history.rig.core.partition.apps.active[history.rig.task(name).app.name]
    holders, cpus = history.pods[name]
    parts = app.queue.path.split(".")
    return Counter({(".".join(parts[:depth]), holder): cpus for depth in (1, 2, 3) for holder in holders})


def usage(history, names):
    return sum((charges(history, name) for name in names), Counter())


def running_apps(history):
    apps = history.rig.core.partition.apps.active.values()
    return {app.id for app in apps if app.queue.path == "root.c" and app.running}


def exceeds(history, name, used):
    return any(used[account] > history.caps.get(account, used[account]) for account in charges(history, name))


def check_step(history):
    rig = history.rig
    decided, ran = len(rig.decided), running_apps(history)
    history.step()
    placed = [name for name in history.pods if rig.node_of(name)]
    used, running, most_apps = usage(history, placed), running_apps(history), history.most_apps["root.c"]

    assert not any(exceeds(history, name, used) for name in rig.decided[decided:])
    assert running <= ran or not most_apps or len(running) <= most_apps
    for path, queue in rig.core.partition.queues.by_path.items():
        for holder, account in {"": queue.account, **queue.users, **queue.groups}.items():
            assert account.allocated.get("vcore", 0) == used[path, holder] * 1000
    for name in history.pods.keys() - placed:
        app = rig.core.partition.apps.active[rig.task(name).app.name]
        held_back = app.queue.path == "root.c" and app.id not in running and 0 < most_apps <= len(running)
        promising = [account for account in app.accounts if "vcore" in account.promised]
        held_back |= any(rig.task(name).facts.size["vcore"] > each.unpromised("vcore") for each in promising)
        assert held_back or app.queue.draining or exceeds(history, name, used + charges(history, name))
        assert rig.task(name).refusal.reason == "SchedulingSkipped"


def check_nothing_is_left(history):
    for name in list(history.pods):
        history.release(name)
    history.rig.advance(60)
    history.rig.advance(60)
    partition = history.rig.core.partition
    assert partition.asks == partition.apps.active == partition.backlog.classes == {}
    for queue in partition.queues.by_path.values():
        assert queue.managed
        assert not queue.draining
        assert queue.account.allocated == queue.account.running == queue.pending == queue.users == queue.groups == {}


@pytest.mark.parametrize("seed", range(12))
def test_quotas_hold_and_nothing_leaks(seed):
    with capture_logs():
        history = History(seed)
        for _ in range(80):
            check_step(history)
        check_nothing_is_left(history)


def test_another_hash_seed_gives_the_same_history(pytestconfig):
    program = [sys.executable, "-m", "tests.support.queue_histories"]
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    other = subprocess.check_output(program, env=environment, cwd=pytestconfig.rootpath, text=True)
    assert other.strip() == digest(range(2))
