"""`ykshim replay`."""

import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from shim.cli.flags import flag
from shim.cli.output import OutputFlag, print_result
from shim.cli.reports.explanation import render as render_explanation
from shim.cli.reports.page import history as render_history
from shim.cli.subjects import EXPLAINED, WITH_HISTORY, parse_subject
from shim.cli.tables import Item
from shim.util.errors import UserError
from shim.util.text import printable


def replay(
    journal: Annotated[Path, typer.Argument(metavar="DIR", help="A journal directory, or one segment file.")],
    until: str | None = flag(None, "Stop at this time, such as 2026-03-01T03:00 (UTC by default).", "TIME"),
    step: int | None = flag(None, "Stop after this many inputs.", "N", min=0),
    history: str | None = flag(None, "List this object's state changes up to where the replay stops.", "KIND/NAME"),
    explain: str | None = flag(None, "Explain this object as it was where the replay stops.", "KIND/NAME"),
    namespace: str = flag("default", "Namespace of the object.", "NAME", "--namespace", "-n"),
    output: OutputFlag = "text",
) -> None:
    """Replay a recorded journal, without a cluster.

    The exit status is 3 if the results differ from the recorded ones.
    """
    from shim.journal import questions
    from shim.journal.replay import Replay
    from shim.util import logs

    logs.configure("error", as_json=False)
    followed = parse_subject(history, namespace, WITH_HISTORY) if history else None
    explained = parse_subject(explain, namespace, EXPLAINED) if explain else None
    run = Replay(_parse_time(until) if until else math.inf, math.inf if step is None else step)
    run.run(journal)
    report = run.report()
    try:
        if followed:
            report["history"] = run.history_of(*followed)
        if explained:
            report["explanation"] = questions.explain(*run.state(), *explained, namespace)
    except UserError:
        if output == "text":  # where the replay stopped may be why the object is unknown
            typer.echo(_text(report))
        raise
    print_result(report, output, _text)
    raise typer.Exit(3 if run.divergence else 0)


def _parse_time(text: str) -> float:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        message = f"{text!r} is not a date and time such as 2026-03-01T03:00"
        raise typer.BadParameter(message, param_hint="'--until'") from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _text(report: Item) -> str:
    parts = ["\n".join(map(printable, _summary(report)))]
    parts += [render_history(report["history"])] if "history" in report else []
    parts += [render_explanation(report["explanation"])] if "explanation" in report else []
    return "\n\n".join(parts)


def _summary(report: Item) -> list[str]:
    counts = ", ".join(f"{name} {report[name]:,}" for name in ("segments", "steps", "transitions", "decisions"))
    lines = [f"Replayed {report['from']} to {report['to']}: {counts}.", *(f"Note: {note}." for note in report["notes"])]
    if diverged := report["divergence"]:
        return [*lines, "Diverged at step {step} ({time}, {segment}): {cause}.".format_map(diverged)]
    return [*lines, "No divergence."]
