"""`ykshim demo`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from shim.cli.signals import interruptible


class Story(StrEnum):
    TOUR = "tour"
    AUTOSCALE = "autoscale"


def demo(
    story: Annotated[Story, typer.Argument(help="Which demo to run.")] = Story.TOUR,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep the cluster and the dashboard running until interrupted.")
    ] = False,
    journal: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Directory in which to record a journal, for `ykshim replay`.")
    ] = None,
) -> None:
    """Run a demo on a local Kubernetes control plane.

    The exit status is 0 only if every step succeeded.
    """
    from shim.demo.play import play

    with interruptible():
        play(story, ["--journal", str(journal.absolute())] if journal else [], keep=keep)
