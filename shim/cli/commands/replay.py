"""`ykshim replay`."""

import json
import math
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shim.cli.commands.explain import KINDS
from shim.cli.flags import Format, FormatFlag
from shim.cli.reports.explanation import render
from shim.cli.tables import Item
from shim.cli.timelines import SubjectNamespaceFlag, parse_subject, step_table
from shim.errors import UserError
from shim.model.text import printable

if TYPE_CHECKING:
    from shim.journal.replay import Replay


def register(app: typer.Typer) -> None:
    app.command()(replay)


def replay(
    journal: Annotated[Path, typer.Argument(metavar="DIR", help="A journal's folder, or one of its segments.")],
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop at this time, as in 2026-03-01T03:00. UTC unless it says.")
    ] = None,
    step: Annotated[int | None, typer.Option(metavar="N", min=0, help="Stop after this many inputs.")] = None,
    history: Annotated[
        str | None, typer.Option(metavar="KIND/NAME", help="List this object's transitions up to the stop.")
    ] = None,
    explain: Annotated[
        str | None, typer.Option(metavar="KIND/NAME", help="Explain this object as it was at the stop.")
    ] = None,
    namespace: SubjectNamespaceFlag = "default",
    output: FormatFlag = Format.TEXT,
) -> None:
    """Run a journal again with no cluster.

    The exit status is 3 if it does not come to the recorded results.
    """
    from shim import logs
    from shim.journal import questions
    from shim.journal.replay import Replay

    logs.configure("error", as_json=False)
    followed = parse_subject(history, namespace) if history else None
    explained = parse_subject(explain, namespace, KINDS) if explain else None
    run = Replay(_parse_time(until) if until else math.inf, math.inf if step is None else step)
    run.run(journal)
    report = run.report()
    if output is Format.TEXT:
        typer.echo("\n".join(map(printable, _summary(report))))
    if followed:
        report["history"] = _history(run, *followed)
    if explained and run.stage:
        report["explanation"] = questions.explain(run.stage.cache, run.stage.core, *explained, namespace)
    typer.echo(json.dumps(report, indent=2) + "\n" if output is Format.JSON else _answers(report), nl=False)
    raise typer.Exit(3 if run.divergence else 0)


def _parse_time(text: str) -> float:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(f"--until needs a date and time such as 2026-03-01T03:00, and not {text!r}") from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _history(run: "Replay", kind: str, name: str) -> list[dict[str, Any]]:
    from shim.cache.history import NoHistory

    try:
        return [step.as_json() for step in run.history.of(kind, name)]
    except NoHistory as error:
        raise UserError(str(error)) from None


def _answers(report: Item) -> str:
    answers = [step_table(report["history"]).render()] if "history" in report else []
    answers += [render(report["explanation"])] if "explanation" in report else []
    return "".join(f"\n{answer}\n" for answer in answers)


def _summary(report: Item) -> list[str]:
    counts = ", ".join(f"{name} {report[name]:,}" for name in ("segments", "steps", "transitions", "decisions"))
    lines = [f"Replayed {report['from']} to {report['to']}: {counts}.", *(f"Note: {note}." for note in report["notes"])]
    if diverged := report["divergence"]:
        return [*lines, "Diverged at step {step} ({time}, {segment}): {cause}.".format_map(diverged)]
    return [*lines, "No divergence."]
