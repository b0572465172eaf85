"""Sets the stage for a story, and takes it down."""

import time
from contextlib import suppress

from shim.demo import autoscale, tour
from shim.demo.display import Display
from shim.demo.stage import Stage
from shim.sandbox import Sandbox

_STORIES = {"tour": tour, "autoscale": autoscale}


def play(name: str, scheduler_flags: list[str], *, keep: bool) -> None:
    story, display = _STORIES[name], Display()
    display.say("Starting etcd, kube-apiserver, kube-controller-manager, kube-scheduler and ykshim...")
    with Sandbox(story.FEATURE_GATES, kube_scheduler=True) as sandbox:
        stage = Stage(sandbox, display)
        with story.playing(stage, *scheduler_flags):
            sandbox.check()
            display.say("\nAll of it happened.", "bold green")
            if keep:
                _linger(stage)


def _linger(stage: Stage) -> None:
    stage.display.say(f"dashboard:  {stage.url}/\nkubeconfig: {stage.sandbox.kubeconfig}")
    stage.display.say(f"Try `ykshim queues --kubeconfig {stage.sandbox.kubeconfig}`. Ctrl-C stops it all.")
    with suppress(KeyboardInterrupt):
        while True:
            stage.sandbox.check()
            time.sleep(1)
