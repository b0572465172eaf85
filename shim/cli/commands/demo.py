"""`ykshim demo`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from shim.cli.flags import flag, switch
from shim.cli.signals import interruptible


def demo(
    story: Annotated[Literal["tour", "autoscale"], typer.Argument(help="Which demo to run.")] = "tour",
    keep: bool = switch("Keep the cluster and the dashboard running until interrupted.", "--keep"),
    journal: Path | None = flag(None, "Directory in which to record a journal, for `ykshim replay`.", "DIR"),
) -> None:
    """Run a demo on a local Kubernetes control plane.

    The exit status is 0 only if every step succeeded.
    """
    from shim.demo.play import play

    with interruptible():
        play(story, ["--journal", str(journal.absolute())] if journal else [], keep=keep)
