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
    story: Annotated[Story, typer.Argument(help="What to show.")] = Story.TOUR,
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave it running, with the dashboard, until interrupted.")
    ] = False,
    journal: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Record the scheduler's journal here, for `ykshim replay`.")
    ] = None,
) -> None:
    """Show ykshim at work on a real control plane on this machine.

    The exit status is 0 only if everything happened.
    """
    from shim.demo.play import play

    with interruptible():
        play(story, ["--journal", str(journal.absolute())] if journal else [], keep=keep)
