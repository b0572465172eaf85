"""Starts a sandbox, plays a story in it, and stops it."""

import time
from contextlib import suppress

from shim.demo import autoscale, tour
from shim.demo.cluster import DemoCluster
from shim.demo.display import Display
from shim.sandbox import Sandbox

_STORIES = {"tour": tour, "autoscale": autoscale}


def play(name: str, scheduler_flags: list[str], *, keep: bool) -> None:
    story, display = _STORIES[name], Display()
    display.say("Starting etcd, kube-apiserver, kube-controller-manager, kube-scheduler and ykshim...")
    with Sandbox(story.FEATURE_GATES, kube_scheduler=True) as sandbox:
        demo = DemoCluster(sandbox, display)
        with story.playing(demo, *scheduler_flags):
            sandbox.check()
            display.say("\nAll of it happened.", "bold green")
            if keep:
                _linger(demo)


def _linger(demo: DemoCluster) -> None:
    demo.display.say(f"dashboard:  {demo.url}/\nkubeconfig: {demo.sandbox.kubeconfig}")
    demo.display.say(f"Try `ykshim queues --kubeconfig {demo.sandbox.kubeconfig}`. Ctrl-C stops it all.")
    with suppress(KeyboardInterrupt):
        while True:
            demo.sandbox.check()
            time.sleep(1)
